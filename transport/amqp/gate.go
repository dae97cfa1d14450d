package amqp

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/event"
	"github.com/holdfast/holdfast/internal/pace"
)

// gates hold back the events whose way through the broker may be missing, and let all others pass.
type gates struct {
	any  atomic.Bool // spares the usual publish the lock
	mu   sync.Mutex
	shut map[*gate]struct{}
}

// gate holds back the events of some topics. They wait for the first attempt to restore their way. If that
// fails, they fail at once until it opens, so that they delay no other event of their batch.
type gate struct {
	of      *gates
	holds   func(topic string) bool
	tried   chan struct{} // closed when the first attempt has ended
	failure error         // of the last attempt; guarded by of.mu
}

func (gs *gates) add(holds func(topic string) bool) *gate {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g := &gate{of: gs, holds: holds, tried: make(chan struct{})}
	if gs.shut == nil {
		gs.shut = map[*gate]struct{}{}
	}
	gs.shut[g] = struct{}{}
	gs.any.Store(true)
	return g
}

// settle records how an attempt ended. With no failure, it opens the gate for good.
func (g *gate) settle(failure error) {
	g.of.mu.Lock()
	defer g.of.mu.Unlock()
	if g.failure = failure; failure == nil {
		delete(g.of.shut, g)
		g.of.any.Store(len(g.of.shut) > 0)
	}
	if !pace.Closed(g.tried) {
		close(g.tried)
	}
}

// pass returns nil once an event of this topic may be sent.
func (gs *gates) pass(ctx context.Context, topic string) error {
	for gs.any.Load() {
		g, err := gs.holding(topic)
		if g == nil || err != nil {
			return err
		}
		if !pace.Wait(ctx, g.tried) {
			return event.Interrupted(ctx)
		}
	}
	return nil
}

func (gs *gates) holding(topic string) (*gate, error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for g := range gs.shut {
		if g.holds(topic) {
			return g, g.failure
		}
	}
	return nil, nil
}
