// Package saga runs a process that spans several events, such as a checkout that reserves stock, takes
// payment and ships, and undoes its steps if payment does not come in time. Define one with [New], and run it
// with [Saga.Subscribe] and a [Store].
//
// A saga has one instance for each key, with typed state in SQL. A step changes that state, publishes, sets
// timers and writes the application's own tables, all in one transaction and once for each event. Steps of
// one instance never overlap, on any number of replicas. Package sagatest runs a saga with no database and no
// broker.
package saga

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/sagas"
)

// The causes of the dead letters that report events for which no step can run.
var (
	ErrNotStarted     = sagas.ErrNotStarted     // no start came within [Config.EarlyWait]
	ErrAlreadyStarted = sagas.ErrAlreadyStarted // a second start, with another ID, came for a running instance
	ErrFinished       = sagas.ErrFinished       // the instance has finished, and the topic has no [Late] step
)

// Saga is the definition of a process whose instances have the state S, which is stored as JSON. It is an immutable value,
// usually a package variable.
type Saga[S any] struct{ definition }

type definition = inside.Part[sagas.Definition]

// New returns a saga. Its name is up to 64 of A-Z, a-z, 0-9, _ and -, and is unique among the services of a broker's
// namespace. A mistake in the definition is the error of [Saga.Subscribe].
func New[S any](name string, steps ...Step[S]) Saga[S] {
	d := sagas.Definition{Name: name, State: sagas.State{Type: reflect.TypeFor[S](), Version: 1}}
	for _, s := range steps {
		d.Steps = append(d.Steps, s.step)
	}
	return Saga[S]{inside.Keep(d)}.WithConfig(Config{})
}

// Config has a saga's limits. The zero value is the default.
type Config struct {
	// EarlyWait is how long an event that comes before its instance's start is kept for it. It then goes to dead letters.
	// Unset is an hour.
	EarlyWait time.Duration

	// Keep is how long a finished instance and its history stay. Unset is 30 days.
	Keep time.Duration

	// MaxStateBytes bounds an instance's state as JSON, up to 8 MiB. Unset is 256 KiB.
	MaxStateBytes int
}

// WithConfig returns the saga with other limits.
func (s Saga[S]) WithConfig(cfg Config) Saga[S] {
	d := inside.Of(s)
	d.EarlyWait, d.Keep, d.MaxStateBytes = cmp.Or(cfg.EarlyWait, time.Hour), cmp.Or(cfg.Keep, 30*24*time.Hour), cmp.Or(cfg.MaxStateBytes, 256<<10)
	return Saga[S]{inside.Keep(d)}
}

// Upgrader turns the state of one version into that of the next. [Upgrade] makes one.
type Upgrader struct{ upgrade sagas.Upgrade }

// Upgrade returns the step from version from of a saga's state to the next version, for [Saga.WithStateVersion].
func Upgrade[Old, New any](from int, f func(Old) (New, error)) Upgrader {
	u := sagas.Upgrade{From: from, Old: reflect.TypeFor[Old](), New: reflect.TypeFor[New]()}
	if f != nil {
		u.Apply = func(stored []byte) ([]byte, error) {
			var old Old
			if err := sagas.Decode(stored, &old); err != nil {
				return nil, err
			}
			upgraded, err := f(old)
			if err != nil {
				return nil, err
			}
			return json.Marshal(&upgraded)
		}
	}
	return Upgrader{u}
}

// WithStateVersion returns the saga with S as that version of its state. A saga that declares none has version 1.
//
// An instance's older state is upgraded, one version at a time, when its next step runs. An event for an instance whose
// state is newer waits up to 10 minutes for a replica that can read it, as in a rolling deploy.
func (s Saga[S]) WithStateVersion(version int, upgrades ...Upgrader) Saga[S] {
	d := inside.Of(s)
	d.State.Version, d.State.Upgrades = version, nil
	for _, u := range upgrades {
		d.State.Upgrades = append(d.State.Upgrades, u.upgrade)
	}
	return Saga[S]{inside.Keep(d)}
}

// Name returns the name that the saga was made with.
func (s Saga[S]) Name() string { return inside.Of(s).Name }

// State returns the state of an instance that a [Store] has found, upgraded if need be.
func (s Saga[S]) State(instance Info) (state S, err error) {
	d := inside.Of(s)
	if instance.Saga != d.Name {
		return state, fmt.Errorf("saga %s: the instance is of the saga %q", d.Name, instance.Saga)
	}
	if err := d.State.Read(instance.Version, instance.State, &state); err != nil {
		return state, fmt.Errorf("saga %s, instance %q: %w", d.Name, instance.ID, err)
	}
	return state, nil
}

// Subscribe runs the saga's steps until the consumer or the bus stops, and prunes its finished instances meanwhile. Call
// it on every replica. The store's outbox needs a relay, which sends what steps publish and fires their timers.
//
// sub is as for [eventbus.Bus.SubscribeRoutes]. Its Group is "saga." and the saga's name when unset.
func (s Saga[S]) Subscribe(ctx context.Context, bus *eventbus.Bus, store *Store, sub eventbus.Subscription) (*eventbus.Consumer, error) {
	d := new(inside.Of(s))
	if err := d.Validate(); err != nil {
		return nil, err
	}
	var err error
	switch {
	case bus == nil || store == nil:
		err = errors.New("it needs a bus and a store, and one is nil")
	case sub.Ephemeral:
		err = errors.New("its subscription cannot be Ephemeral, since that would miss events and timers")
	default:
		err = store.Check(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("saga %s: %w", d.Name, err)
	}
	sub.Group, sub.Foreign = cmp.Or(sub.Group, d.Group()), spareOwn(sub.Foreign, d)
	routes, instances := d.Topics(), sqlStore{store, d}
	for i := range routes {
		routes[i].Handler = func(ctx context.Context, m *eventbus.Message) error { return d.Handle(ctx, instances, m) }
	}
	consumer, err := bus.SubscribeRoutes(ctx, sub, routes...)
	if err != nil {
		return nil, fmt.Errorf("saga %s: %w", d.Name, err)
	}
	go instances.keepPruned(inside.Of(consumer))
	return consumer, nil
}

// spareOwn keeps the settings for another client's messages from hiding or renaming the saga's timers and kept events.
func spareOwn(given *eventbus.Foreign, d *sagas.Definition) *eventbus.Foreign {
	if given == nil {
		return nil
	}
	f := *given
	if len(f.Topics) > 0 {
		f.Topics = append(slices.Clip(f.Topics), d.TimerTopic(), d.EarlyTopic())
	}
	for _, field := range []*func(*eventbus.Message) string{&f.ID, &f.Key, &f.Type} {
		if find := *field; find != nil {
			*field = func(m *eventbus.Message) string {
				if d.IsOwn(m) {
					return ""
				}
				return find(m)
			}
		}
	}
	return &f
}
