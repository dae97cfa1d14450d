package browser

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/memory"
)

func newBus(t *testing.T, tr transport.Transport) *eventbus.Bus {
	bus, closeBus, err := eventbus.Provide(tr, eventbus.Config{Service: "shop", Retry: eventbus.RetryPolicy{Retries: new(0)}, Logger: slog.New(slog.DiscardHandler)})
	check.OK(t, err)
	t.Cleanup(closeBus)
	return bus
}

func subscribe(t *testing.T, bus *eventbus.Bus, group string, h eventbus.Handler) {
	_, err := bus.Subscribe(t.Context(), eventbus.Subscription{Group: group, Topics: []string{"order.placed"}}, h)
	check.OK(t, err)
}

// Two installed commands stand behind one address, and take the browser's requests in turn.
func TestAnIncidentIsFoundAndRepairedOnRabbitMQ(t *testing.T) {
	t.Parallel()
	const orders, token = 120, "the-token-of-both-replicas"
	b, node := newTab(t), rabbittest.Shared(t)
	tr, err := amqp.New(amqp.Config{URLs: []string{node.URL()}, Namespace: "incident"})
	check.OK(t, err)
	bus := newBus(t, tr)

	var fixed atomic.Bool
	var mailed sync.Map
	var audited atomic.Int64
	subscribe(t, bus, "audit", func(context.Context, *eventbus.Message) error { audited.Add(1); return nil })
	subscribe(t, bus, "mail", func(_ context.Context, m *eventbus.Message) error {
		switch n, _ := strconv.Atoi(m.Key); {
		case fixed.Load():
			if _, twice := mailed.LoadOrStore(m.Key, true); twice {
				t.Errorf("order %s was mailed twice", m.Key)
			}
			return nil
		case n%10 == 0:
			return fmt.Errorf("order %d has no address", n)
		default:
			return fmt.Errorf("dial tcp 10.0.0.%d:25: connection refused", n)
		}
	})
	for n := range orders {
		check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "order.placed", Key: strconv.Itoa(n), Body: []byte(`{}`)}))
	}
	check.Eventually(t, "all have died", func() bool { return bus.Stats().DeadLettered == orders })

	holdfast, tokenFile := install(t, "./cmd/holdfast"), filepath.Join(t.TempDir(), "token")
	check.OK(t, os.WriteFile(tokenFile, []byte(token+"\r\n"), 0o600))
	var replicas []*url.URL
	for range 2 {
		replicas = append(replicas, start(t, holdfast, "console", "--listen", "0", "--url", node.URL(), "--namespace", "incident", "--allow-changes", "--token-file", tokenFile))
	}
	home := proxy(t, replicas...)

	b.open(home)
	b.examine("login")
	b.fill("[name=token]", token)
	b.follow("form", "Sign in")
	b.sees("tbody tr:first-child", "mail", "Dead letters", "120")
	b.sees("tbody tr:last-child", "audit", "Running")
	b.follow("tbody", "mail")
	b.sees("#causes tbody tr:first-child", "dial tcp *: connection refused", "108")
	b.sees("#causes tbody tr:last-child", "order * has no address", "12")
	group := b.address()
	check.Equal(t, "the address of the group", group, home+"dead?group=mail")

	b.follow("#title", "Pause")
	b.sees("h1", "Pause mail?")
	b.follow("#ask", "Pause")
	b.sees("#counts", "Paused")

	// While the group is paused, nobody could learn what becomes of a replayed event.
	b.follow("#causes tbody tr:first-child", "Replay")
	b.sees("h1", "Replay 108 dead letters to mail?")
	b.examine("confirm")
	b.follow("#ask", "Start the replay")
	b.sees("#run", "0 of 108", "waiting for the group to be resumed")
	replay := b.address()
	b.follow("#title", "Resume")
	b.follow("#ask", "Resume")
	b.open(replay)
	b.sees("#run", "Stopped itself", "of the replayed events were dead-lettered again")
	b.await(`document.querySelector("#progress").value < 108`)
	b.examine("replay")

	fixed.Store(true)
	b.open(group)
	b.follow("#actions", "Replay all 120")
	b.fill("[name=rate]", "2")
	b.follow("#ask", "Start the replay")
	b.await(`document.querySelector("#progress").value >= 2`)
	b.follow("#stopping", "Stop")
	b.sees("#run", "It was stopped")
	left, err := try[int](b, `document.querySelector("#progress").max - document.querySelector("#progress").value`)
	check.OK(t, err)

	b.open(group)
	b.follow("#actions", fmt.Sprint("Replay all ", left))
	b.follow("#ask", "Start the replay")
	b.open("about:blank") // closing the page does no harm
	check.Eventually(t, "every order is mailed", func() bool {
		n := 0
		for range mailed.Range {
			n++
		}
		return n == orders
	})
	b.open(home + "replays")
	b.sees("tbody tr:first-child", "Finished")
	b.examine("replays")
	b.open(group)
	b.sees("#none", "No dead letters")
	check.Equal(t, "the events that the other group got", audited.Load(), orders)

	for page, advice := range map[string]string{"events": "no event log", "outbox": "no outbox", "sagas": "no sagas"} {
		b.open(home + page)
		b.sees("main", advice, "--db")
	}
	b.examine("setup")
}

func TestOtherPeoplesTextStaysTextAndARefreshKeepsWhatWasTypedAndTicked(t *testing.T) {
	t.Parallel()
	const markup = `"><img/src=x/onerror=window.ran=1><script>window.ran=1</script>`
	b := newTab(t)
	tr, err := memory.New(memory.Config{})
	check.OK(t, err)
	bus := newBus(t, tr)
	subscribe(t, bus, markup, func(context.Context, *eventbus.Message) error { return errors.New(markup) })
	fail := func(id string) {
		check.OK(t, bus.Publish(t.Context(), &eventbus.Message{ID: id, Topic: "order.placed", Key: markup, Headers: map[string]string{markup: markup}, Body: fmt.Appendf(nil, "[%q]", markup)}))
	}
	fail(markup)
	pages, closePages, err := console.Provide(bus, console.Config{AllowChanges: true, Title: markup})
	check.OK(t, err)
	defer closePages()
	server := httptest.NewServer(pages)
	defer server.Close()
	staysText := func(selector string) {
		t.Helper()
		b.sees(selector, markup[:15])
		b.await(`!window.ran && !document.querySelector("main img, main script")`)
	}

	b.open(server.URL + "/map")
	b.await(`document.querySelector("#picture")?.textContent.includes(%q) && !window.ran`, markup)
	b.follow("nav", "Overview")
	staysText("tbody")
	b.follow("tbody", "script")
	staysText("#letters tbody")

	b.tick("#letters tbody [type=checkbox]")
	b.fill("#q", "half a word")
	fail("second")
	b.sees("#letters", "2 dead letters")
	b.await(`document.activeElement.value === "half a word" && document.querySelector("#letters tbody :checked").ariaLabel === %q`, "Select "+markup)
	b.sees("#letters tbody tr:only-child", "img") // the list stands still
	b.follow("#actions", "Purge selected")
	b.sees("h1", "Purge 1 dead letter of")
	b.await(`/^\d+ s ago$/.test(document.querySelector(".age time").innerText) && parseInt(document.querySelector(".age time").innerText) > 5`) // with no refresh
	staysText("#preview")
	b.follow("#ask", "Cancel")
	b.follow("#letters tbody", "img")
	staysText("#body")

	b.follow("nav", "Overview")
	server.CloseClientConnections()
	server.Close()
	b.sees("#offline", "cannot be reached")
	staysText("tbody")
}
