package sagas

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// The causes of events for which no step can run.
var (
	ErrNotStarted     = errors.New("the instance has not started")
	ErrAlreadyStarted = errors.New("the instance has started already")
	ErrFinished       = errors.New("the instance has finished")
)

const (
	maxEarly = 1000 // events of one instance

	// An event waits this long for a replica that can read its instance's state, and comes again at this interval.
	newerWait, newerPause = 10 * time.Minute, 5 * time.Second

	// A start is too old once it is older than both this and Keep.
	oldStart = 24 * time.Hour
)

// Handle applies one event in one transaction. Its error is a handler's.
func (d *Definition) Handle(ctx context.Context, store Store, m *transport.Message) error {
	ctx, e, err := d.read(ctx, m)
	if err != nil {
		return fmt.Errorf("saga %s: %w", d.Name, err)
	}
	if err = d.apply(ctx, store, e, true); errors.Is(err, ErrSpoiled) {
		err = d.apply(ctx, store, e, false)
	}
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("saga %s, instance %q, %s: %w", d.Name, e.instance, e.label(), err); !errors.Is(err, errNewer) {
		return err
	}
	if since := middleware.DeliveryFrom(ctx).PostponedAt; !since.IsZero() && time.Since(since) > newerWait {
		return middleware.Permanent(fmt.Errorf("%w; no newer replica has taken the event in %v, so deploy one and replay", err, newerWait))
	}
	return middleware.Postpone(ctx, err, newerPause)
}

// apply runs one transaction. Without withKept, a start leaves its kept events to the broker.
func (d *Definition) apply(ctx context.Context, store Store, e *incoming, withKept bool) error {
	var refusal error
	err := store.Do(ctx, func(tx Tx) error {
		in, err := tx.Lock(ctx, e.instance, e.step.Kind)
		if in == nil { // a timer has outlived its instance
			return err
		}
		v := &visit{Definition: d, tx: tx, in: in, now: store.Now(), withKept: withKept}
		if refusal, err = v.take(ctx, e); err != nil || !v.changed {
			return err
		}
		return tx.Save(ctx, v.in)
	})
	return cmp.Or(err, refusal)
}

// visit is one transaction on a locked instance.
type visit struct {
	*Definition
	tx                Tx
	in                *Instance
	now               time.Time
	withKept, changed bool
}

// take does what the instance's status calls for. With a refusal, the transaction commits the entry that tells of it.
func (v *visit) take(ctx context.Context, e *incoming) (refusal, err error) {
	if err := v.State.knows(v.in.Version); err != nil { // the newer deploy may also have steps that this one lacks
		return nil, err
	}
	if e.step.Kind == Timer {
		if v.in.Timers[e.step.Name].EventID != e.eventID { // it has fired, or was cancelled or set again on its way
			return nil, nil
		}
		delete(v.in.Timers, e.step.Name)
		return nil, v.run(ctx, e, e.run)
	}
	var before Outcome
	if v.in.Entries > 0 {
		if before, err = v.tx.Outcome(ctx, e.label(), e.eventID); err != nil || before == Applied {
			return nil, err
		}
	}
	switch waiting := v.in.Status == Waiting; {
	case e.wasKept && !e.msg.ExpiresAt.IsZero() && !v.now.Before(e.msg.ExpiresAt) && !waiting:
		return v.refuse(ctx, e, fmt.Errorf("%w while it was kept", middleware.ErrExpired))
	case waiting && e.step.Kind == Start:
		return v.start(ctx, e)
	case waiting && e.wasKept:
		if before == Kept {
			v.in.Early--
		}
		return v.refuse(ctx, e, fmt.Errorf("%w: the event %q was kept for the saga's EarlyWait, and no start came", ErrNotStarted, e.eventID))
	case waiting && before == Kept:
		return nil, nil
	case waiting:
		return v.keep(ctx, e)
	case v.in.Status == Finished:
		return v.late(ctx, e)
	case e.step.Kind == Start:
		return v.refuse(ctx, e, fmt.Errorf("%w, by an event with another ID", ErrAlreadyStarted))
	}
	return nil, v.run(ctx, e, e.run)
}

