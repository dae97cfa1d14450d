package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

const (
	watchEvery = 100 * time.Millisecond
	// quietWait is how long the broker may take before the user hears of it.
	quietWait = time.Second
)

// publisher takes one input to a connected bus, and accounts for each of its lines.
type publisher struct {
	bus      *eventbus.Bus
	console  *console
	template eventbus.Message
	failures *failures
	delivery

	mayKeep bool        // an event may stay in the spool
	reading atomic.Bool // it is waiting for input
	ended   atomic.Bool // the input has ended
}

var errKept = errors.New("the broker is away")

// run returns nil only if it read all of input and the broker confirmed every event, or the spool has
// it and may keep it. It closes the bus.
func (p *publisher) run(signalled context.Context, input source) error {
	ctx, stop := context.WithCancelCause(signalled)
	var watching sync.WaitGroup
	watching.Go(func() { stop(p.watch(ctx)) })

	stopped := p.send(ctx, input)
	p.ended.Store(true)
	if _ = p.bus.Flush(ctx); stopped == nil && p.bus.Stats().Held > 0 {
		stopped = &stopError{cause: context.Cause(ctx)}
	}
	stop(nil)
	watching.Wait()

	disconnect(p.bus)                     // a last, brief try; what is left is dropped or stays in the spool
	_ = p.bus.Flush(context.Background()) // after Close this waits only for the drops' reports
	return p.conclude(stopped)
}

// stopError is why publishing ended early.
type stopError struct {
	cause error
	rest  string // names the input that was not taken; empty if it all was
}

func (e *stopError) Error() string {
	if e.rest == "" {
		return e.cause.Error()
	}
	return fmt.Sprintf("%v; nothing %s was sent", e.cause, e.rest)
}

// send hands each line to the bus, and returns nil at the end of the input.
func (p *publisher) send(ctx context.Context, input source) *stopError {
	lines := input(ctx)
	for last := (line{}); ; {
		p.reading.Store(true)
		batch, more := gather(ctx, lines)
		p.reading.Store(false)
		if stopped := p.publish(ctx, batch); stopped != nil || !more {
			return stopped
		}
		if len(batch) > 0 {
			last = batch[len(batch)-1]
		}
		if ctx.Err() != nil {
			return &stopError{context.Cause(ctx), last.afterHere()}
		}
	}
}

func (p *publisher) publish(ctx context.Context, batch []line) *stopError {
	if ctx.Err() != nil { // lines that were read before a signal still get a moment
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(context.WithoutCancel(ctx), watchEvery, context.Cause(ctx))
		defer cancel()
	}
	var msgs []*eventbus.Message
	for _, l := range batch {
		if l.err == nil {
			m := p.template
			m.ID, m.Body = p.eventID(l), l.body
			msgs = append(msgs, &m)
		}
	}
	outcomes := transport.Outcomes(p.bus.Publish(ctx, msgs...), len(msgs))
	var stopped *stopError
	for _, l := range batch {
		err := l.err
		if err == nil {
			err, outcomes = outcomes[0], outcomes[1:]
		}
		switch {
		case err == nil:
		case errors.Is(err, errLineTooLong), errors.Is(err, transport.ErrPermanent), errors.Is(err, transport.ErrQuota):
			p.fail(l, err.Error())
		case l.err == nil && transport.MayHaveArrived(err): // it went out while the spool was still writing it
			p.fail(l, mayHaveArrived)
			stopped = &stopError{cmp.Or(context.Cause(ctx), err), l.afterHere()}
		default: // the input or the spool has failed, or it is time to stop
			return &stopError{cmp.Or(context.Cause(ctx), err), l.fromHere()}
		}
	}
	return stopped
}

// watch keeps the user informed until ctx ends, or returns an error once events have waited for
// timeout with no answer from the broker. Waiting for input does not count.
func (p *publisher) watch(ctx context.Context) error {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	var answered, accepted int64
	var saidWaiting, saidUnrouted, saidKeeping bool
	for since := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		p.failures.flush()
		s := p.bus.Stats()
		if s.Unrouted > 0 && !saidUnrouted {
			saidUnrouted = true
			p.console.say("no group is subscribed to %s, so the broker is discarding its events", p.topic())
		}
		away := s.Status.Err != nil
		if p.mayKeep && away && !saidKeeping {
			saidKeeping = true
			p.console.say("keeping events in %s (%s)", p.spool, whyWaiting(s))
		}
		switch waited, timeout := time.Since(since), p.timeout; {
		case p.mayKeep && away && p.ended.Load():
			return errKept
		case p.mayKeep && (p.reading.Load() || s.Accepted != accepted):
			accepted, since = s.Accepted, time.Now()
		case s.Held == 0 || s.Confirmed+s.Dropped != answered:
			if saidWaiting {
				p.console.say("the broker is back")
			}
			answered, since, saidWaiting = s.Confirmed+s.Dropped, time.Now(), false
		case timeout > 0 && waited >= timeout:
			return fmt.Errorf("gave up after the --timeout of %v (%s)", timeout, whyWaiting(s))
		case waited >= quietWait && !saidWaiting:
			saidWaiting = true
			p.console.say("waiting for the broker, with %s held (%s)", events(s.Held), whyWaiting(s))
		}
	}
}

// topic names what is being published. A spool may hold other topics.
func (p *publisher) topic() string {
	if p.spool != "" {
		return "some events' topic"
	}
	return p.template.Topic
}

func whyWaiting(s eventbus.Stats) string {
	if s.Status.Err != nil {
		return s.Status.Err.Error()
	}
	return "connected, but no confirm has come"
}

func (p *publisher) conclude(stopped *stopError) error {
	failed, s := p.failures.flush(), p.bus.Stats()
	if s.Unrouted > 0 {
		p.console.say("no group was subscribed to %s: the broker discarded %s", p.topic(), events(s.Unrouted))
	}
	tally := fmt.Sprintf("%s confirmed, %d not confirmed", events(s.Confirmed), failed)
	if s.Held > 0 {
		kept := fmt.Sprintf("%s kept in %s", events(s.Held), p.spool)
		if tally += ", " + kept; p.mayKeep {
			p.console.say(`%s, for the next publish or "holdfast spool drain"`, kept)
		}
	}
	switch {
	case stopped != nil && (stopped.rest != "" || failed > 0 || s.Held > 0 && !p.mayKeep): // else the last try got everything through
		return fmt.Errorf("%w; %s", stopped, tally)
	case failed > 0:
		return errors.New(tally)
	}
	return nil
}
