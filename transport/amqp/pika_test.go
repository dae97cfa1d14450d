package amqp_test

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport/amqp"
)

func pythonOrSkip(t *testing.T) string {
	t.Helper()
	python := os.Getenv("HOLDFAST_TEST_PYTHON")
	if python == "" {
		const reason = "needs Python's pika, and HOLDFAST_TEST_PYTHON is unset: run scripts/test"
		if os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	return python
}

// startPeer runs testdata/peer.py, and returns a check of the next line that it prints.
func (r *rig) startPeer(python, exchange string) (expectLine func(string)) {
	peer := exec.CommandContext(r.ctx(), python, "testdata/peer.py", exchange)
	peer.Env, peer.Stderr = append(os.Environ(), "AMQP_URL="+r.node.URL()), os.Stderr
	out, err := peer.StdoutPipe()
	r.must(err)
	r.must(peer.Start())
	r.Cleanup(func() { _, _ = peer.Process.Kill(), peer.Wait() })
	lines := bufio.NewScanner(out)
	return func(want string) {
		r.Helper()
		if !lines.Scan() || lines.Text() != want {
			r.Fatalf("pika printed %q, want %q", lines.Text(), want)
		}
	}
}

func TestPikaExchangesEventsAndRequestsOverItsOwnFanout(t *testing.T) {
	python, r := pythonOrSkip(t), shared(t)
	expectLine := r.startPeer(python, r.name("legacy"))
	expectLine("ready")

	r.cfg.Exchanges = []amqp.Exchange{{Name: r.name("legacy"), Kind: amqp.Fanout, Existing: true, Topics: []string{"#"}, NameFrom: amqp.Header("event")}}
	bus, emails := r.bus(eventbus.Config{}), make(chan string, 1)
	double := eventbus.NewFunction(eventbus.NewTopic[int]("go:double"), eventbus.NewTopic[int]("go:doubled"))
	upper := eventbus.NewFunction(eventbus.NewTopic[string]("py:upper"), eventbus.NewTopic[string]("py:uppered"))
	_, err := bus.SubscribeRoutes(r.ctx(), eventbus.Subscription{Group: "g", DiscardUnmatched: true},
		eventbus.NewTopic[string]("PROCESS_EMAIL").Route(func(_ context.Context, text string) error { emails <- text; return nil }),
		double.Route(bus, func(_ context.Context, n int) (int, error) {
			if n < 0 {
				return 0, errors.New("it is negative")
			}
			return 2 * n, nil
		}))
	r.must(err)

	r.must(eventbus.NewTopic[string]("user:created").Publish(r.ctx(), bus, "ada"))
	expectLine("user:created ada")
	expectLine("good 42")
	expectLine("bad it is negative")
	r.eventually("pika's event is handled", func() bool { return len(emails) == 1 })
	check.Equal(t, "pika's event", <-emails, "hello ada")

	shouted, err := upper.Request(r.ctx(), bus, "hi")
	r.must(err)
	check.Equal(t, "pika's reply", shouted, "HI")
	_, err = upper.Request(r.ctx(), bus, "")
	if remote, ok := errors.AsType[*eventbus.RemoteError](err); !ok || remote.Text != "nothing to shout" {
		t.Errorf("got %v, want pika's error", err)
	}
}