func (v *visit) start(ctx context.Context, e *incoming) (refusal, err error) {
	if limit := max(v.Keep, oldStart); !e.msg.Time.IsZero() && v.now.Sub(e.msg.Time) > limit {
		return v.refuse(ctx, e, fmt.Errorf("the event is over %v old, so its instance may have finished and been pruned; "+
			"to start it all the same, publish it with a new Time", limit))
	}
	v.in.Status = Running
	if err := v.run(ctx, e, e.run); err != nil || v.in.Early == 0 {
		return nil, err
	}
	v.in.Early = 0
	limited := ctx
	if deadline, ok := ctx.Deadline(); ok { // the start needs time to commit, and perhaps to run again
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, time.Until(deadline)/3)
		defer cancel()
	}
	return nil, v.tx.TakeEarly(ctx, v.EarlyTopic(), v.ownKey(v.in.ID), func(m *transport.Message) (err error) {
		if !v.withKept || limited.Err() != nil {
			return errors.New("the event is left to the broker")
		}
		before := *v.in
		before.Timers = maps.Clone(before.Timers)
		if crash := guard.Call(func() { err = v.takeKept(limited, m) }); crash != nil {
			err = fmt.Errorf("panic: %v", crash.Value)
		}
		if err != nil {
			*v.in = before
		}
		return err
	})
}

// takeKept applies an event that waited for the start. If it fails, the event goes through the broker and fails there, where
// it is retried and dead-lettered apart from the start.
func (v *visit) takeKept(ctx context.Context, m *transport.Message) error {
	if original, err := unwrap(m); err == nil {
		version, _ := strconv.Atoi(m.Headers[packing.VersionHeader])
		if step := v.find(original.Topic, On); step != nil && version > step.Route.Schema().Version {
			return errors.New("the event has a newer schema") // decoding it would have the engine give the start to another member
		}
	}
	ctx, e, err := v.read(ctx, m)
	if err != nil {
		return err
	}
	if e.instance != v.in.ID {
		return errors.New("the event is for another instance") // a deploy has changed its key
	}
	refusal, err := v.take(ctx, e)
	return cmp.Or(err, refusal)
}

func (v *visit) keep(ctx context.Context, e *incoming) (refusal, err error) {
	if v.in.Early >= maxEarly { // with no entry, which would grow without a bound
		return middleware.Permanent(fmt.Errorf("%w, and %d events are kept for it already", ErrNotStarted, maxEarly)), nil
	}
	if err := v.tx.Publish(ctx, v.wrap(e, v.now.Add(v.EarlyWait))); err != nil {
		return nil, fmt.Errorf("keep the event for the instance's start: %w", err)
	}
	v.in.Early++
	return nil, v.record(ctx, e, Kept, "")
}

func (v *visit) late(ctx context.Context, e *incoming) (refusal, err error) {
	step := v.find(e.step.Name, Late)
	if step == nil {
		return v.refuse(ctx, e, fmt.Errorf("%w as %q, and the saga has no Late step for this topic", ErrFinished, v.in.Stage))
	}
	_, run, err := step.Read(ctx, e.msg)
	if err != nil {
		return nil, err
	}
	return nil, v.run(ctx, e, run)
}

func (v *visit) refuse(ctx context.Context, e *incoming, why error) (refusal, err error) {
	return middleware.Permanent(why), v.record(ctx, e, Refused, why.Error())
}

func (v *visit) record(ctx context.Context, e *incoming, outcome Outcome, detail string) error {
	v.in.Entries, v.changed = v.in.Entries+1, true
	return v.tx.Record(ctx, Entry{Number: v.in.Entries, EventID: e.eventID, Step: e.label(), Outcome: outcome, Stage: v.in.Stage, Detail: detail})
}
