package bench

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

const ours = "Holdfast"

// opener makes a transport in the trial's own namespace.
type opener func(*trial) transport.Transport

func openMemory(t *trial) transport.Transport {
	tr, err := memory.New(memory.Config{MaxEvents: 10_000_000, MaxBytes: 8 << 30})
	t.must(err)
	return tr
}

// bus is Holdfast with its default middleware and settings.
type bus struct {
	*eventbus.Bus
	t    *trial
	load load
	sub  eventbus.Subscription
}

func holdfast(open opener) contender {
	return contender{ours, func(t *trial, l load) client {
		var cfg eventbus.Config
		cfg.Buffer.Async = l.async
		return newBus(t, open(t), cfg, l, eventbus.Subscription{Prefetch: l.prefetch()})
	}}
}

func newBus(t *trial, tr transport.Transport, cfg eventbus.Config, l load, sub eventbus.Subscription) *bus {
	cfg.Service, cfg.Logger = service, slog.New(slog.DiscardHandler)
	b, closeBus, err := eventbus.Provide(tr, cfg)
	t.must(err)
	t.atEnd(closeBus)
	sub.Group, sub.Topics = "g", []string{topic}
	c, err := b.Subscribe(t.ctx, sub, func(context.Context, *eventbus.Message) error { return nil })
	t.must(err)
	t.must(c.Stop(t.ctx)) // the group stays, and collects
	return &bus{Bus: b, t: t, load: l, sub: sub}
}

func (l load) messages(first, n int) []*eventbus.Message {
	msgs := make([]*eventbus.Message, n)
	for i := range msgs {
		msgs[i] = &eventbus.Message{Topic: topic, Key: l.key(first + i), Body: l.body(first + i)}
	}
	return msgs
}

func (b *bus) send(ctx context.Context, first, n int) error {
	return b.Publish(ctx, b.load.messages(first, n)...)
}

func (b *bus) flush(ctx context.Context) error { return b.Flush(ctx) }

func (b *bus) consume(handle func([]byte)) {
	_, err := b.Subscribe(b.t.ctx, b.sub, func(_ context.Context, m *eventbus.Message) error { handle(m.Body); return nil })
	b.t.must(err)
}

// gate makes an outage that ends at a known moment, with no proxy to share the processor with.
type gate struct {
	transport.Transport
	observer transport.Observer
	shut     atomic.Bool
}

func (g *gate) Observe(o transport.Observer) {
	g.observer = o
	g.Transport.Observe(o)
}

func (g *gate) Publish(ctx context.Context, msgs ...*transport.Message) error {
	if g.shut.Load() {
		return transport.ErrUnavailable
	}
	return g.Transport.Publish(ctx, msgs...)
}

func (g *gate) set(state transport.State) {
	g.shut.Store(state != transport.Connected)
	g.observer.Status(transport.Status{State: state})
}
