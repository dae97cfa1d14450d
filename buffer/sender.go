package buffer

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

// A batch ends at the event that reaches either bound.
const (
	maxBatchEvents = 1024
	maxBatchBytes  = 4 << 20
)

const maxGather = 500 * time.Microsecond

var errPanicked = errors.New("the publisher panicked")

type batch struct {
	entries    []*entry
	msgs       []*transport.Message
	expected   int  // events that are likely to be published as soon as it is answered
	partial    bool // more events were ready than it could take
	reconnects int  // Buffer.reconnects when it was taken
}

// stall holds back the events of one key, whose first keeps failing while the broker takes others.
type stall struct {
	first  *entry
	until  time.Time
	pauses *backoff.ExponentialBackOff
}

// send is the one sender. It takes whatever is waiting as a batch, until ctx ends.
func (b *Buffer) send(ctx context.Context) {
	defer func() {
		if ctx.Err() == nil { // the publisher ended the goroutine
			go b.send(ctx)
		} else {
			close(b.senderDone)
		}
	}()
	for ctx.Err() == nil {
		next, resume := b.take()
		if len(next.entries) > 0 {
			b.attempt(ctx, next)
			b.gather(next.expected)
			continue
		}
		var resumed <-chan time.Time
		if !resume.IsZero() {
			resumed = time.After(time.Until(resume))
		}
		select {
		case <-b.wake:
		case <-resumed:
		case <-ctx.Done():
		}
	}
}

// gather lets the callers that were just answered publish again before the next batch is taken, or the first of
// them would have a round trip to itself. It never sleeps, and ends as soon as no more come.
func (b *Buffer) gather(expected int) {
	began := time.Now()
	for most, idle := 0, 0; expected > 1 && most < expected && idle < 3 && time.Since(began) < maxGather; idle++ {
		runtime.Gosched()
		b.mu.Lock()
		if b.queue.len > most {
			most, idle = b.queue.len, -1
		}
		b.mu.Unlock()
	}
}

// take returns the events to send now or, if none may go, the time when some may.
func (b *Buffer) take() (next batch, resume time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if now.Before(b.pausedUntil) {
		return next, b.pausedUntil
	}
	limit, bytes := min(b.queue.len, maxBatchEvents), 0
	if b.singly > 0 {
		limit = 1
	}
	next = batch{entries: make([]*entry, 0, limit), msgs: make([]*transport.Message, 0, limit), reconnects: b.reconnects}
	for e := range b.queue.all() {
		if b.expire(e, now) {
			continue
		}
		if s := b.stalls[e.key]; s != nil && now.Before(s.until) {
			resume = earlier(resume, s.until)
			continue
		}
		if next.partial = len(next.entries) == limit || bytes >= maxBatchBytes; next.partial {
			break
		}
		if e.sending = true; e.call != nil && e.index == 0 {
			next.expected++
		}
		bytes += e.size
		next.entries, next.msgs = append(next.entries, e), append(next.msgs, e.msg)
	}
	if b.roomMade != nil {
		next.expected = len(next.entries)
	}
	b.singly = max(b.singly-len(next.entries), 0)
	return next, resume
}

func (b *Buffer) attempt(ctx context.Context, next batch) {
	ctx, cancel := progress.WithTimeout(ctx, b.cfg.SendTimeout)
	b.inFlight.Store(&flight{first: next.entries[0].seq, meter: progress.Of(ctx)})
	var err error
	guard.Watch(func() { err = b.next.Publish(ctx, next.msgs...) }, func(crash *guard.Crash) {
		b.inFlight.Store(nil)
		if cancel(); crash != nil {
			err = fmt.Errorf("%w: %v", errPanicked, crash.Value)
			b.reports.warn("holdfast: the publisher panicked", "panic", fmt.Sprint(crash.Value), "stack", string(crash.Stack))
		}
		b.settle(next, err)
	})
}

// settle gives each event of a batch its outcome, and learns from them whether the broker is away.
func (b *Buffer) settle(sent batch, result error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	outcomes, perEvent := errors.AsType[*transport.BatchError](result)
	perEvent = perEvent && len(outcomes.Errs) == len(sent.entries)
	panicked := errors.Is(result, errPanicked)
	overall, _ := reasonFor(result)
	// These are one event's fault, but the publisher did not say whose.
	unexplained := !perEvent && len(sent.entries) > 1 && (panicked || overall == Refused)

	var failed []*entry
	var cause error
	answered := false
	errs := transport.Outcomes(result, len(sent.entries))
	for i, err := range errs {
		e := sent.entries[i]
		e.sending = false
		reason, final := reasonFor(err)
		if reason == Closed && (e.stored || e.storing) {
			final = false // the next buffer that is given the store sends it
		}
		if reason == Refused && b.awaitsRight(sent.entries[i:], errs[i:]) {
			final = false
		}
		answered = answered || err == nil || reason == OverQuota
		switch {
		case e.removed:
		case err == nil:
			b.confirm(e)
		case unexplained:
			e.suspect, e.mayBeThere = true, e.mayBeThere || panicked
		case final:
			e.suspect = e.suspect && reason != Refused // the batch got no further than this one
			b.fail(e, reason, err)
		default:
			e.mayBeThere = e.mayBeThere || transport.MayHaveArrived(err)
			failed = append(failed, e)
		}
		if err != nil && !final && cause == nil {
			cause = event.Unavailable(err)
		}
	}

	switch {
	case unexplained:
		b.singly = len(sent.entries)
	case answered:
		b.comeUp()
		// A failure that nothing later got past is a connection that broke, and must not be overtaken.
		b.stallKeys(slices.DeleteFunc(failed, func(e *entry) bool { return !b.overtaken(e) }), time.Now())
	case cause == nil:
	case !b.reached:
		b.failFirstContact(cause)
	case sent.reconnects != b.reconnects:
		// It failed on a connection that has been replaced already.
	case panicked || b.othersGotThrough(failed):
		b.stallKeys(failed, time.Now())
	default:
		b.goDown(cause)
		b.pausedUntil = time.Now().Add(b.pauses.NextBackOff())
		if perEvent && sent.partial {
			b.stallKeys(failed, b.pausedUntil) // one failing key may have filled the batch
		} else {
			clear(b.stalls) // start again from the oldest event
		}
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
		s := b.stalls[e.key]
		return s == nil || !b.overtaken(s.first)
	})
}

func (b *Buffer) overtaken(e *entry) bool { return e.seq < b.newestConfirmed }

// stallKeys puts off the keys of failed events. A first failure is tried again at once.
func (b *Buffer) stallKeys(failed []*entry, from time.Time) {
	for _, e := range failed {
		switch s := b.stalls[e.key]; {
		case s == nil:
			b.stalls[e.key] = &stall{first: e, pauses: pace.Backoff()}
		case s.first == e:
			s.until = from.Add(s.pauses.NextBackOff())
		}
	}
}
