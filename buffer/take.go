package buffer

import (
	"time"

	"github.com/holdfast/holdfast/internal/core/window"
)

// A batch ends at the event that reaches either bound.
const (
	maxBatchEvents = 1024
	maxBatchBytes  = 4 << 20
)

// One key can fill half of the window, so that a slow one leaves room for the others.
var (
	maxOfKey    = window.Size{Events: 2 * maxBatchEvents, Bytes: 2 * maxBatchBytes}
	maxInFlight = window.Size{Events: 4 * maxBatchEvents, Bytes: 4 * maxBatchBytes}
)

// take returns the events to send now, or nil. If some must wait for a time, it has a sender woken then.
func (b *Buffer) take() *flight {
	if b.finished {
		return nil
	}
	now, s := time.Now(), &b.senders
	if !s.resume.IsZero() && !now.Before(s.resume) {
		s.resume = time.Time{}
		b.window.Review()
	}
	if now.Before(b.pausedUntil) {
		s.wakeAt(earlier(s.resume, b.pausedUntil), b.resume)
		return nil
	}
	// These cases need the publisher's answer for each event of a key, even after one has failed.
	alone := b.singly > 0 || b.denials.lately(now)
	if alone && len(s.flights) > 0 {
		return nil
	}
	most := window.Size{Events: maxBatchEvents, Bytes: maxBatchBytes}
	if alone {
		b.window.Forget()
	}
	if b.singly > 0 {
		most.Events = 1
	}
	s.now = now
	events := b.window.Take(source{b}, most)
	if events == nil {
		return nil
	}
	b.singly = max(b.singly-len(events.Messages()), 0)
	return &flight{Flight: events, b: b, alone: alone, first: events.Event(0).Seq, changes: b.changes, newestConfirmed: b.newestConfirmed}
}

// source gives the window the buffer's events.
type source struct{ *Buffer }

func (b source) Next() (*entry, bool) {
	e := b.unsent
	if e != nil {
		b.unsent = e.next
	}
	return e, e != nil
}

func (b source) Fit(e *entry) bool {
	switch {
	case b.expire(e, b.senders.now):
	case e.Overtaken && e.refusal != nil:
		reason, _ := reasonFor(e.refusal)
		b.fail(e, reason, e.refusal)
	case !e.step().May(&b.way):
		b.fail(e, "", window.ErrBehind)
	default:
		return true
	}
	return false
}

func (b source) Resting(key string) bool {
	s := b.stalls[key]
	if s == nil || !b.senders.now.Before(s.until) {
		return false
	}
	b.senders.wakeAt(earlier(b.senders.resume, s.until), b.resume)
	return true
}

func (b *Buffer) resume() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wake()
}
