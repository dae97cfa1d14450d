package nats

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// lock keeps two members from changing the consumer at once: the server would keep the later one's
// patterns only. A lock that stays the same for answerTimeout has lost its holder, and is taken over.
func (g *group) lock(ctx context.Context, s *session) (unlock func(), err error) {
	subject := s.t.names.lockSubject(g.name)
	var holder uint64
	var since time.Time
	for {
		var last uint64
		if time.Since(since) > answerTimeout {
			last = holder
		}
		sequence, err := s.replace(ctx, subject, last, nil)
		if err == nil {
			return func() { s.erase(sequence) }, nil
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
