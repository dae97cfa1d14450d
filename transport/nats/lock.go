package nats

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
)

// leaderPatience is how long a lock waits for the stream to listen. In a cluster, a server hears of a new stream's
// leader a moment after that has answered.
const leaderPatience = 3 * time.Second

// lock keeps two members from changing the consumer at once: the server would keep the later one's
// patterns only. A lock that stays the same for answerTimeout has lost its holder, and is taken over.
func (g *group) lock(ctx context.Context, s *session) (unlock func(), err error) {
	sequence, err := s.lock(ctx, s.t.names.lockSubject(g.name))
	return func() { s.erase(sequence) }, err
}

// whileLocked runs work under a lock that it keeps from being taken over. If that fails, work's context ends.
func (s *session) whileLocked(ctx context.Context, subject string, work func(context.Context) error) error {
	sequence, err := s.lock(ctx, subject)
	if err != nil {
		return fmt.Errorf("take the lock %s: %w", subject, err)
	}
	held, lose := context.WithCancelCause(ctx)
	var keeping sync.WaitGroup
	keeping.Go(func() {
		for pace.Sleep(held, answerTimeout/5) {
			next, err := s.replace(ctx, subject, sequence, nil)
			if err != nil {
				lose(event.Unavailable(fmt.Errorf("keep the lock %s: %w", subject, err)))
				return
			}
			sequence = next
		}
	})
	if err = work(held); err != nil && held.Err() != nil {
		err = reason(held)
	}
	lose(nil)
	keeping.Wait()
	if s.deleteMessage(ctx, s.t.names.state(), sequence) != nil {
		s.erase(sequence) // failing this too, it is taken over
	}
	return err
}

// lock returns the sequence of the lock's record.
func (s *session) lock(ctx context.Context, subject string) (sequence uint64, err error) {
	var holder uint64
	var since time.Time
	began := time.Now()
	for {
		var last uint64
		if time.Since(since) > answerTimeout {
			last = holder
		}
		sequence, err := s.replace(ctx, subject, last, nil)
		if err == nil {
			return sequence, nil
		}
		if errors.Is(err, jetstream.ErrNoStreamResponse) && time.Since(began) < leaderPatience && pace.Sleep(ctx, 100*time.Millisecond) {
			continue
		}
		if !isOutdated(err) {
			return 0, err
		}
		switch held, err := s.lookUp(ctx, subject); {
		case err != nil:
			return 0, err
		case held == nil:
			holder = 0
		case held.Sequence != holder:
			holder, since = held.Sequence, time.Now()
		}
		if !pace.Sleep(ctx, 20*time.Millisecond) {
			return 0, ctx.Err()
		}
	}
}
