package outbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/eventbus/leader"
)

// markLinger is how long confirmed rows wait for others to be marked with.
const markLinger = 25 * time.Millisecond

// marker is the part of a pump that writes to the table.
type marker struct {
	marking  bool
	markAt   time.Time // zero while finished is empty
	finished []*row
	sent     []int64
	failures []Failure
	pruneAt  time.Time
	marked   bool // it has marked rows since it last pruned, so the two take turns
}

// finish gives a row to the marker, as sent if err is nil.
func (p *pump) finish(w *row, err error) {
	w.Ended, p.finished = true, append(p.finished, w)
	if now := time.Now(); err != nil || w.attempts > 0 || len(p.finished) >= p.cfg.BatchSize {
		p.markAt = now
	} else if p.markAt.IsZero() {
		p.markAt = now.Add(markLinger)
	}
	if err == nil {
		p.sent = append(p.sent, w.seq)
		return
	}
	f := p.failure(w, err)
	if p.failures = append(p.failures, f); f.State != Expired && !w.Unordered {
		w.key.failed, p.spoiled[w.Key] = min(cmp.Or(w.key.failed, w.Seq), w.Seq), true
	}
}

// startMarking is like startReading. It also prunes, so that the pump has one transaction open at most.
func (p *pump) startMarking(ctx context.Context, now time.Time) time.Time {
	switch stopping := p.err != nil; {
	case p.marking:
	case !stopping && !now.Before(p.pruneAt) && p.marked:
		p.startPruning(ctx)
	case len(p.finished) > 0 && (stopping && p.jobs == 0 || !stopping && !now.Before(p.markAt)):
		rows, sent, failures := p.finished, p.sent, p.failures
		p.marking, p.markAt, p.finished, p.sent, p.failures = true, time.Time{}, nil, nil, nil
		p.start(func() func() {
			err := p.record(ctx, p.term, sent, failures)
			return func() {
				p.marking, p.marked = false, true
				p.stop(err)
				for _, w := range rows {
					p.release(w)
				}
			}
		})
	case !stopping && !now.Before(p.pruneAt):
		p.startPruning(ctx)
	case !stopping:
		return p.markAt
	}
	return time.Time{}
}

func (p *pump) startPruning(ctx context.Context) {
	p.marking, p.marked = true, false
	p.start(func() func() {
		more, err := p.prune(ctx, p.term)
		return func() {
			if p.marking = false; errors.Is(err, leader.ErrLost) || ctx.Err() != nil {
				p.stop(err)
			} else if err != nil {
				p.cfg.Logger.Warn("holdfast: old outbox rows were not deleted", "error", err)
			}
			if !more {
				p.pruneAt = time.Now().Add(min(pruneEvery, p.cfg.Keep))
			}
		}
	})
}
