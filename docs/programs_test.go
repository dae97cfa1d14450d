//go:build unix

package docs

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// reader follows a page in a folder of their own.
type reader struct {
	t       *testing.T
	dir     string
	text    string
	unsaved []block
	saved   map[string]bool
	address string // instead of the page's localhost:8080
	url     string
}

func newReader(t *testing.T, path string) *reader {
	text, err := os.ReadFile(path)
	check.OK(t, err)
	r := &reader{t: t, dir: t.TempDir(), text: string(text), unsaved: readPage(t, path).blocks, saved: map[string]bool{}}
	port, err := faultnet.FreePort()
	check.OK(t, err)
	r.address = fmt.Sprint("127.0.0.1:", port)
	return r
}

// quoted returns a text after checking that the page has it.
func (r *reader) quoted(text string) string {
	r.t.Helper()
	if !strings.Contains(r.text, text) {
		r.t.Fatalf("the page no longer says %q", text)
	}
	return text
}

// save saves the page's next blocks, which must be those files.
func (r *reader) save(files ...string) {
	r.t.Helper()
	for _, file := range files {
		b, path := r.unsaved[0], filepath.Join(r.dir, file)
		check.Equal(r.t, "the page's next file", b.file, file)
		check.OK(r.t, os.WriteFile(path, []byte(strings.ReplaceAll(b.code, "localhost:8080", r.address)), 0o600))
		r.unsaved, r.saved[path] = r.unsaved[1:], true
	}
}

func (r *reader) files() []string { return slices.Sorted(maps.Keys(r.saved)) }

func (r *reader) build(program string) {
	files := slices.DeleteFunc(r.files(), func(path string) bool { return strings.HasSuffix(path, "_test.go") })
	goCommand(r.t, "build", append([]string{"-o", filepath.Join(r.dir, program)}, files...)...)
}

// program is a running command line.
type program struct {
	t   *testing.T
	cmd *exec.Cmd
	out check.Log
}

func (r *reader) start(line string) *program {
	args := strings.Fields(line)
	p := &program{t: r.t, cmd: exec.CommandContext(r.t.Context(), filepath.Join(r.dir, args[0]), args[1:]...)}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = r.dir, &p.out, &p.out
	p.cmd.Env = append(os.Environ(), "HOLDFAST_URL="+r.url, "GORACE=atexit_sleep_ms=0")
	check.OK(r.t, p.cmd.Start())
	r.t.Cleanup(func() {
		_ = p.cmd.Wait() // the test's context has killed it, unless it had ended
		if r.t.Failed() {
			r.t.Logf("%s printed:\n%s", line, &p.out)
		}
	})
	return p
}

func (p *program) prints(text string) {
	p.t.Helper()
	check.Eventually(p.t, "it prints "+text, func() bool { return p.out.Count(text) > 0 })
}

func (p *program) end(s syscall.Signal) error {
	check.OK(p.t, p.cmd.Process.Signal(s))
	return p.cmd.Wait()
}

// fetch returns a page's text, or else the error's. With a form it is a POST.
func fetch(t *testing.T, address string, form url.Values, token string) string {
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+address, strings.NewReader(form.Encode()))
	check.OK(t, err)
	request.Close = true
	request.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Authorization": {"Bearer " + token}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check.OK(t, err)
	return string(body)
}

func (r *reader) shows(address, token string, parts ...string) {
	r.t.Helper()
	check.Eventually(r.t, address+" shows "+strings.Join(parts, " and "), func() bool {
		page := fetch(r.t, address, nil, token)
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(page, part) })
	})
}

func (r *reader) startShop() *program {
	shop := r.start(r.quoted("./shop"))
	r.shows(r.address+"/health", "", "condition")
	return shop
}

// order returns the line that the page says the shop will log.
func (r *reader) order(item string) (receipt string) {
	r.t.Helper()
	r.quoted("curl -d item=" + item + " localhost:8080/orders")
	check.Contains(r.t, fetch(r.t, r.address+"/orders", url.Values{"item": {item}}, ""), "accepted")
	return r.quoted(`wrote a receipt for "` + item + `"`)
}

func TestTheReadmesProgramRuns(t *testing.T) {
	t.Parallel()
	r := newReader(t, "../README.md")
	r.save("main.go")
	r.build("mail")
	r.start("mail").prints(r.quoted("welcome, Ada"))
}

func TestTheTutorialGoesAsItSays(t *testing.T) {
	t.Parallel()
	r := newReader(t, "tutorial.md")
	receipts := filepath.Join(r.dir, "receipts")
	check.OK(t, os.Mkdir(receipts, 0o700))

	// 1. Publish and handle an event
	r.save("events.go", "receipts.go", "main.go")
	r.build("shop")
	r.url = r.quoted("memory://")
	shop := r.startShop()
	shop.prints(r.order("kettle"))
	shop.prints("receipt.written")
	check.OK(t, shop.end(syscall.SIGINT))

	// 2. Test the handler
	r.save("receipts_test.go")
	check.Equal(t, "the tests that pass", strings.Count(goCommand(t, "test", append([]string{"-v"}, r.files()...)...), "--- PASS"), 2)

	// 3. Move to RabbitMQ, and take it away
	node := rabbittest.Start(t, rabbittest.Options{})
	r.url = node.URL()
	shop = r.startShop()
	node.Kill(t)
	receipt := r.order("teapot")
	r.shows(r.address+"/health", "", r.quoted("degraded"), `"unconfirmed_events":1`)
	node.Restart(t)
	shop.prints(receipt)
	check.OK(t, shop.end(syscall.SIGINT))

	// 4. Store the order and its event together
	r.save("orders.go", "main.go")
	r.build("shop")
	shop = r.startShop()
	node.Kill(t)
	receipt = r.order("toaster")
	check.Names(t, shop.end(syscall.SIGKILL), "killed")
	node.Restart(t)
	goCommand(t, "build", "-o", filepath.Join(r.dir, "holdfast"), "../cmd/holdfast")
	shop = r.startShop()
	shop.prints(receipt)

	// 5. Repair a failure in the console
	check.OK(t, os.Rename(receipts, receipts+".old"))
	receipt = r.order("mixer")
	shop.prints(r.quoted("handler failed for good"))
	check.OK(t, os.Rename(receipts+".old", receipts))
	console := r.start(r.quoted("holdfast console --db shop.db --allow-changes") + " --listen 127.0.0.1:0")
	console.prints("token=")
	page := regexp.MustCompile(`http://(\S+)/\?token=(\w+)`).FindStringSubmatch(console.out.String())
	r.shows(page[1]+"/dead?group=receipts", page[2], r.quoted("no such file or directory"))
	check.OK(t, console.end(syscall.SIGINT))
	r.start(r.quoted("holdfast dead list --group receipts")).prints("order.placed")
	r.start(r.quoted("holdfast dead replay --group receipts --all --yes"))
	shop.prints(receipt)
	check.OK(t, shop.end(syscall.SIGINT))
	check.Equal(t, "the files that the test has not used", len(r.unsaved), 0)
}
