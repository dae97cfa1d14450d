package amqp

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
)

// gatePatience is how long a gate may keep events waiting. Their batch waits with them.
const gatePatience = 3 * time.Second

var errNotBack = event.Unavailable(errors.New("a queue or exchange that the event needs is still being declared again"))

// gates hold back the events whose way through the broker may be missing, and let all others pass.
type gates struct {
	any  atomic.Bool // spares the usual publish the lock
	mu   sync.Mutex
	shut map[*gate]struct{}
}

// gate holds back the events of some topics. They wait for the first attempt to restore their way. If that
// fails or takes long, they fail at once until it opens, so that they delay no other event.
type gate struct {
	of      *gates
	holds   func(topic string) bool
	tried   chan struct{} // closed when the first attempt has ended
	waited  time.Time     // when the first event began to; guarded by of.mu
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
		g, patience, err := gs.holding(topic)
		if g == nil || err != nil {
			return err
		}
		select {
		case <-g.tried:
		case <-time.After(patience):
		case <-ctx.Done():
			return event.Interrupted(ctx)
		}
	}
	return nil
}

// failure returns why the topics are held back, if gates that have failed hold back every one.
func (gs *gates) failure(topics map[string]bool) (err error) {
	for topic := range topics {
		if _, _, err = gs.holding(topic); err == nil {
			break
		}
	}
	return err
}

// holding returns a gate that holds topic back, and either how long to wait for it or why not to.
func (gs *gates) holding(topic string) (*gate, time.Duration, error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for g := range gs.shut {
		if !g.holds(topic) {
			continue
		}
		if g.waited.IsZero() {
			g.waited = time.Now()
		}
		if patience := gatePatience - time.Since(g.waited); patience > 0 || g.failure != nil {
			return g, patience, g.failure
		}
		return g, 0, errNotBack
	}
	return nil, 0, nil
}
