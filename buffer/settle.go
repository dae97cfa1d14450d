package buffer

import (
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// stall holds back the events of one key, whose first keeps failing while the broker takes others.
type stall struct {
	first  *entry
	until  time.Time
	pauses *backoff.ExponentialBackOff
}

// settle gives each event of a batch its outcome, and learns from them whether the broker is away.
func (b *Buffer) settle(sent *flight, result error) {
	n := len(sent.Messages())
	outcomes, perEvent := errors.AsType[*transport.BatchError](result)
	perEvent = perEvent && len(outcomes.Errs) == n
	panicked := errors.Is(result, errPanicked)
	overall, _ := reasonFor(result)
	// These are one event's fault, but the publisher did not say whose.
	unexplained := !perEvent && n > 1 && (panicked || overall == Refused)

	var failed []*entry
	var cause error
	var errs []error
	if result != nil {
		errs = transport.Outcomes(result, n)
	}
	answered := false
	for i := range n {
		if sent.Landed(i) || errs == nil || errs[i] == nil {
			answered = true
			b.land(sent, i)
			continue
		}
		e, err := sent.Event(i), errs[i]
		sent.Land(i, err)
		if errors.Is(err, window.ErrAgain) {
			e.mayBeThere, e.refusal = e.mayBeThere || transport.MayHaveArrived(err), nil
			continue
		}
		reason, final := reasonFor(err)
		if reason == Closed && (e.stored || e.storing) {
			final = false // the next buffer that is given the store sends it
		}
		if reason == Refused && b.awaitsRight(sent, i, errs) {
			final = false
		}
		answered = answered || reason == OverQuota
		switch {
		case e.Ended:
		case unexplained:
			e.suspect, e.mayBeThere = true, e.mayBeThere || panicked
		case final:
			e.suspect = e.suspect && reason != Refused // the batch got no further than this one
			b.fail(e, reason, err)
		default:
			e.mayBeThere, e.refusal = e.mayBeThere || transport.MayHaveArrived(err), window.IfOvertaken(err)
			failed = append(failed, e)
		}
		if !final && cause == nil {
			cause = event.Unavailable(err)
		}
	}

	switch {
	case unexplained:
		b.singly = n
	case answered:
		b.comeUp()
		// A failure that nothing later got past is a connection that broke, and must not be overtaken.
		b.stallKeys(slices.DeleteFunc(failed, func(e *entry) bool { return !b.overtaken(e) }), time.Now())
	case cause == nil:
	case !b.reached:
		b.failFirstContact(cause)
	case sent.changes != b.changes:
		// It failed on a connection that has been replaced already, or another batch has told of the outage.
	case panicked || b.othersGotThrough(failed) || b.newestConfirmed > max(sent.newestConfirmed, sent.Event(n-1).Seq):
		b.stallKeys(failed, time.Now())
	default:
		b.changes++
		b.goDown(cause)
		b.pausedUntil = time.Now().Add(b.pauses.NextBackOff())
		if perEvent && sent.Full {
			b.stallKeys(failed, b.pausedUntil) // one failing key may have filled the batch
		} else {
			b.clearStalls() // start again from the oldest event
		}
	}
}

// land records that the broker has an event of a batch.
func (b *Buffer) land(sent *flight, i int) {
	if sent.Landed(i) {
		return
	}
	if sent.Land(i, nil); !sent.Event(i).Ended {
		b.confirm(sent.Event(i))
	}
}

// reasonFor reports whether err ends an event, and under what name.
func reasonFor(err error) (reason Reason, final bool) {
	switch {
	case err == nil, errors.Is(err, transport.ErrUnavailable):
		return "", false
	case errors.Is(err, transport.ErrQuota):
		return OverQuota, true
	case errors.Is(err, transport.ErrPermanent), errors.Is(err, transport.ErrUnsupported):
		return Refused, true
	case errors.Is(err, transport.ErrClosed):
		return Closed, true
	}
	return "", false
}

// failFirstContact gives every caller the error of a broker that has never been reached.
func (b *Buffer) failFirstContact(cause error) {
	unsent := event.NotSent(cause)
	for e := range b.queue.all() {
		b.refuseRest(e.call, unsent)
		if e.mayBeThere {
			b.fail(e, "", cause)
		} else {
			b.fail(e, "", unsent)
		}
	}
}

// othersGotThrough reports whether the keys of these events have all failed before, while the broker
// took later events. Then the fault lies with the keys, however often they fail again.
func (b *Buffer) othersGotThrough(failed []*entry) bool {
	return len(failed) > 0 && !slices.ContainsFunc(failed, func(e *entry) bool {
		s := b.stalls[e.Key]
		return s == nil || !b.overtaken(s.first)
	})
}

func (b *Buffer) overtaken(e *entry) bool { return e.Seq < b.newestConfirmed }

// stallKeys puts off the keys of failed events. A first failure is tried again at once.
func (b *Buffer) stallKeys(failed []*entry, from time.Time) {
	for _, e := range failed {
		switch s := b.stalls[e.Key]; {
		case s == nil:
			b.stalls[e.Key] = &stall{first: e, pauses: pace.Backoff()}
		case e.Seq <= s.first.Seq: // the calls of a window end in any order
			s.first, s.until = e, from.Add(s.pauses.NextBackOff())
		}
	}
}

func (b *Buffer) clearStalls() {
	clear(b.stalls)
	b.window.Review()
}
