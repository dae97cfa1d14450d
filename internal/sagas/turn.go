package sagas

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const maxPublished = 1000 // by one step, and in one call of an outbox

// Turn collects what one step does. Nothing of it is written unless the step returns nil.
type Turn struct {
	v         *visit
	stage     string
	finished  bool
	timers    map[string]PendingTimer
	ctx       context.Context // the step's
	published []*transport.Message
	contexts  []context.Context // of each event's Publish call, or nil for the step's own
	err       error             // the first misuse of a method that has no result
	over      bool
}

// run runs a step, and writes all that it did but the instance itself.
func (v *visit) run(ctx context.Context, e *incoming, run Run) error {
	t := &Turn{v: v, stage: v.in.Stage, finished: v.in.Status == Finished, timers: map[string]PendingTimer{}}
	maps.Copy(t.timers, v.in.Timers)
	t.ctx = sqlstore.WithTx(ctx, v.tx.Native())
	err := run(t.ctx, t)
	if t.over = true; err != nil || t.err != nil {
		return cmp.Or(err, t.err)
	}
	if t.finished {
		v.in.Status = Finished
		clear(t.timers)
	}
	var did []string
	if len(t.published) > 0 {
		var topics []string
		for _, m := range t.published {
			topics = append(topics, m.Topic)
		}
		did = append(did, "published "+strings.Join(slices.Compact(topics), ", "))
	}
	for _, name := range slices.Sorted(maps.Keys(v.in.Timers)) {
		if old := v.in.Timers[name]; t.timers[name].EventID != old.EventID {
			if old.Due.After(v.now) { // otherwise the relay is moving it, and it is ignored when it comes
				if err := v.tx.Cancel(ctx, old.EventID); err != nil {
					return err
				}
			}
			did = append(did, "cancelled "+name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.timers)) {
		if timer := t.timers[name]; timer.EventID != v.in.Timers[name].EventID {
			t.published, t.contexts = append(t.published, v.timerEvent(v.in.ID, name, timer)), append(t.contexts, nil)
			did = append(did, "set "+name)
		}
	}
	if err := t.store(); err != nil {
		return err
	}
	v.in.Stage, v.in.Timers = t.stage, t.timers
	return v.record(ctx, e, Applied, fmt.Sprintf("%.1000s", strings.Join(did, "; ")))
}

// store writes the events to the outbox, in as few calls as their contexts allow. Its middleware reads values from those.
func (t *Turn) store() error {
	for first, end := 0, 0; first < len(t.published); first = end {
		for end = first + 1; end < min(len(t.published), first+maxPublished) && t.contexts[end] == t.contexts[first]; {
			end++
		}
		if err := t.v.tx.Publish(cmp.Or(t.contexts[first], t.ctx), t.published[first:end]...); err != nil {
			return err
		}
	}
	return nil
}

// withValues is the step's context with the values of another, which may have ended by the time that they are needed.
type withValues struct {
	context.Context
	values context.Context
}

func (c *withValues) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// WithState decodes the instance's state into a pointer, calls the step, and takes the state back.
func (t *Turn) WithState(state any, step func() error) error {
	in, d := t.v.in, t.v.Definition
	if err := d.State.Read(in.Version, in.State, state); err != nil {
		return err
	}
	if err := step(); err != nil {
		return err
	}
	stored, err := json.Marshal(state)
	if err != nil {
		return middleware.Permanent(fmt.Errorf("the state cannot be stored: %w", err))
	}
	if len(stored) > d.MaxStateBytes {
		return middleware.Permanent(fmt.Errorf("the state has %d bytes; MaxStateBytes is %d; raise it, or keep less in the state", len(stored), d.MaxStateBytes))
	}
	in.State, in.Version = stored, d.State.Version
	return nil
}

// ID returns the instance's.
func (t *Turn) ID() string { return t.v.in.ID }

// Now returns the time at which the instance was locked.
func (t *Turn) Now() time.Time { return t.v.now }

// Native returns the driver's own transaction, or nil.
func (t *Turn) Native() any { return t.v.tx.Native() }

// Stage returns the instance's, as the step has left it so far.
func (t *Turn) Stage() string { return t.stage }

func (t *Turn) fail(err error) { t.err = cmp.Or(t.err, middleware.Permanent(err)) }

// Enter sets the stage, and may finish the instance.
func (t *Turn) Enter(stage string, finish bool) {
	if err := CheckName("the stage", stage); err != nil {
		t.fail(err)
	}
	t.stage, t.finished = stage, t.finished || finish
}

// Set sets a timer, or sets it again.
func (t *Turn) Set(name string, due time.Time) {
	switch t.Cancel(name); {
	case t.finished:
		t.fail(fmt.Errorf("the timer %q cannot be set, since the instance has finished", name))
	case due.IsZero() || !due.Before(never):
		t.fail(fmt.Errorf("the timer %q is set for the year %d", name, due.Year()))
	default:
		t.timers[name] = PendingTimer{Due: due.UTC(), EventID: event.NewID()}
	}
}

// Cancel clears a timer, which need not be set. One that the definition has lost can still be cancelled.
func (t *Turn) Cancel(name string) {
	if t.v.find(name, Timer) == nil && t.v.in.Timers[name].EventID == "" {
		t.fail(fmt.Errorf("the saga has no Timer step named %q; add one with saga.Timer", name))
	}
	delete(t.timers, name)
}

// Publish keeps copies of msgs, all or none, for the end of the step.
func (t *Turn) Publish(ctx context.Context, msgs ...*transport.Message) error {
	if t.over {
		return event.NotSent(errors.Join(transport.ErrPermanent, errors.New("the saga's step has returned; publish through an Instance only during its step")))
	}
	if len(t.published)+len(msgs) > maxPublished {
		return event.NotSent(fmt.Errorf("%w: a step may publish up to %d events", transport.ErrPermanent, maxPublished))
	}
	for _, m := range msgs {
		if err := m.Validate(); err != nil {
			return event.NotSent(err)
		}
		if m.ReplyTo != "" {
			return event.NotSent(fmt.Errorf("%w: a step cannot make a request, and ReplyTo is set", transport.ErrUnsupported))
		}
	}
	var own context.Context
	if ctx != t.ctx {
		own = &withValues{t.ctx, context.WithoutCancel(ctx)}
	}
	for _, m := range msgs {
		t.published, t.contexts = append(t.published, m.Clone()), append(t.contexts, own)
	}
	return nil
}

// End finishes a locked instance with no step.
func End(ctx context.Context, tx Tx, in *Instance, why string) error {
	if in.Status == Finished {
		return fmt.Errorf("%w already, as %q", ErrFinished, in.Stage)
	}
	for _, timer := range in.Timers {
		if err := tx.Cancel(ctx, timer.EventID); err != nil {
			return err
		}
	}
	in.Status, in.Stage, in.Timers, in.Entries = Finished, string(Ended), nil, in.Entries+1
	if err := tx.Record(ctx, Entry{Number: in.Entries, EventID: event.NewID(), Step: "operator", Outcome: Ended, Stage: in.Stage, Detail: why}); err != nil {
		return err
	}
	return tx.Save(ctx, in)
}
