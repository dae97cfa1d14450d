package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// This many groups are declared at once, each on a channel of its own.
const maxRestorers = 32

// A node is left for the next if it cannot declare a group within this many times the ConnectTimeout.
const nodePatience = 6

// restoration declares all that a transport needs, in case the broker has lost any of it.
type restoration struct {
	s      *session
	began  time.Time
	groups map[*consumer]*restoring // read-only
}

// restoring is one consumer's part in a restoration.
type restoring struct {
	gate *gate // nil if its events are not held back
	done chan struct{}
	err  error // of the first attempt; read it after done
}

// newRestoration covers the consumers of this moment. With hold, no event is sent from now until the groups that
// want it are back.
func (s *session) newRestoration(hold bool) *restoration {
	r := &restoration{s: s, began: time.Now(), groups: map[*consumer]*restoring{}}
	for _, c := range s.t.consumers.All() {
		part := &restoring{done: make(chan struct{})}
		if r.groups[c] = part; hold {
			part.gate = s.gates.add(c.group.wants)
		}
	}
	return r
}

// declareExchanges comes first, since every publish needs them.
func (s *session) declareExchanges(ctx context.Context, l *link) error {
	err := s.apply(ctx, l, s.t.exchanges)
	if s.t.reached.Load() && errors.Is(err, errPartly) {
		s.t.hub.Problem(err) // their events are held, and others go on
		return nil
	}
	return err
}

// run returns when each group has been tried once.
func (r *restoration) run() {
	s, applied := r.s, new(stepSet) // what groups share is sent for the first of them only
	waiting := make(chan *consumer, len(r.groups))
	for c := range r.groups {
		waiting <- c
	}
	close(waiting)
	var restorers sync.WaitGroup
	for range min(len(r.groups), maxRestorers, max(int(s.publishing.conn.Config.ChannelMax)/8, 1)) {
		restorers.Go(func() {
			p := s.newPipeline(nil)
			p.applied = applied
			defer p.close()
			for c := range waiting {
				r.finish(c, c.restoreOn(p))
			}
		})
	}
	restorers.Wait()
	if err := s.apply(s.ctx, s.declaringLink(), s.t.routes.all()); err != nil && s.alive() {
		s.t.hub.Problem(fmt.Errorf("retries or delayed events may have no route to their queue: %w", err))
	}
}

func (r *restoration) finish(c *consumer, err error) {
	part := r.groups[c]
	part.err = err
	close(part.done)
	c.report(r.s, err)
	if part.gate == nil || r.settle(c, err) {
		return
	}
	r.s.upkeep.Go(func() {
		for pauses := pace.Backoff(); pace.Sleep(r.s.ctx, pauses.NextBackOff()); {
			err := c.redeclare(r.s.ctx, r.s)
			if r.settle(c, err) {
				return
			}
			if time.Since(r.began) > nodePatience*r.s.node.timeout {
				r.s.moveOn(err)
			}
		}
	})
}

// settle reports whether c's gate is open. Waiting cures no refusal, so that lets the events go on.
func (r *restoration) settle(c *consumer, err error) bool {
	var failure error
	if err != nil && !errors.Is(err, transport.ErrPermanent) {
		failure = event.Unavailable(fmt.Errorf("queue %q is not back yet: %v", c.group.queue(r.s, 0), err)) //nolint:errorlint // no other class may match
	}
	r.groups[c].gate.settle(failure)
	return failure == nil
}

// moveOn ends the session in favour of the next node, if there is another. One that is cut off from its cluster
// still accepts logins.
func (s *session) moveOn(cause error) {
	if len(s.t.nodes) > 1 && s.ctx.Err() == nil {
		s.t.firstNode.Store(int32(s.place + 1))
		s.fail(event.Unavailable(fmt.Errorf("%s cannot serve a group: %v", s.node, cause))) //nolint:errorlint // no other class may match
	}
}

// declared waits for c's part, and reports whether it has declared all that c needs.
func (r *restoration) declared(ctx context.Context, c *consumer) bool {
	part := r.groups[c]
	return part != nil && pace.Wait(ctx, part.done) && part.err == nil
}

// keepBound declares everything again from time to time. AMQP cannot check a binding, and the patrol misses an
// exchange that is deleted and made again between two of its rounds.
func (s *session) keepBound() {
	for pace.Sleep(s.ctx, min(s.t.cfg.AckTimeout, time.Minute)) {
		s.newRestoration(false).run()
	}
}

// declaringLink prefers the consuming connection, which the broker never blocks.
func (s *session) declaringLink() *link {
	if l := s.consuming.Load(); l != nil {
		return l
	}
	return s.publishing
}
