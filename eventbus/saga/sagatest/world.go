package sagatest

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/sagas"
)

// world is a run's store, outbox and broker. It is also its own transaction, since a run has one at a time.
type world struct {
	saga   *sagas.Definition
	topics []eventbus.Route
	now    time.Time
	tx     *sql.Tx // nil unless the test has tables

	instances map[string]sagas.Instance
	history   map[entryKey]sagas.Entry
	published []*eventbus.Message
	waiting   []waitingEvent // for the saga itself, by time.

	locked string
	undo   []func()
	depth  int
}

type entryKey struct{ instance, step, event string }

type waitingEvent struct {
	msg *eventbus.Message
	due time.Time
}

func newWorld(d *sagas.Definition) *world {
	return &world{saga: d, topics: d.Topics(), now: time.Now().Round(0), instances: map[string]sagas.Instance{}, history: map[entryKey]sagas.Entry{}}
}

func (w *world) subscribes(topic string) bool {
	return slices.ContainsFunc(w.topics, func(r eventbus.Route) bool { return r.Topic == topic })
}

// next moves the clock to the first event that is due by end, and returns it. With none, it moves the clock to end.
func (w *world) next(end time.Time) *eventbus.Message {
	if len(w.waiting) == 0 || w.waiting[0].due.After(end) {
		w.now = end
		return nil
	}
	first := w.waiting[0]
	w.waiting, w.now = w.waiting[1:], first.due
	return first.msg
}

func (w *world) Now() time.Time { return w.now }

func (w *world) Do(ctx context.Context, f func(sagas.Tx) error) error {
	w.undo = w.undo[:0]
	return w.try(ctx, func() error { return f(w) })
}

// try undoes what f did unless it returns nil. Events need no undoing, since nothing fails here once a step has returned nil.
func (w *world) try(ctx context.Context, f func() error) (err error) {
	savepoint := func(verb string) (err error) {
		if w.tx != nil {
			_, err = w.tx.ExecContext(ctx, verb+" sagatest_"+string(rune('a'+w.depth)))
		}
		return err
	}
	if err := savepoint("SAVEPOINT"); err != nil {
		return err
	}
	undo, done := len(w.undo), false
	w.depth++
	defer func() {
		if w.depth--; !done {
			for _, back := range slices.Backward(w.undo[undo:]) {
				back()
			}
			w.undo = w.undo[:undo]
			if failed := savepoint("ROLLBACK TO SAVEPOINT"); failed != nil {
				err = errors.Join(err, failed)
			}
		}
	}()
	err = f()
	done = err == nil
	return err
}

func put[K comparable, V any](w *world, in map[K]V, key K, value V) {
	old, had := in[key]
	in[key] = value
	w.undo = append(w.undo, func() {
		if in[key] = old; !had {
			delete(in, key)
		}
	})
}

func clone(in sagas.Instance) *sagas.Instance {
	in.State, in.Timers = slices.Clone(in.State), maps.Clone(in.Timers)
	return &in
}

func (w *world) Lock(_ context.Context, id string, step sagas.Kind) (*sagas.Instance, error) {
	in, exists := w.instances[id]
	if w.locked = id; !exists && step == sagas.Timer {
		return nil, nil
	} else if !exists {
		in.Info = sagas.Info{Saga: w.saga.Name, ID: id, Status: sagas.Waiting, Created: w.now}
	}
	return clone(in), nil
}

func (w *world) Save(_ context.Context, in *sagas.Instance) error {
	in.Updated = w.now
	put(w, w.instances, in.ID, *in)
	return nil
}

func (w *world) Outcome(_ context.Context, step, eventID string) (sagas.Outcome, error) {
	return w.history[entryKey{w.locked, step, eventID}].Outcome, nil
}

func (w *world) Record(_ context.Context, e sagas.Entry) error {
	e.Time = w.now
	put(w, w.history, entryKey{w.locked, e.Step, e.EventID}, e)
	return nil
}

func (w *world) Publish(_ context.Context, msgs ...*eventbus.Message) error {
	for _, m := range msgs {
		if m.ID == "" {
			m.ID = event.NewID()
		}
		if !w.saga.IsOwn(m) {
			w.published = append(w.published, m)
		}
		wait := m.DeliverAt.Sub(w.now)
		if m.DeliverAt != m.DeliverAt.Round(0) { // only the real clock, as in PublishAfter, gives a monotonic reading
			wait = time.Until(m.DeliverAt)
		}
		if w.subscribes(m.Topic) {
			w.add(m, w.now.Add(max(wait, 0)))
		}
	}
	return nil
}

func (w *world) add(m *eventbus.Message, due time.Time) {
	i := len(w.waiting)
	for i > 0 && w.waiting[i-1].due.After(due) {
		i--
	}
	w.waiting = slices.Insert(w.waiting, i, waitingEvent{m, due})
}

func (w *world) remove(matches func(*eventbus.Message) bool) (removed []*eventbus.Message) {
	w.waiting = slices.DeleteFunc(w.waiting, func(e waitingEvent) bool {
		if matches(e.msg) {
			removed = append(removed, e.msg)
		}
		return matches(e.msg)
	})
	return removed
}

func (w *world) Cancel(_ context.Context, eventID string) error {
	w.remove(func(m *eventbus.Message) bool { return m.ID == eventID })
	return nil
}

func (w *world) TakeEarly(ctx context.Context, topic, key string, apply func(*eventbus.Message) error) error {
	failed := false
	for _, m := range w.remove(func(m *eventbus.Message) bool { return m.Topic == topic && m.Key == key }) {
		if failed = failed || w.try(ctx, func() error { return apply(m) }) != nil; failed {
			w.add(m, w.now)
		}
	}
	return nil
}

func (w *world) Native() any { return w.tx }
