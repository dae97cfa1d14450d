package buffer

import (
	"context"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// The outbox's relay has a window of its own, whose calls reach the buffer through a bus's middleware. Their events
// are guests. They take none of the buffer's room: the relay bounds them, and in an outage they would leave no room
// for events that have no table to wait in. And since the relay sends a refused row again, none may be stored after
// the one before it in its key has failed.

// guestRule passes on what the buffer's publisher promises.
type guestRule struct{ b *Buffer }

func (r guestRule) Order(earlier, next *transport.Message) window.Order {
	r.b.mu.Lock()
	defer r.b.mu.Unlock()
	return r.b.window.Order(earlier, next)
}

func (b *Buffer) joinRelay(ctx context.Context, c *call, msgs []*transport.Message) (err error) {
	if c.relayed, err = window.JoinThrough(ctx, msgs, guestRule{b}); c.relayed != nil {
		c.confirms = make(chan struct{}, 1)
		for i := range c.entries {
			e := &c.entries[i]
			e.Strict, e.Unordered = !e.step().May(nil), e.step().Unordered()
		}
	}
	return err
}

// informRelay passes on confirms as they come, so that a slow event holds up no other of its call.
func (c *call) informRelay(ctx context.Context) {
	for c.relayed.Written(); c.done != nil; {
		select {
		case <-c.confirms:
			if !pace.Closed(c.done) {
				c.relayed.Report()
			}
		case <-c.done:
			return
		case <-ctx.Done():
			return
		}
	}
}

// step returns e's step in the relay's window, or nil.
func (e *entry) step() *window.Step {
	if e.call == nil {
		return nil
	}
	return e.call.relayed.Step(e.index)
}

func (b *Buffer) addGuest(e *entry) {
	if !e.step().May(&b.way) {
		e.call.added++
		b.answer(e, window.ErrBehind)
		return
	}
	e.step().Went(&b.way)
	b.guests.Events++
	b.guests.Bytes += e.Size
	b.add(e)
}
