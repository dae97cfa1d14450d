package main

import (
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/database"
	"github.com/holdfast/holdfast/eventbus/outbox"
	expect "github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func (y graveyard) console(env map[string]string, args ...string) *command {
	return startIn(y.t, env, func() transport.Transport { return y.mem.Peer() }, nil, append([]string{"console"}, args...)...)
}

// address waits for the console to print it, and stops the console when the test ends.
func (c *command) address() *url.URL {
	c.stdout.await("\n")
	c.t.Cleanup(func() { c.signal(os.Interrupt); c.ends(0) })
	u, err := url.Parse(strings.TrimSpace(c.stdout.String()))
	check(c.t, err)
	return u
}

// visitor keeps its cookies.
type visitor struct {
	t *testing.T
	http.Client
}

func newVisitor(t *testing.T) *visitor {
	jar, err := cookiejar.New(nil)
	check(t, err)
	return &visitor{t, http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}}
}

func (v *visitor) awaits(base *url.URL, page string, status int, text string) {
	v.t.Helper()
	to, err := base.Parse(page)
	check(v.t, err)
	expect.Eventually(v.t, page+" has "+text, func() bool {
		response, err := v.Get(to.String())
		check(v.t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		check(v.t, err)
		expect.Equal(v.t, "the status of "+page, response.StatusCode, status)
		return strings.Contains(string(body), text)
	})
}

func TestTheConsoleMakesATokenAndIsReadOnlyOnLoopback(t *testing.T) {
	y := newGraveyard(t)
	y.bury(y.mem, "no account DE-ab", &transport.Message{ID: "rare", Topic: "t", Body: []byte(`{"iban":"DE-ab"}`)})
	c := y.console(map[string]string{redactVariable: "iban"}, "--listen", ":0", "--namespace", "shop")
	address, v := c.address(), newVisitor(t)
	expect.Equal(t, "the host", address.Hostname(), "127.0.0.1")
	v.awaits(address, "/", http.StatusUnauthorized, "Sign in")
	v.awaits(address, "", http.StatusOK, "<b>shop</b>")
	v.awaits(address, "dead?group=test", http.StatusOK, "no account [redacted]")
	v.awaits(address, "confirm?do=purge&group=test", http.StatusForbidden, "--allow-changes")
	if strings.Contains(c.stderr.String(), address.Query().Get("token")) {
		t.Error("the log has the token")
	}
}

func TestTheConsoleShowsTheTablesThatADatabaseHasAndNamesTheOthers(t *testing.T) {
	const token = "the-token-from-the-environment"
	file := filepath.Join(t.TempDir(), "shop.db")
	check(t, os.WriteFile(file, nil, 0o600))
	db, dialect, err := database.Open(file, database.ReadWrite)
	check(t, err)
	defer db.Close()
	box, err := outbox.New(db, outbox.Config{Dialect: dialect, Table: "sent_later"})
	check(t, err)
	check(t, box.Migrate(t.Context()))

	c := newGraveyard(t).console(map[string]string{tokenVariable: token, dbVariable: file}, "--listen", "http://localhost:0/", "--outbox-table", "sent_later")
	address, v := c.address(), newVisitor(t)
	c.omits(token)
	v.awaits(address, "outbox?token="+token, http.StatusOK, "No relay is running")
	v.awaits(address, "events", http.StatusOK, "--events-table")
	v.awaits(address, "sagas", http.StatusOK, "--saga-table")
	v.awaits(address, "map", http.StatusOK, "A broker does not know who publishes")
}

func TestTheConsoleNamesWhatIsWrongWithItsSettings(t *testing.T) {
	y := newGraveyard(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	save := func(content string) string {
		path := filepath.Join(t.TempDir(), "file")
		check(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	for want, args := range map[string][]string{
		"must be a port":         {"--listen", "localhost"},
		"address already in use": {"--listen", taken.Addr().String()},
		"is empty":               {"--token-file", save("\r\n")},
		"one line of UTF-8":      {"--token-file", save("\xff\xfet\x00o\x00k\x00e\x00n\x00t\x00o\x00k\x00e\x00n\x00")},
		"the token has 5":        {"--token-file", save("\uFEFFshort\r\n")},
		"must be one name":       {"--host", "https://ops.example.com/"},
		"not an AsyncAPI":        {"--contract", save("asyncapi: 3.0.0")},
		"neither a postgres":     {"--db", filepath.Join(t.TempDir(), "absent")},
	} {
		y.console(nil, append([]string{"--listen", "0"}, args...)...).ends(1, want)
	}
	y.console(map[string]string{tokenVariable: ""}, "--listen", "0").ends(1, tokenVariable, "is empty")
}
