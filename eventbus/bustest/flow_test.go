package bustest_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
)

func TestAnHoursOutageUnderABreakerCostsNoDeadLetter(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{})
		var up atomic.Bool
		var handled check.Record[int]
		s.Breaker = &eventbus.Breaker{}
		on(t, bus, s, func(_ context.Context, n int) error {
			if !up.Load() {
				return errors.New("the mail service is down")
			}
			handled.Add(n)
			return nil
		})
		ask(t, bus, upTo(100)...)
		bus.Advance(time.Hour)
		check.Equal(t, "the state", bus.Health().Consumers[0].State, eventbus.ConsumerBreakerOpen)
		up.Store(true)
		bus.Wait()
		check.List(t, "dead letters", bustest.DeadLettered(bus, asked))
		check.List(t, "handled", slices.Sorted(slices.Values(handled.All())), upTo(100)...)
	})
}

func TestWaitWorksOffBatchesUnderFaults(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{Faults: bustest.Faults{Seed: 1, Outages: 0.1, Duplicates: 0.1, Reordering: 0.1}})
		var handled check.Record[int]
		_, err := bus.SubscribeRoutes(t.Context(), s, asked.BatchRoute(eventbus.Batch{Size: 30, Wait: time.Minute}, func(_ context.Context, ns []int) error {
			if slices.Contains(ns, 99) {
				return errors.New("poison")
			}
			for _, n := range ns {
				handled.Add(n)
			}
			return nil
		}))
		check.OK(t, err)
		ask(t, bus, upTo(100)...)
		bus.Wait()
		check.List(t, "dead letters", bustest.DeadLettered(bus, asked), 99)
		check.List(t, "handled", slices.Compact(slices.Sorted(slices.Values(handled.All()))), upTo(99)...)
	})
}

func TestTheVersionGateStallsNoBatch(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{})
		gate, err := middleware.NewVersionGate(middleware.VersionGateConfig{Store: &middleware.MemoryVersions{}})
		check.OK(t, err)
		s.Middleware = []eventbus.HandleMiddleware{gate.Handle}
		versioned := asked.WithKey(func(int) string { return "k" }).WithVersion(func(n int) int64 { return int64(n) })
		var handled check.Record[int]
		_, err = bus.SubscribeRoutes(t.Context(), s, versioned.BatchRoute(eventbus.Batch{Size: 10}, func(_ context.Context, ns []int) error {
			for _, n := range ns {
				handled.Add(n)
			}
			return nil
		}))
		check.OK(t, err)
		for _, n := range []int{1, 3, 2, 4} {
			check.OK(t, versioned.Publish(t.Context(), bus, n))
		}
		bus.Wait()
		check.List(t, "handled", handled.All(), 1, 2, 3, 4)
	})
}

func TestAPauseAndARateKeepTheTestsClock(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{})
		s.Rate = 0.1
		on(t, bus, s, func(context.Context, int) error { return nil })
		check.OK(t, bus.Group("g").Pause(t.Context()))
		ask(t, bus, upTo(100)...)
		bus.Wait()
		check.Equal(t, "handled while paused", bus.Stats().Handled, 0)
		check.OK(t, bus.Group("g").Resume(t.Context()))
		bus.Advance(95 * time.Second)
		check.Equal(t, "handled in 95 s", bus.Stats().Handled, 10)
		bus.Wait()
		check.Equal(t, "handled", bus.Stats().Handled, 100)
	})
}
