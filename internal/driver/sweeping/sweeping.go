// Package sweeping is the loop of a [transport.Sweep]: it has dead letters decided one by one, and applies the
// decisions together.
package sweeping

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// Decisions are applied once there are this many, or their replays are this large, or this long has passed.
const (
	maxDecided     = 1024
	maxReplayBytes = 4 << 20
	applyInterval  = time.Second
)

// Letter is a dead letter as its broker has it.
type Letter struct {
	Dead transport.Dead // Decide's own
	Size int

	// Note keeps a replay or a removal for the next apply.
	Note func(transport.Fate) error
}

// Run decides the letters from next, until that returns nil. It reports whether s wants more after those.
//
// apply carries out what was noted since its last call. A replayed letter must leave the dead letters only after its
// copy is confirmed, and those that were confirmed take effect even if others fail.
func Run(ctx context.Context, s transport.Sweep, next func() (*Letter, error), apply func(context.Context) error) (more bool, err error) {
	decided, bytes, applied := 0, 0, time.Now()
	for {
		l, err := next()
		switch {
		case err != nil:
			return false, err
		case l == nil:
			return true, apply(ctx)
		case ctx.Err() != nil:
			return false, event.Interrupted(ctx)
		}
		fate, more := s.Decide(l.Dead)
		if fate == transport.Replay || fate == transport.Remove {
			if err := l.Note(fate); err != nil {
				return false, err
			}
			if decided++; fate == transport.Replay {
				bytes += l.Size
			}
		}
		if !more || decided >= maxDecided || bytes >= maxReplayBytes || time.Since(applied) > applyInterval {
			if err := apply(ctx); err != nil || !more {
				return false, err
			}
			decided, bytes, applied = 0, 0, time.Now()
		}
	}
}
