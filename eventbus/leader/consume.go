package leader

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/pace"
)

// Subscribe starts one subscription for a term. Its handler can guard its SQL writes with t's [Term.Fence].
type Subscribe func(ctx context.Context, t *Term) (*eventbus.Consumer, error)

// Consume returns the job that has subscriptions on bus only while this replica leads.
//
// At the end of a term it stops taking deliveries and cancels the handlers: at once if the lease is lost, and
// after half of [Config.Grace] in a clean stop. It releases their deliveries and flushes the bus. Events that
// are still buffered then are reported in the log and stay in the bus's buffer. With no subscriptions it only
// flushes.
func Consume(bus *eventbus.Bus, subscriptions ...Subscribe) Job {
	return func(ctx context.Context, t *Term) error {
		var consumers []*eventbus.Consumer
		for _, subscribe := range subscriptions {
			c, err := subscribe(ctx, t)
			if err != nil {
				stepDown(t, bus, consumers)
				return err
			}
			consumers = append(consumers, c)
		}
		<-ctx.Done()
		stepDown(t, bus, consumers)
		return nil
	}
}

func stepDown(t *Term, bus *eventbus.Bus, consumers []*eventbus.Consumer) {
	ctx, cancel := context.WithTimeout(context.Background(), t.Grace()*9/10)
	defer cancel()
	finishing, hurry := context.WithTimeout(t.held, t.Grace()/2)
	defer hurry()

	errs := make([]error, len(consumers), len(consumers)+1)
	var stopping sync.WaitGroup
	for i, c := range consumers {
		stopped := make(chan struct{})
		stopping.Go(func() { errs[i] = c.Stop(ctx); close(stopped) })
		stopping.Go(func() {
			if !pace.Wait(finishing, stopped) {
				_ = c.Abort(ctx) // Stop returns the same
			}
		})
	}
	stopping.Wait()
	if err := bus.Flush(ctx); err != nil {
		errs = append(errs, fmt.Errorf("flush: %w", err))
	}
	if err := errors.Join(errs...); err != nil {
		t.lease.cfg.Logger.Error("holdfast: the bus did not stop cleanly with the term", "token", t.token, "held", bus.Stats().Held, "error", err)
	}
}
