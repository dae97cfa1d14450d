package eventbus

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// watchers are the hooks of [Config.Watchers], by kind.
type watchers struct {
	publish []middleware.Publish
	handle  []middleware.Handle
	batch   []middleware.HandleBatch
	settled []func(middleware.Settled)
	drop    []func(buffer.Drop)
	close   []func()
}

// watch starts the watchers. They come before the buffer, which may have stored events to drop at once, and
// so they find it through buf.
func (b *Bus) watch(buf *atomic.Pointer[buffer.Buffer]) (w watchers) {
	watched := middleware.Watched{
		Service: b.cfg.Service, System: b.can.System, Redact: b.cfg.Redact, Reconnects: b.monitor.reconnects.Load,
		Outboxes: inside.Of(b).Outboxes.All, Groups: b.groupSamples,
		Backlog: func() buffer.Backlog {
			if buf := buf.Load(); buf != nil {
				return buf.Backlog()
			}
			return buffer.Backlog{}
		},
		Health: func() middleware.BusHealth {
			if buf.Load() == nil {
				return middleware.BusHealth{Condition: string(Healthy)}
			}
			h := b.Health()
			return middleware.BusHealth{Condition: string(h.Condition), Consumers: h.Consumers}
		},
	}
	for _, watcher := range b.cfg.Watchers {
		hooks := watcher.Watch(watched)
		if hooks.Publish != nil {
			if len(w.publish) == 0 && b.cfg.Lifetime != 0 {
				w.publish = append(w.publish, b.setLifetime)
			}
			w.publish = append(w.publish, hooks.Publish)
		}
		if hooks.Handle != nil {
			w.handle = append(w.handle, hooks.Handle)
		}
		if hooks.Batch != nil {
			w.batch = append(w.batch, hooks.Batch)
		}
		if hooks.Settled != nil {
			w.settled = append(w.settled, hooks.Settled)
		}
		if hooks.Drop != nil {
			w.drop = append(w.drop, hooks.Drop)
		}
		if hooks.Close != nil {
			w.close = append(w.close, hooks.Close)
		}
	}
	return w
}

// setLifetime lets the watchers see an event's ExpiresAt. The expiry middleware comes after them, so that they see
// its refusals too.
func (b *Bus) setLifetime(next Publisher) Publisher {
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*Message) error {
		return event.Forward(ctx, next, msgs, func(m *Message) (*Message, error) { return event.WithLifetime(m, b.cfg.Lifetime), nil })
	})
}

// aroundBatch is all the watchers' Batch hooks as one.
func (w watchers) aroundBatch(ctx context.Context, events []context.Context, call func(context.Context) error) error {
	for _, hook := range slices.Backward(w.batch) {
		next := call
		call = func(ctx context.Context) error { return hook(ctx, events, next) }
	}
	return call(ctx)
}

// settled tells the watchers and the counters how an attempt ended.
func (b *Bus) settled(s middleware.Settled) {
	for _, hook := range b.watchers.settled {
		hook(s)
	}
	b.monitor.count(s.Settlement)
}

// dropped tells the health, the watchers and the user of a drop.
func (b *Bus) dropped(d buffer.Drop) {
	b.monitor.dropped(d.Reason)
	for _, hook := range b.watchers.drop {
		hook(d)
	}
	if b.cfg.Buffer.OnDrop != nil {
		b.cfg.Buffer.OnDrop(d)
	}
}
