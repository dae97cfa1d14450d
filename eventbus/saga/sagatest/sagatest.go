// Package sagatest runs a saga in a unit test: in memory, with a clock that the test moves, and by the same
// rules as in production. [New] starts one run, and [EveryOrder] tries all the ways in which a set of events
// can arrive.
package sagatest

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
)

// T is the part of [testing.TB] that this package uses.
type T interface {
	Helper()
	Cleanup(func())
	Context() context.Context
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Config sets up a [Run]. The zero value is the default.
type Config struct {
	// DB, if set, gives steps a transaction for the application's own tables. A run has one transaction, [Run.Tx], which is
	// rolled back at its end. So each run finds the tables as the test set them up.
	DB *sql.DB

	// Duplicates is how many of the events come twice, at most, in one run of [EveryOrder]. Unset is all of them.
	Duplicates *int
}

// Input is an event, or the passing of time.
type Input struct {
	msg  *eventbus.Message
	wait time.Duration
	err  error
}

// Event returns an event with an ID of its own. To send a duplicate, send the same Input again.
func Event[E any](topic eventbus.Topic[E], v E) Input {
	m, err := topic.Message(v)
	if err == nil {
		m.ID = event.NewID()
	}
	return Input{msg: m, err: err}
}

// Advance returns an input that moves the clock forward by d, and fires the timers that become due.
func Advance(d time.Duration) Input {
	if d < 0 {
		return Input{err: fmt.Errorf("time cannot pass by %v; Advance takes no negative duration", d)}
	}
	return Input{wait: d}
}

func (in Input) String() string {
	if in.msg == nil {
		return fmt.Sprint("wait ", in.wait)
	}
	return in.msg.Topic
}

// Failure is an event that would be in dead letters: it was refused, or its step has failed each time so far.
type Failure struct {
	Message *eventbus.Message
	Err     error

	attempts int
	final    bool
}

// Run is a saga with all its instances. It is for the test's own goroutine.
type Run[S any] struct {
	t        T
	saga     saga.Saga[S]
	world    *world
	failures []*Failure
	unseen   bool // there are failures that the test has not asked for
}

// New starts a run. The test fails at its end if an event has failed and it has not called [Run.Failures] since.
func New[S any](t T, s saga.Saga[S], cfg Config) *Run[S] {
	t.Helper()
	r, err := open(t, s, cfg)
	if err != nil {
		t.Fatalf("sagatest: %v", err)
	}
	t.Cleanup(func() {
		if err := r.close(); err != nil {
			t.Errorf("sagatest: %v", err)
		}
	})
	return r
}

func open[S any](t T, s saga.Saga[S], cfg Config) (r *Run[S], err error) {
	r = &Run[S]{t: t, saga: s, world: newWorld(new(inside.Of(s)))}
	if err = r.world.saga.Validate(); err == nil && cfg.DB != nil {
		r.world.tx, err = cfg.DB.Begin()
	}
	return r, err
}

func (r *Run[S]) close() (err error) {
	if r.world.tx != nil {
		err = r.world.tx.Rollback()
	}
	if r.unseen && len(r.failures) > 0 {
		err = errors.Join(err, fmt.Errorf("an event would be dead-lettered; call Failures if that is expected: %w", r.failures[0].Err))
	}
	return err
}

// maxEvents ends an input that would never end, as with a timer that sets itself again for now.
const maxEvents = 1_000_000

// Send gives the saga each input in turn, and what it then publishes to itself. An event whose step failed is tried again
// after each later input.
func (r *Run[S]) Send(inputs ...Input) {
	r.t.Helper()
	if err := r.send(inputs); err != nil {
		r.t.Fatalf("sagatest: %v", err)
	}
}

// Advance moves the clock forward by d. It is short for sending the input that the function [Advance] returns.
func (r *Run[S]) Advance(d time.Duration) {
	r.t.Helper()
	r.Send(Advance(d))
}

func (r *Run[S]) send(inputs []Input) error {
	for _, in := range inputs {
		if in.err != nil {
			return in.err
		}
		failed, end := slices.Clone(r.failures), r.world.now.Add(in.wait)
		if in.msg != nil {
			if !r.world.subscribes(in.msg.Topic) {
				return fmt.Errorf("the saga has no Start or On step for %s", in.msg.Topic)
			}
			r.attempt(&Failure{Message: in.msg.Clone()})
		}
		if err := r.passTo(end); err != nil {
			return err
		}
		if err := r.retry(failed); err != nil {
			return err
		}
	}
	return nil
}

// retry goes on for as long as it helps, since one event may wait for another.
func (r *Run[S]) retry(failed []*Failure) error {
	for before := -1; len(failed) != before; {
		before = len(failed)
		failed = slices.DeleteFunc(failed, func(f *Failure) bool { return f.final || r.attempt(f) })
		if err := r.passTo(r.world.now); err != nil {
			return err
		}
	}
	return nil
}

func (r *Run[S]) passTo(end time.Time) error {
	for range maxEvents {
		m := r.world.next(end)
		if m == nil {
			return nil
		}
		r.attempt(&Failure{Message: m})
	}
	return fmt.Errorf("the saga has sent itself %d events, and is still sending; look for steps that trigger each other in a loop", maxEvents)
}

// attempt reports whether the event was handled.
func (r *Run[S]) attempt(f *Failure) bool {
	f.attempts++
	ctx := middleware.WithDelivery(r.t.Context(), middleware.Delivery{Message: f.Message, Group: r.world.saga.Group(), Attempt: f.attempts})
	f.Err = middleware.Recover()(func(ctx context.Context, m *eventbus.Message) error { return r.world.saga.Handle(ctx, r.world, m) })(ctx, f.Message)
	switch f.final = f.Err != nil && verdict.Of(f.Err, 1).Kind == verdict.Refused; {
	case f.Err == nil:
		r.failures = slices.DeleteFunc(r.failures, func(other *Failure) bool { return other == f })
	case f.attempts == 1:
		r.failures, r.unseen = append(r.failures, f), true
	}
	return f.Err == nil
}

// Failures returns the events that would be in dead letters, oldest first.
func (r *Run[S]) Failures() (all []Failure) {
	r.unseen = false
	for _, f := range r.failures {
		all = append(all, *f)
	}
	return all
}

// Now returns the run's time, which begins as the real time.
func (r *Run[S]) Now() time.Time { return r.world.now }

// Tx returns the transaction in which steps have written to [Config.DB], or nil.
func (r *Run[S]) Tx() *sql.Tx { return r.world.tx }

// Instance returns an instance as a store would have it. Its Status is empty if it has had no event.
func (r *Run[S]) Instance(id string) saga.Info {
	in := clone(r.world.instances[id])
	info := saga.Info{
		Saga: in.Saga, ID: in.ID, Status: saga.Status(in.Status), Stage: in.Stage,
		Created: in.Created, Updated: in.Updated, State: in.State, Version: in.Version,
	}
	if in.Timers != nil {
		info.Timers = make(map[string]saga.PendingTimer, len(in.Timers))
	}
	for name, timer := range in.Timers {
		info.Timers[name] = saga.PendingTimer(timer)
	}
	return info
}

// State returns an instance's state, which is the zero S until it has started.
func (r *Run[S]) State(id string) S {
	r.t.Helper()
	info := r.Instance(id)
	info.Saga = r.saga.Name()
	state, err := r.saga.State(info)
	if err != nil {
		r.t.Fatalf("sagatest: %v", err)
	}
	return state
}

// History returns an instance's entries, oldest first.
func (r *Run[S]) History(id string) (history []saga.Entry) {
	for key, e := range r.world.history {
		if key.instance == id {
			history = append(history, saga.Entry{
				Number: e.Number, Time: e.Time, EventID: e.EventID, Step: e.Step, Outcome: saga.Outcome(e.Outcome), Stage: e.Stage, Detail: e.Detail,
			})
		}
	}
	slices.SortFunc(history, func(a, b saga.Entry) int { return cmp.Compare(a.Number, b.Number) })
	return history
}

// Published returns what committed steps have published to a topic, in order. Delayed events are among them at once.
func Published[S, E any](r *Run[S], topic eventbus.Topic[E]) (values []E) {
	r.t.Helper()
	decode := topic.Route(func(_ context.Context, v E) error { values = append(values, v); return nil }).Handler
	for _, m := range r.world.published {
		if m.Topic != topic.Name() {
			continue
		}
		if err := decode(r.t.Context(), m); err != nil {
			r.t.Fatalf("sagatest: %v", err)
		}
	}
	return values
}
