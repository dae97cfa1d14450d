package s3_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/s3test"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport/nats"
)

// newBus returns a bus that allows no retry, so a failure that costs an attempt makes a dead letter.
func newBus(t *testing.T, server *natstest.Server, store payload.Store) *eventbus.Bus {
	t.Helper()
	packer, err := payload.New(payload.Config{Store: store})
	check.OK(t, err)
	broker, err := nats.New(nats.Config{URLs: []string{server.URL()}})
	check.OK(t, err)
	bus, err := eventbus.New(broker, eventbus.Config{Payload: packer, Retry: eventbus.RetryPolicy{Retries: new(0)}, Logger: slog.New(slog.DiscardHandler)})
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, bus.Close(context.Background())) })
	return bus
}

// reader is the one member of the group "reader".
type reader struct {
	bus     *eventbus.Bus
	handled check.Record[eventbus.Delivery]
}

func newReader(t *testing.T, bus *eventbus.Bus) *reader {
	t.Helper()
	r := &reader{bus: bus}
	_, err := bus.Subscribe(t.Context(), eventbus.Subscription{Group: "reader", Topics: []string{"scan.done"}}, func(ctx context.Context, m *eventbus.Message) error {
		r.handled.Add(eventbus.Delivery{Message: m, Attempt: eventbus.DeliveryFrom(ctx).Attempt})
		return nil
	})
	check.OK(t, err)
	return r
}

// await is [check.Eventually], but fails as soon as there is a dead letter.
func (r *reader) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	check.Eventually(t, what, func() bool {
		for d, err := range r.bus.Group("reader").Dead(t.Context(), eventbus.DeadFilter{}) {
			check.OK(t, err)
			t.Fatalf("the event is a dead letter: %s", d.Cause)
		}
		return done()
	})
}

func (r *reader) getsAtFirstAttempt(t *testing.T, body []byte) {
	t.Helper()
	r.await(t, "the event", func() bool { return len(r.handled.All()) > 0 })
	d := r.handled.All()[0]
	if check.Equal(t, "the attempt", d.Attempt, 1); !bytes.Equal(d.Body, body) {
		t.Errorf("the handler got %d bytes that are not the %d published", len(d.Body), len(body))
	}
}

func TestAHundredMegabytesReachTheHandler(t *testing.T) {
	store := newStore(t, t.Name())
	bus := newBus(t, natstest.Start(t), store)
	r, body := newReader(t, bus), noise(100<<20)
	check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "scan.done", Body: body}))
	r.getsAtFirstAttempt(t, body)
	check.Equal(t, "the number of objects", len(list(t, store)), 1)
}

// cutting cuts the link once the server has begun to send a body, and the first time only.
type cutting struct {
	payload.Store
	proxy *faultnet.Proxy
	gets  check.Record[error]
}

func (c *cutting) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	body, err := c.Store.Get(ctx, name)
	if len(c.gets.All()) == 0 {
		c.proxy.Cut()
	}
	c.gets.Add(err)
	return body, err
}

func TestAnOutageOfTheStoreCostsNoAttempt(t *testing.T) {
	broker, proxy := natstest.Start(t), faultnet.New(t, s3test.Shared(t).Addr())
	store := &cutting{Store: storeAt(t, proxy.Addr(), t.Name()), proxy: proxy}
	bus := newBus(t, broker, store)
	r, body := newReader(t, bus), noise(48<<20) // more than the kernel's buffers hold
	check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "scan.done", Body: body}))

	r.await(t, "a broken download, and then a failed one", func() bool { return len(store.gets.All()) >= 2 })
	if gets := store.gets.All(); gets[0] != nil || gets[1] == nil || errors.Is(gets[1], payload.ErrMissing) {
		t.Fatalf("the downloads began with %v; want none, and then an outage", gets)
	}
	check.Is(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "scan.done", Body: body[:1<<20]}), eventbus.ErrUnavailable)

	proxy.Restore()
	r.getsAtFirstAttempt(t, body)
}
