// Package memory runs a broker inside the process, for development, tests and programs that need no external
// broker. Call [New], and give the transport to the bus. It has a real broker's groups, retries and dead letters,
// and [Transport.SetDown] simulates an outage. Nothing in it outlives the process.
package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/observe"
	"github.com/holdfast/holdfast/transport"
)

// Config limits each group's events and, separately, its dead letters. Past a limit, a publish fails with
// [transport.ErrQuota].
type Config struct {
	// MaxEvents is the most unacknowledged events of a group. Unset is 1,000,000.
	MaxEvents int

	// MaxBytes limits their total size. Unset is 256 MiB.
	MaxBytes int
}

var errDown = event.Unavailable(errors.New("the memory broker is down"))

// Transport is one client of an in-process broker.
type Transport struct {
	broker *broker
	hub    observe.Hub
	life   context.Context // ends at Close
	stop   context.CancelFunc

	// Guarded by the broker's lock.
	closed    bool
	consumers map[*consumer]struct{}
}

var _ transport.Transport = (*Transport)(nil)

// New returns a transport with a new, empty broker.
func New(cfg Config) (*Transport, error) {
	if cfg.MaxEvents < 0 || cfg.MaxBytes < 0 {
		return nil, fmt.Errorf("memory: MaxEvents is %d and MaxBytes is %d; neither can be negative", cfg.MaxEvents, cfg.MaxBytes)
	}
	cfg.MaxEvents, cfg.MaxBytes = cmp.Or(cfg.MaxEvents, 1_000_000), cmp.Or(cfg.MaxBytes, 256<<20)
	return newBroker(cfg).client(), nil
}

// Peer returns another transport on the same broker, as a second process would have.
func (t *Transport) Peer() *Transport { return t.broker.client() }

// SetDown takes the broker down, for t and its peers, or brings it back. Like a real one, it keeps
// what it stored and takes back unsettled deliveries.
func (t *Transport) SetDown(down bool) { t.broker.setDown(down) }

// DeadLetters returns copies of a group's dead letters, oldest first.
func (t *Transport) DeadLetters(group string) []transport.Dead {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	g := t.broker.named[group]
	if g == nil {
		return nil
	}
	var dead []transport.Dead
	for _, found := range g.dead {
		if d := found.Dead; d.Message != nil {
			d.Message = d.Message.Clone()
			dead = append(dead, d)
		}
	}
	return dead
}

// Capabilities implements [transport.Transport].
func (t *Transport) Capabilities() transport.Capabilities {
	const unlimited = math.MaxInt64
	return transport.Capabilities{
		System: "memory", MaxDelay: unlimited, MaxHold: unlimited, MaxDeliverAfter: unlimited, CountsReturns: true,
		ReadOnly: true, Replies: replies{t}, Admin: admin{t}, Registry: registry{t}, Coordinator: coordinator{t},
	}
}

// Observe implements [transport.Transport].
func (t *Transport) Observe(o transport.Observer) { t.hub.Observe(o) }

// Connect implements [transport.Transport].
func (t *Transport) Connect(ctx context.Context) error {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	return t.connect(ctx)
}

func (t *Transport) connect(ctx context.Context) error {
	if t.closed {
		return transport.ErrClosed
	}
	if ctx.Err() != nil {
		return event.Interrupted(ctx)
	}
	t.broker.clients[t] = struct{}{}
	return t.announce()
}

func (t *Transport) announce() error {
	if t.broker.down {
		t.hub.Set(transport.Down, errDown)
		return errDown
	}
	t.hub.Set(transport.Connected, nil)
	return nil
}

// Publish implements [transport.Publisher]. As on RabbitMQ, an event that one full group refuses still
// reaches the others.
func (t *Transport) Publish(ctx context.Context, msgs ...*transport.Message) error {
	return event.Forward(ctx, transport.PublisherFunc(t.store), msgs, func(m *transport.Message) (*transport.Message, error) {
		if err := t.Capabilities().Admit(m); err != nil {
			return nil, err
		}
		return event.Stamp(m.Clone()), nil
	})
}

func (t *Transport) store(ctx context.Context, msgs ...*transport.Message) error {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	if err := t.connect(ctx); err != nil {
		return event.NotSent(err)
	}
	errs := make([]error, len(msgs))
	for i, m := range msgs {
		switch groups := t.broker.route(m.Topic); {
		case time.Now().Before(m.DeliverAt):
			errs[i] = t.broker.keep(m)
		case len(groups) > 0:
			for _, g := range groups {
				errs[i] = cmp.Or(g.add(m), errs[i])
			}
		case m.ReplyTo != "":
			errs[i] = event.NoSubscriber(m.Topic)
		default:
			t.hub.Unrouted(m.Topic)
		}
	}
	return transport.JoinOutcomes(errs)
}

// Subscribe implements [transport.Subscriber].
func (t *Transport) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	if !s.Start.IsZero() {
		return nil, fmt.Errorf("%w: Start is set, but the memory broker keeps no history", transport.ErrUnsupported)
	}
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	if err := t.connect(ctx); err != nil {
		return nil, err
	}
	g, err := t.broker.declare(s)
	if err != nil {
		return nil, err
	}
	c := newConsumer(t, g, s)
	t.consumers[c] = struct{}{}
	return c, nil
}

// Close implements [transport.Transport]. The broker keeps running for t's peers.
func (t *Transport) Close(context.Context) error {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	t.closed = true
	t.stop()
	for c := range t.consumers {
		c.leave()
	}
	t.broker.closeInboxes(transport.ErrClosed, t)
	delete(t.broker.clients, t)
	t.hub.Set(transport.Closed, nil)
	return nil
}
