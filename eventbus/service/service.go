// Package service runs a service's subscriptions, sagas, outbox relay and HTTP server in one call, and stops them in
// the order that loses nothing.
package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/ready"
)

// startTimeout bounds each check and subscription, so that a broker or a database that hangs fails the start.
const startTimeout = 2 * time.Minute

// Run starts the parts, and runs them until ctx ends or one of them fails. It then stops them, and closes the bus.
//
// Whatever the order of the arguments, it starts the parts in this order:
//
//  1. It applies the migrations, and checks the tables of each outbox and inbox.
//  2. It makes the subscriptions, so that a new group exists before the service publishes to it.
//  3. It starts the handlers, the relays, the tasks and the HTTP servers.
//
// It stops them in this order, within the bus's [eventbus.Config.CloseTimeout] in all:
//
//  1. The tasks and the HTTP servers finish, in up to half of that time.
//  2. All of the bus's subscriptions stop, and their running handlers finish. The last sixth of the time is not theirs.
//  3. Each relay gets up to 3 seconds to send what has been committed, and hands over its lease.
//  4. The bus sends its buffered events, and disconnects.
//
// It returns nil after a clean stop. It fails if the database or the broker is unavailable at the start, except that a
// service with no subscription and with Buffer.FromStart needs no broker yet. After the start, the service keeps running
// through outages. Handlers use the database until the end, so close it after Run has returned.
func Run(ctx context.Context, bus *eventbus.Bus, parts ...Part) error {
	if bus == nil {
		return errors.New("service: the bus is nil")
	}
	running, fail := context.WithCancel(ctx)
	defer fail()
	tasks, workers := newGroup(ctx, bus, fail), newGroup(ctx, bus, fail)

	prepared := make(chan struct{})
	err := prepare(ready.After(ctx, prepared), bus, parts)
	if err == nil && ctx.Err() == nil {
		close(prepared)
		for _, p := range parts {
			workers.start(p.name, p.worker)
			tasks.start(p.name, p.task)
		}
		for _, watch := range watches(parts) {
			workers.start("Saga", watch)
		}
		select {
		case <-running.Done():
		case <-inside.Of(bus).Closing:
		}
		if running.Err() == nil {
			_ = bus.Close(context.WithoutCancel(ctx)) // that close must finish first, since it may have a task's context
			err = fmt.Errorf("service: the bus was closed while the service ran; end Run's context instead: %w", eventbus.ErrClosed)
		}
	} else if isInterruption(ctx, err) {
		err = nil
	}
	return errors.Join(err, stop(context.WithoutCancel(ctx), bus, tasks, workers))
}

// prepare runs every part's migration, then every check, and then every subscription. It leaves the bus connected.
func prepare(ctx context.Context, bus *eventbus.Bus, parts []Part) error {
	for i, p := range parts {
		switch {
		case p.name == "":
			return fmt.Errorf("service: part %d is empty; make it with a function of package service", i+1)
		case p.hasNil:
			return fmt.Errorf("service: part %d, %s, has an argument that is nil", i+1, p.name)
		}
	}
	for _, stage := range []func(Part) step{
		func(p Part) step { return p.migrate },
		func(p Part) step { return p.check.timed() },
		// Those with a DeliveryLimit go last, so that another's failure costs their events no delivery.
		func(p Part) step { return p.subscribe.onlyIf(!p.countsReturns).timed() },
		func(p Part) step { return p.subscribe.onlyIf(p.countsReturns).timed() },
	} {
		for _, p := range parts {
			if err := stage(p).run(ctx, bus); err != nil {
				return startFailure(p.name, err)
			}
		}
	}
	if inside.Of(bus).FromStart || bus.Health().Subscriptions > 0 {
		return nil
	}
	// A bus that has never reached its broker would not buffer.
	connect := step(func(ctx context.Context, bus *eventbus.Bus) error { return bus.Connect(ctx) })
	if err := connect.timed().run(ctx, bus); err != nil {
		return startFailure("Connect", err)
	}
	return nil
}

func stop(ctx context.Context, bus *eventbus.Bus, tasks, workers *group) error {
	timeout := inside.Of(bus).CloseTimeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	forTasks, cancel := context.WithTimeout(ctx, timeout/2)
	defer cancel()
	forHandlers, cancel := context.WithTimeout(ctx, timeout-timeout/6)
	defer cancel()

	tasksErr := tasks.stop(forTasks)
	_ = inside.Of(bus).StopSubscriptions(forHandlers) // Close returns the same error
	return errors.Join(tasksErr, workers.stop(ctx), bus.Close(ctx))
}

// isInterruption reports whether err is or wraps the reason why ctx has ended.
func isInterruption(ctx context.Context, err error) bool {
	return ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
}

// startFailure puts the usual cause first, where it is read, and the way to it after.
func startFailure(part string, err error) error {
	if errors.Is(err, eventbus.ErrUnavailable) {
		return fmt.Errorf("service: cannot start, since a server is unavailable; check that it runs, and its address and login: %s: %w", part, err)
	}
	return failure(part, err)
}

func failure(part string, err error) error { return fmt.Errorf("service: %s: %w", part, err) }
