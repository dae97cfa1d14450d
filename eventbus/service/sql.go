package service

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const drainPoll = 25 * time.Millisecond

var drainTimeout = 3 * time.Second

// Migrator creates or upgrades tables. An outbox, an inbox, a saga store, a lease and an event log's store are each one.
type Migrator interface {
	Migrate(ctx context.Context) error
}

// Migrate sets up tables before any other part starts, in the order given. Leave it out if a migration tool does that.
func Migrate(tables ...Migrator) Part {
	isNil := func(m Migrator) bool {
		v := reflect.ValueOf(m)
		return m == nil || v.Kind() == reflect.Pointer && v.IsNil()
	}
	return Part{name: "Migrate", hasNil: slices.ContainsFunc(tables, isNil), migrate: func(ctx context.Context, _ *eventbus.Bus) error {
		for _, t := range tables {
			if err := t.Migrate(ctx); err != nil {
				return err
			}
		}
		return nil
	}}
}

// Saga runs a saga's steps, as [saga.Saga.Subscribe] does. What the steps publish, and their timers, need a [Relay] for
// the store's outbox, in this service or another. Without one, the log and the bus's health say so.
func Saga[S any](s saga.Saga[S], store *saga.Store, sub eventbus.Subscription) Part {
	if store == nil {
		return Part{name: "Saga", hasNil: true}
	}
	return Part{
		name: "Saga", needsRelay: inside.Of(store).Outbox, countsReturns: sub.DeliveryLimit > 0,
		subscribe: func(ctx context.Context, bus *eventbus.Bus) error {
			_, err := s.Subscribe(ctx, bus, store, sub)
			return err
		},
	}
}

// Inbox checks an inbox's tables at the start, and then removes its old IDs, as [outbox.Inbox.KeepPruned] does.
func Inbox(inbox *outbox.Inbox) Part {
	return Part{
		name: "Inbox", hasNil: inbox == nil,
		check:  func(ctx context.Context, _ *eventbus.Bus) error { return inbox.Check(ctx) },
		worker: job{run: func(ctx context.Context, _ *eventbus.Bus) error { inbox.KeepPruned(ctx); return nil }},
	}
}

// Relay sends an outbox's rows to the bus, as [outbox.Outbox.Serve] does. Give it to every replica; one at a time sends.
// Rows that are unsent at a stop stay in the table, for another replica or the next start.
func Relay(box *outbox.Outbox, cfg outbox.RelayConfig) Part {
	return Part{
		name: "Relay", hasNil: box == nil, relays: box,
		check: func(ctx context.Context, bus *eventbus.Bus) error {
			ended, end := context.WithCancel(ctx)
			end() // so that Serve only checks its settings
			if err := box.Serve(ended, bus, cfg); err != nil {
				return err
			}
			return box.Check(ctx)
		},
		worker: job{
			run:    func(ctx context.Context, bus *eventbus.Bus) error { return box.Serve(ctx, bus, cfg) },
			finish: func(ctx context.Context, bus *eventbus.Bus) error { drain(ctx, bus, box); return nil },
		},
	}
}

// watches returns a job for each outbox that a saga writes to and that no part relays, to report if nothing else does.
func watches(parts []Part) (jobs []job) {
	seen := map[*outbox.Outbox]bool{nil: true}
	for _, p := range parts {
		seen[p.relays] = true
	}
	for _, p := range parts {
		if box := p.needsRelay; !seen[box] {
			seen[box] = true
			jobs = append(jobs, job{run: func(ctx context.Context, bus *eventbus.Bus) error { box.Watch(ctx, bus); return nil }})
		}
	}
	return jobs
}

// drain waits until the rows that are committed now have been sent, unless they cannot be. The table keeps them either way.
func drain(ctx context.Context, bus *eventbus.Bus, box *outbox.Outbox) {
	limit := drainTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2) // the lease and the bus need time too
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for began := time.Now(); bus.Health().Broker != transport.Down; {
		waited := time.Since(began) - drainPoll // less, since the database rounds its times
		s, err := box.Status(ctx)
		onlyFailed, onlyNewer := s.Backlog == s.Retrying+s.Parked, s.Oldest < waited
		if err != nil || onlyFailed || onlyNewer || !pace.Sleep(ctx, drainPoll) {
			return
		}
	}
}
