package rabbittest

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/sandbox"
)

func TestMain(m *testing.M) {
	code := Main(m)
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// A boot takes seconds, so these tests take turns on one node.

func TestTLSLoginByPasswordAndByCertificate(t *testing.T) {
	n := Shared(t)
	for name, config := range map[string]amqp091.Config{
		"password": {
			TLSClientConfig: n.Certs().ClientConfig(),
			SASL:            []amqp091.Authentication{&amqp091.PlainAuth{Username: n.User(), Password: n.Password()}},
		},
		"certificate": {
			TLSClientConfig: n.Certs().MutualConfig(),
			SASL:            []amqp091.Authentication{&amqp091.ExternalAuth{}},
		},
	} {
		conn, err := amqp091.DialConfig("amqps://"+n.TLSAddr(), config)
		if err != nil {
			t.Fatalf("by %s: %v", name, err)
		}
		if want := conn.Properties["version"]; n.Version() != want {
			t.Errorf("Version() = %q, want %q", n.Version(), want)
		}
		_ = conn.Close()
	}
}

func TestMemoryAlarmBlocksPublishersUntilCleared(t *testing.T) {
	n := Shared(t)
	conn := n.Dial(t)
	blocked := conn.NotifyBlocked(make(chan amqp091.Blocking, 2))
	ch, err := conn.Channel()
	check(t, err)

	n.SetMemoryAlarm(t, true)
	check(t, ch.PublishWithContext(t.Context(), "", "nowhere", false, false, amqp091.Publishing{Body: []byte("x")}))
	wantBlocked(t, blocked, true)
	n.SetMemoryAlarm(t, false)
	wantBlocked(t, blocked, false)
}

func TestRestartKeepsDataAndWipeLosesIt(t *testing.T) {
	n := Shared(t)
	ch, err := n.Dial(t).Channel()
	check(t, err)
	_, err = ch.QueueDeclare("kept", true, false, false, false, nil)
	check(t, err)

	n.Kill(t)
	if listening(n.Addr()) == nil {
		t.Fatal("the broker outlived Kill")
	}
	n.Restart(t)
	if got := n.Ctl(t, "list_queues", "name"); !strings.Contains(got, "kept") {
		t.Errorf("queues after a restart: %q, want kept", got)
	}

	n.Kill(t)
	n.Wipe(t)
	n.Restart(t)
	if got := n.Ctl(t, "list_queues", "name"); got != "" {
		t.Errorf("queues after a wipe: %q, want none", got)
	}
}

func TestEvalReturnsWhatIsPrintedAndReportsFailures(t *testing.T) {
	n := Shared(t)
	if got := n.Eval(t, "X = 6 * 7, io:write(X)"); got != "42" {
		t.Errorf("printed %q, want 42", got)
	}
	for _, bad := range []string{"ok = no_match", "no_module:call()", "not Erlang at all"} {
		if out, err := n.eval(bad); err == nil {
			t.Errorf("%s printed %q, want an error", bad, out)
		}
	}
}

func TestFailedBootQuotesTheLog(t *testing.T) {
	_, err := newNode(scriptsOrSkip(t), Options{Config: "no_such_setting = 1"})
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Fatalf("boot: %v, want an error that names the setting", err)
	}
}

func wantBlocked(t *testing.T, blocked <-chan amqp091.Blocking, want bool) {
	t.Helper()
	select {
	case got := <-blocked:
		if got.Active != want {
			t.Fatalf("blocked = %t, want %t", got.Active, want)
		}
	case <-time.After(sandbox.Patience):
		t.Fatalf("blocked never became %t", want)
	}
}
