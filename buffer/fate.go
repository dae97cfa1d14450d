package buffer

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// An event's fate is decided in this file alone, under the buffer's lock, which keeps Stats whole.

// hold accepts e: its caller gets nil, and from now on a failure is a drop.
func (b *Buffer) hold(e *entry) {
	b.stats.Accepted++
	b.stats.Held++
	b.answer(e, nil)
}

func (b *Buffer) confirm(e *entry) {
	if e.call != nil {
		e.step().Confirm()
		b.hold(e)
	}
	b.stats.Held--
	b.stats.Confirmed++
	b.senders.freed++
	b.newestConfirmed = max(b.newestConfirmed, e.Seq)
	b.remove(e, false)
}

// fail ends e with err, which goes to its caller if that still waits, and is a drop otherwise.
func (b *Buffer) fail(e *entry, reason Reason, err error) {
	if e.mayHaveArrived() && !transport.MayHaveArrived(err) {
		err = event.AfterUnknown(err)
	}
	if e.call != nil {
		b.answer(e, err)
		b.remove(e, false)
		return
	}
	drop := Drop{Message: e.Msg, Reason: reason, Err: err, MayHaveArrived: transport.MayHaveArrived(err)}
	if e.Flying {
		drop.Message = e.Msg.Clone() // the publisher is still reading the original
	}
	b.stats.Held--
	b.stats.Dropped++
	for f := range b.flushes {
		f.noteDrop(e, err)
	}
	b.reports.add(drop)
	b.remove(e, true)
}

// giveUp fails e for a cause of the buffer's own, adding whether it may have arrived.
func (b *Buffer) giveUp(e *entry, reason Reason, cause error) {
	if e.mayHaveArrived() {
		b.fail(e, reason, event.MayArrive(cause))
	} else {
		b.fail(e, reason, event.NotSent(cause))
	}
}

// withOutage adds the reason for the outage to err, as text only: that error is about another attempt.
func (b *Buffer) withOutage(err error) error {
	if b.outage == nil {
		return err
	}
	return fmt.Errorf("%w [last error: %s]", err, b.outage.Error())
}

func (b *Buffer) answer(e *entry, err error) {
	c := e.call
	if err != nil {
		c.fail(e, err)
	} else if c.confirms != nil {
		pace.Signal(c.confirms)
	}
	if c.relayed != nil && e.Seq != 0 {
		b.guests.Events--
		b.guests.Bytes -= e.Size
	}
	e.call = nil
	if c.open--; c.open > 0 {
		return
	}
	if delete(b.awaited, c); c.done != nil {
		close(c.done)
	}
}

func (c *call) fail(e *entry, err error) {
	if c.errs == nil {
		c.errs = make([]error, len(c.entries))
	}
	c.errs[e.index] = err
	if e.step().Went(nil); errors.Is(err, window.ErrAgain) {
		e.step().Return()
	}
}

func (b *Buffer) remove(e *entry, dropped bool) {
	b.leave(e, dropped)
	e.Ended = true
	if s := b.stalls[e.Key]; s != nil && s.first == e {
		delete(b.stalls, e.Key)
		b.window.Review()
		b.wake()
	}
	e.Msg = nil // the entries of one call share an allocation, which must not keep this body alive
	b.announceRoom()
	b.finishFlushes()
}
