package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/driver/custody"
)

// lane is the claims that drain and end as one. In an ordered group those are a partition of events and
// the same partition of each retry topic, which hold the same keys. Any other claim has a lane to itself.
type lane struct {
	c       *consumer
	ctx     context.Context
	cancel  context.CancelCauseFunc
	drainBy time.Time // belongs to the member
	lease   *lease    // set before its first claim, if it is ordered and durable

	mu        sync.Mutex // guards the claims too
	claims    []*claim
	unsettled int
	draining  bool
	stuck     *delivery // if it is unsettled, it waits for another member
	spell     *spell    // nil until a delivery needs one
}

// spell is the deliveries that a lane has given since it last took them back.
type spell struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	claim context.Context // is ctx, but looks at the lease too, and so must not be used with the lane's mu held
}

// presentSpell needs mu held.
func (l *lane) presentSpell() *spell {
	if l.spell != nil {
		return l.spell
	}
	s := new(spell)
	s.ctx, s.end = context.WithCancelCause(l.ctx)
	if l.spell, s.claim = s, s.ctx; l.lease != nil {
		s.claim = custody.Checked(s.ctx, func() {
			if l.lease.runOut() {
				l.end(errTakenBack)
			}
		})
	}
	return s
}

func (c *consumer) newLane() *lane {
	l := &lane{c: c}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	c.lanes.Store(l, nil)
	return l
}

// open reports whether l may give another delivery. It needs mu held.
func (l *lane) open() bool { return !l.draining && l.ctx.Err() == nil && !l.full() }

func (l *lane) full() bool { return l.c.sub.Ordered && l.unsettled >= l.c.sub.Prefetch }

// drain stops new deliveries, and reports whether there is nothing to wait for.
func (l *lane) drain() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.draining = true; l.stuck != nil {
		if _, waits := l.stuck.claim.out[l.stuck]; waits { // what follows it comes again anyway
			return true
		}
		l.stuck = nil
	}
	return l.unsettled == 0
}

// end takes back the deliveries. The claims' positions stay as they are.
func (l *lane) end(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return
	}
	l.cancel(cause)
	l.c.lanes.Delete(l)
	l.c.freeSlots(l.unsettled)
	for _, cl := range l.claims {
		for e, timer := range cl.timers {
			if timer.Stop(); l.c.sub.Ephemeral {
				l.c.countWaiting(e, -1)
			}
		}
		for d := range cl.out {
			l.c.budget.add(unsettled, -d.weight)
		}
		cl.offered = false
		cl.recount()
	}
	l.c.ready.Remove(func(cl *claim) bool { return cl.lane == l })
}
