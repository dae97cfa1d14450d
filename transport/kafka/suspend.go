package kafka

import (
	"context"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/valve"
)

// A suspended consumer keeps its partitions, since leaving would cost the group a rebalance each time. Kafka has no
// ack timeout, so it is enough to hand nothing out.

// Suspend implements [transport.Suspender].
func (c *consumer) Suspend(ctx context.Context) error {
	err := c.valve.Suspend(ctx)
	if c.suspended.Store(true); c.sub.Ordered {
		c.lanes.Range(func(l, _ any) bool { l.(*lane).takeBack(); return true })
	}
	return err
}

// Resume implements [transport.Suspender].
func (c *consumer) Resume() {
	c.suspended.Store(false)
	c.valve.Resume()
}

// awaitResume also returns when ctx or the consumer ends.
func (c *consumer) awaitResume(ctx context.Context) {
	if !c.suspended.Load() {
		return
	}
	if shut, changed := c.valve.Shut(); shut {
		select {
		case <-changed:
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
	}
}

// takeBack puts an ordered lane's deliveries back in their places, so that a rebalance need not wait for them.
func (l *lane) takeBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil || l.spell == nil {
		return
	}
	l.spell.end(valve.ErrSuspended)
	l.spell, l.unsettled = nil, 0
	for _, cl := range l.claims {
		for d := range cl.out {
			l.c.budget.add(unsettled, -d.weight)
			cl.requeue(d.entry)
		}
		clear(cl.out)
		cl.offer()
	}
	if l.draining {
		pace.Signal(l.c.changed)
	}
}
