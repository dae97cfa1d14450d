package service

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/pace"
)

// step is what a part does at one stage. It is nil if the part has nothing to do there.
type step func(context.Context, *eventbus.Bus) error

func (s step) run(ctx context.Context, bus *eventbus.Bus) error {
	if s == nil {
		return nil
	}
	return s(ctx, bus)
}

func (s step) onlyIf(wanted bool) step {
	if !wanted {
		return nil
	}
	return s
}

func (s step) timed() step {
	return func(ctx context.Context, bus *eventbus.Bus) error {
		ctx, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		return s.run(ctx, bus)
	}
}

// job is a part's goroutine. At a stop, finish is called while it still runs, and then its context ends.
type job struct{ run, finish step }

// group runs the jobs that stop at the same stage.
type group struct {
	parent context.Context
	bus    *eventbus.Bus
	failed func()
	stops  []func(context.Context) error
}

func newGroup(ctx context.Context, bus *eventbus.Bus, failed func()) *group {
	return &group{parent: ctx, bus: bus, failed: failed}
}

func (g *group) start(name string, j job) {
	if j.run == nil {
		return
	}
	running, cancel := context.WithCancel(context.WithoutCancel(g.parent))
	done := make(chan struct{})
	var result error
	go func() {
		defer close(done)
		switch err := j.run(running, g.bus); {
		case err == nil:
		case !isInterruption(running, err) && !isInterruption(g.parent, err):
			result = err
			g.failed()
		case err.Error() != context.Canceled.Error(): // it says more, such as which work was cut short
			inside.Of(g.bus).Logger.Warn("holdfast: a part of the service was interrupted by the stop", "part", name, "error", err)
		}
	}()
	g.stops = append(g.stops, func(ctx context.Context) (err error) {
		if !pace.Closed(done) {
			err = j.finish.run(ctx, g.bus)
		}
		if cancel(); pace.Wait(ctx, done) {
			err = errors.Join(result, err)
		} else if err == nil {
			err = fmt.Errorf("it was still running at its deadline; have it return sooner, or raise the bus's CloseTimeout: %w", ctx.Err())
		}
		if err != nil {
			return failure(name, err)
		}
		return nil
	})
}

// stop stops the jobs side by side, and returns their errors. It returns by ctx's deadline, even if a job does not.
func (g *group) stop(ctx context.Context) error {
	errs := make([]error, len(g.stops))
	var stopping sync.WaitGroup
	for i, stop := range g.stops {
		stopping.Go(func() { errs[i] = stop(ctx) })
	}
	stopping.Wait()
	return errors.Join(errs...)
}
