package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
)

// On a thin link a request or its answer may wait behind large events for any length of time. So nothing here
// measures how long a job takes: only whether bytes move, and what has passed the job on the way.

const (
	// answerTimeout bounds the wait for JetStream, which drops requests while it elects a leader. Time that the
	// link spends on other bytes does not count.
	answerTimeout = 5 * time.Second

	// never is the deadline for a call of the client that needs one, or would set its own.
	never = 24 * time.Hour
)

var errSilent = errors.New("the link is silent")

// echo returns once the server has read all that was written before, and all that it had sent by then has
// arrived. It fails after patience with no progress either way.
func (s *session) echo(ctx context.Context, patience time.Duration) error {
	ctx, cancel := s.within(ctx)
	defer cancel(nil)
	moving, stop := progress.WithTimeout(ctx, patience)
	defer stop()
	sent := sync.OnceValue(s.socket.SoFar) // it is first read when the ping has been written
	progress.Follow(moving, func() uint64 { return sent()() + s.socket.Received() })
	bounded, stop := context.WithTimeout(moving, never)
	defer stop()
	switch err := s.conn.FlushWithContext(bounded); {
	case err != nil && ctx.Err() != nil:
		return reason(ctx)
	case err != nil && moving.Err() != nil:
		return fmt.Errorf("%w: nothing moved for %v", errSilent, patience)
	default:
		return err
	}
}

// flush returns once the server has read all that was written before.
func (s *session) flush(ctx context.Context) error { return classify(s.echo(ctx, answerTimeout)) }

// keepAlive ends the session when its link has been silent for up to three heartbeats.
func (s *session) keepAlive() {
	for pace.Sleep(s.ctx, s.t.cfg.Heartbeat) {
		if err := s.echo(s.ctx, 2*s.t.cfg.Heartbeat); errors.Is(err, errSilent) {
			s.end(event.Unavailable(fmt.Errorf("lost the connection to %s: %w", s.node, err)))
		}
	}
}

// whenOverdue calls lost unless stop is called first. It does so when a request that is written now has reached
// the server, JetStream has had time to answer, and the answer has had time to arrive. On an idle link, and on a
// silent one, that is answerTimeout.
func (s *session) whenOverdue(lost func()) (stop func()) {
	const (
		quiet    = 2 * time.Second // most answers come by then, and cost no ping
		dispatch = answerTimeout / 10
	)
	var stopped atomic.Bool
	timer := time.AfterFunc(quiet, func() {
		for _, wait := range []time.Duration{answerTimeout - quiet - dispatch, dispatch} {
			if stopped.Load() || s.echo(s.ctx, answerTimeout-quiet) != nil || !pace.Sleep(s.ctx, wait) {
				break
			}
		}
		if !stopped.Load() && s.ctx.Err() == nil {
			lost()
		}
	})
	return func() { stopped.Store(true); timer.Stop() }
}

// moved is a meter of both directions.
func (s *session) moved() uint64 { return s.socket.Sent() + s.socket.Received() }

const (
	minWindow  = 128 << 10 // a second at 1 Mbit/s
	maxWindow  = 16 << 20  // the server drops a connection that has 64 MiB waiting for it
	windowSpan = 500 * time.Millisecond
)

// linkWindow is how many bytes may be queued in one direction of a link: about what it has moved in the last second.
// With more, acknowledgements would wait behind events until their deadlines pass, and the server would drop the
// connection at its write_deadline.
type linkWindow struct {
	meter progress.Meter

	mu           sync.Mutex
	older, newer uint64 // readings, windowSpan apart
	read         time.Time
}

func (w *linkWindow) size() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.meter()
	if age := time.Since(w.read); age > windowSpan {
		// After a long gap, only its average rate is known.
		moved := max(int64(now-w.newer), 0)
		w.older, w.newer, w.read = now-uint64(float64(moved)*float64(windowSpan)/float64(age)), now, time.Now()
	}
	return int(min(minWindow+max(int64(now-w.older), 0), maxWindow))
}

// awaitWindow waits for the turn to write, and then until the link has taken all but a window of what was
// written before. The caller writes, and calls done.
func (s *session) awaitWindow(ctx context.Context) (done func(), ok bool) {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, false
	}
	done = func() { <-s.turn }
	for s.ctx.Err() == nil && s.socket.Unsent() > s.up.size() {
		if !pace.Sleep(ctx, time.Millisecond) {
			done()
			return nil, false
		}
	}
	return done, true
}

// aside returns a second connection to the same server, for leases and the calls of members. Those run by the
// clock, and cannot wait behind events. If the server will not have another, it is s itself.
func (s *session) aside() *session {
	s.sideOnce.Do(func() {
		side, err := s.t.openAt(s.ctx, s.node, (*session).prepare)
		if err != nil {
			if s.alive() {
				s.t.hub.Notice(fmt.Sprintf("leases share the connection of events, where a thin link can delay them: %v", err))
			}
			return
		}
		s.side.Store(side)
		context.AfterFunc(s.ctx, func() { side.end(context.Cause(s.ctx)) })
		context.AfterFunc(side.ctx, func() { s.fail(context.Cause(side.ctx)) })
	})
	return cmp.Or(s.side.Load(), s)
}
