package nats

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// leaderPatience is how long a lock waits for the stream to listen. In a cluster, a server hears of a new stream's
// leader a moment after that has answered.
const leaderPatience = 3 * time.Second

// lock keeps two members from changing the consumer at once: the server would keep the later one's
// patterns only. A lock that stays the same for answerTimeout has lost its holder, and is taken over.
func (g *group) lock(ctx context.Context, s *session) (unlock func(), err error) {
	subject := s.t.names.lockSubject(g.name)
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
			return func() { s.erase(sequence) }, nil
		}
		if errors.Is(err, jetstream.ErrNoStreamResponse) && time.Since(began) < leaderPatience && pace.Sleep(ctx, 100*time.Millisecond) {
			continue
		}
		if !isOutdated(err) {
			return nil, err
		}
		switch held, err := s.lookUp(ctx, subject); {
		case err != nil:
			return nil, err
		case held == nil:
			holder = 0
		case held.Sequence != holder:
			holder, since = held.Sequence, time.Now()
		}
		if !pace.Sleep(ctx, 20*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}
