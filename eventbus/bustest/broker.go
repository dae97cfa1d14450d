package bustest

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// maxBacklog is both a group's bound and the greatest prefetch, so one consumer can hold all of a group's events.
const maxBacklog = 65535

var errOutage = event.Unavailable(errors.New("bustest: the connection dropped"))

// broker wraps the memory transport, which routes events and keeps dead letters. It takes each delivery from
// there at once, and itself decides when a handler gets it. So it knows all that is left to do.
type broker struct {
	*memory.Transport
	*clock
	faults  Faults
	limits  *limits.Broker // nil unless the test names a broker
	changed chan struct{}  // has a token after the lock was held for a change

	priorities priorities

	mu        sync.Mutex // guards all the state of this package but the clock; taken before the memory broker's
	observer  transport.Observer
	groups    []*group
	ephemeral int // how many such groups there have been
	published []*transport.Message
	history   []stored        // of a named broker
	sent      map[string]int  // by topic
	cut       map[string]bool // the topics whose next event has had its outage
	late      []*entry        // held back, by rank
	members   []*member
	out       map[*transport.Delivery]*handout
	bounded   bool  // Advance is running, so time cannot go on for ever
	verdicts  int   // how many attempts have ended, releases aside
	failure   error // why the bus will never be idle
}

func newBroker(f Faults, l *limits.Broker) (*broker, error) {
	inner, err := memory.New(memory.Config{MaxEvents: maxBacklog})
	return &broker{
		Transport: inner, clock: new(clock), faults: f, limits: l, changed: make(chan struct{}, 1),
		sent: map[string]int{}, cut: map[string]bool{}, out: map[*transport.Delivery]*handout{},
	}, err
}

// unlock ends a change.
func (b *broker) unlock() {
	b.mu.Unlock()
	pace.Signal(b.changed)
}

func (b *broker) Capabilities() transport.Capabilities {
	can := b.Transport.Capabilities()
	can.Admin = admin{can.Admin, b}
	can.Registry = nil // it would change groups behind the wrapper's back
	can.Coordinator = coordinator{can.Coordinator, b}
	return b.limit(can)
}

// after has Wait or Advance call f, with the lock held.
func (b *broker) after(d time.Duration, f func()) {
	b.AfterFunc(d, func() {
		b.mu.Lock()
		defer b.unlock()
		f()
	})
}

// Started implements [consume.Simulator].
func (b *broker) Started(source transport.Consumer, activity func() consume.Activity) {
	b.mu.Lock()
	defer b.unlock()
	source.(*member).activity = activity
}

// Rested implements [consume.Simulator].
func (b *broker) Rested() { pace.Signal(b.changed) }

func (b *broker) Observe(o transport.Observer) {
	b.mu.Lock()
	b.observer = o
	b.mu.Unlock()
	b.Transport.Observe(o)
}

func (b *broker) Publish(ctx context.Context, msgs ...*transport.Message) error {
	b.mu.Lock()
	defer b.unlock()
	errs := make([]error, len(msgs))
	for i, m := range msgs {
		if m.ReplyTo == "" && !b.cut[m.Topic] && b.faults.cutsSend(m.Topic, b.sent[m.Topic]) {
			b.cut[m.Topic] = true
			b.blink()
			copy(errs[i:], transport.Outcomes(event.NotSent(errOutage), len(msgs)))
			break
		}
		if errs[i] = b.accept(ctx, m); errs[i] == nil {
			b.published = append(b.published, m.Clone())
			b.remember(b.published[len(b.published)-1])
			b.sent[m.Topic]++
			delete(b.cut, m.Topic)
		}
	}
	return transport.JoinOutcomes(errs)
}

// blink tells the bus of an outage that is over at once.
func (b *broker) blink() {
	b.observer.Status(transport.Status{State: transport.Down, Err: errOutage})
	b.observer.Status(transport.Status{State: transport.Connected})
}

func (b *broker) accept(ctx context.Context, m *transport.Message) error {
	delay := time.Until(m.DeliverAt)
	if delay <= 0 {
		return b.store(ctx, m)
	}
	m, skipped := m.Clone(), b.ahead()
	b.after(delay, func() {
		shift := max(b.ahead()-skipped, time.Until(m.DeliverAt))
		m.DeliverAt, m.ExpiresAt = earlier(m.DeliverAt, shift), earlier(m.ExpiresAt, shift)
		if err := b.store(context.Background(), m); !errors.Is(err, transport.ErrClosed) {
			b.fail(err)
		}
	})
	return nil
}

func (b *broker) store(ctx context.Context, m *transport.Message) error {
	err := b.Transport.Publish(ctx, b.priorities.remove(m))
	for _, g := range b.groups {
		switch {
		case !g.sub.Ephemeral:
			g.catchUp()
		case (err == nil || errors.Is(err, transport.ErrQuota)) && g.held < maxBacklog &&
			match.Any(g.sub.Topics, m.Topic):
			g.take()
		}
	}
	return err
}

// fail keeps the first reason to end the test. It ignores nil.
func (b *broker) fail(err error) {
	if b.failure == nil {
		b.failure = err
	}
}
