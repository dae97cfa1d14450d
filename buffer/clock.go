package buffer

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// Lifetimes end in any order, so finding those that are over takes a pass over the whole queue. This
// bounds how often. An event is checked again just before it is sent.
const lifetimePassGap = 250 * time.Millisecond

var errLifetimeOver = fmt.Errorf("%w: the event's ExpiresAt passed before it was confirmed", transport.ErrUnavailable)

// clock is the buffer's one timer. It runs apart from the sender, which may be waiting on the broker.
type clock struct {
	stop         func() bool // nil until the timer is first set
	due          time.Time   // zero while the timer is not set
	lifetimePass time.Time   // when to look for events past their ExpiresAt; zero if none has one
}

func (b *Buffer) setTimer() {
	oldest, c := b.queue.head, &b.clock
	if oldest == nil || b.finished {
		return
	}
	due := c.lifetimePass
	if b.cfg.MaxAge != Forever {
		due = earlier(due, oldest.added.Add(b.cfg.MaxAge))
	}
	if b.reached && len(b.awaited) > 0 {
		due = earlier(due, oldest.added.Add(b.cfg.Wait))
	}
	if due = earlier(due, c.due); due.Equal(c.due) {
		return
	}
	if c.stop != nil {
		c.stop()
	}
	c.due, c.stop = due, pace.AfterFunc(time.Until(due), b.tick)
}

func (b *Buffer) tick() {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, c := time.Now(), &b.clock
	if c.due = (time.Time{}); b.finished {
		return
	}
	if b.reached && b.overdue(now) {
		b.releaseCallers()
	}
	for e := range b.queue.all() {
		if !b.expire(e, now) {
			break
		}
	}
	if !c.lifetimePass.IsZero() && !now.Before(c.lifetimePass) {
		b.passOverLifetimes(now)
	}
	b.setTimer()
}

func (b *Buffer) passOverLifetimes(now time.Time) {
	var next time.Time
	for e := range b.queue.all() {
		if !b.expire(e, now) {
			next = earlier(next, e.Msg.ExpiresAt)
		}
	}
	if soonest := now.Add(lifetimePassGap); !next.IsZero() && next.Before(soonest) {
		next = soonest
	}
	b.clock.lifetimePass = next
}

// expire gives up on e if it is too old, and reports whether it did.
func (b *Buffer) expire(e *entry, now time.Time) bool {
	switch {
	case b.cfg.MaxAge != Forever && now.Sub(e.added) >= b.cfg.MaxAge:
		b.giveUp(e, Expired, b.withOutage(fmt.Errorf("%w: unconfirmed after the buffer's MaxAge of %v", transport.ErrUnavailable, b.cfg.MaxAge)))
	case e.Msg.Expired():
		b.giveUp(e, Expired, b.withOutage(errLifetimeOver))
	default:
		return false
	}
	return true
}

// earlier returns the earlier of two times, of which zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
