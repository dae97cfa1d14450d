package outbox

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// Reads that find less than a batch are at least this far apart, so that a busy outbox does not cost the
	// database a statement for each row.
	readGap = 5 * time.Millisecond

	// After it has found rows or been woken, the relay looks again this soon, for those that sent no notification.
	secondLook = 2 * notifyInterval

	// After a read that found this many rows, the writers are busy, and no wake-up brings the next read forward.
	busyRows = 24
)

// reader is the part of a pump that decides when to read.
type reader struct {
	floor floor // belongs to the goroutine that is reading

	reading  bool
	readAt   time.Time       // when the next read is due
	earliest time.Time       // and the soonest that it may be
	probeAt  time.Time       // when the next probe is due
	wait     time.Duration   // before the last read
	crowded  []string        // the keys that are not being read because a batch of each is waiting
	spoiled  map[string]bool // the keys of which the present read is to give no more rows, as after a failure
}

// startReading returns when to call it again if nothing else happens, or the zero time.
func (p *pump) startReading(ctx context.Context, now time.Time) time.Time {
	switch {
	case p.reading || p.err != nil || p.holds(batchesHeld-1, 3*maxBatchBytes):
		return time.Time{}
	case p.holds(batchesHeld-2, 2*maxBatchBytes):
		return p.startProbing(ctx, now)
	}
	if slices.ContainsFunc(p.crowded, func(name string) bool { return !p.isCrowded(name) }) {
		p.readAt, p.earliest = now, now
	}
	if due := slices.MaxFunc([]time.Time{p.readAt, p.earliest}, time.Time.Compare); now.Before(due) {
		return due
	}
	p.findCrowded()
	p.readAt = now.Add(time.Hour)
	p.readAllBut(ctx, p.cfg.BatchSize, func(rows []*row, full bool) {
		p.take(rows, false)
		p.planRead(now, rows, full)
	})
	return time.Time{}
}

func (p *pump) holds(batches, bytes int) bool {
	return len(p.held) > batches*p.cfg.BatchSize || p.heldBytes >= bytes
}

// startProbing uses the last of the room when the rest is taken by rows that wait behind their own keys. It reads
// one row of each other key, so that those need not wait for the backlog.
func (p *pump) startProbing(ctx context.Context, now time.Time) time.Time {
	if now.Before(p.probeAt) {
		return p.probeAt
	}
	waiting := 0
	for _, k := range p.byKey {
		waiting += k.unsent
	}
	if p.probeAt = now.Add(p.cfg.Poll); len(p.unsent) > 0 || waiting < len(p.held)/2 {
		return p.probeAt
	}
	p.readAllBut(ctx, 1, func(rows []*row, _ bool) {
		p.take(rows, true)
		p.probeAt = time.Now().Add(max(2*time.Since(now), p.cfg.Poll)) // it may have scanned a long backlog
	})
	return time.Time{}
}

// readAllBut leaves out the keys that have failed, or have so many rows unsent.
func (p *pump) readAllBut(ctx context.Context, unsent int, then func(rows []*row, full bool)) {
	var butKeys []string
	for name, k := range p.byKey {
		if k.failed != 0 || k.unsent >= unsent {
			butKeys = append(butKeys, name)
		}
	}
	butRows := slices.Collect(maps.Keys(p.held))
	p.reading, p.spoiled = true, map[string]bool{}
	p.start(func() func() {
		rows, full, err := p.read(ctx, leftOut{butRows, butKeys})
		return func() {
			if p.reading = false; err != nil {
				p.stop(err)
				return
			}
			p.worked()
			then(rows, full)
		}
	})
}

func (p *pump) isCrowded(name string) bool {
	k := p.byKey[name]
	return k != nil && k.unsent >= p.cfg.BatchSize
}

func (p *pump) findCrowded() {
	p.crowded = nil
	for name, k := range p.byKey {
		if k.unsent >= p.cfg.BatchSize {
			p.crowded = append(p.crowded, name)
		}
	}
}

// planRead sets the time of the next read, after one that began at the given time. A wake-up that came meanwhile
// has made it due already.
func (p *pump) planRead(began time.Time, rows []*row, full bool) {
	now := time.Now()
	passedOver := len(p.crowded) > 0
	p.findCrowded()
	if full && slices.ContainsFunc(rows, func(w *row) bool { return !p.isCrowded(w.Key) }) {
		p.readAt, p.earliest = now, now
		return
	}
	if p.earliest = began.Add(readGap); passedOver { // it may have scanned a long backlog
		p.earliest = now.Add(max(2*now.Sub(began), readGap))
	} else if len(rows) >= busyRows {
		p.earliest = now.Add(secondLook)
	}
	switch {
	case full:
		p.wait = p.cfg.Poll // unless its keys move on sooner, which they mostly do
	case len(rows) > 0 || p.wait == 0:
		p.wait = secondLook
	case p.cfg.Listener != nil:
		p.wait *= 4
	default:
		p.wait = p.cfg.Poll
	}
	if p.wait = min(p.wait, p.cfg.Poll); !p.readAt.IsZero() {
		p.readAt = now.Add(p.wait)
	}
}
