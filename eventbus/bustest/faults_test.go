package bustest_test

import (
	"context"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// runWith has 30 events handled, each with a follow-up, and returns them in the order that they came.
func runWith(t *testing.T, f bustest.Faults, s eventbus.Subscription) (*bustest.Bus, []int) {
	bus := bustest.New(t, bustest.Config{Faults: f})
	var seen check.Record[int]
	on(t, bus, s, func(ctx context.Context, n int) error { seen.Add(n); return done.Publish(ctx, bus, n) })
	ask(t, bus, upTo(30)...)
	bus.Wait()
	return bus, seen.All()
}

func sorted(ns []int) []int { return slices.Sorted(slices.Values(ns)) }

func TestEachFaultHappensAndLosesNothing(t *testing.T) {
	twice := sorted(slices.Concat(upTo(30), upTo(30)))
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus, seen := runWith(t, bustest.Faults{}, s)
		check.List(t, "with no faults", sorted(seen), upTo(30)...)
		check.Equal(t, "outages", bus.Stats().Outages, 0)

		_, seen = runWith(t, bustest.Faults{Seed: 1, Duplicates: 1}, s)
		check.List(t, "with duplicates", sorted(seen), twice...)

		_, seen = runWith(t, bustest.Faults{Seed: 1, Reordering: 1}, s)
		check.List(t, "with reordering", sorted(seen), upTo(30)...)
		check.Equal(t, "whether they came in order", slices.IsSorted(seen), false)

		bus, seen = runWith(t, bustest.Faults{Seed: 1, Outages: 1}, s)
		check.List(t, "with outages", sorted(seen), twice...)
		check.List(t, "sent", bustest.Published(bus, asked), upTo(30)...)
		followUps := bustest.Published(bus, done)
		check.List(t, "follow-ups", slices.Compact(sorted(followUps)), upTo(30)...)
		check.Equal(t, "whether some handlers were cut before their publish and some after", len(followUps) > 30 && len(followUps) < 60, true)
		check.Equal(t, "reconnects", bus.Stats().Reconnects, int64(60+len(followUps)))
	})
}

func TestOneSeedGivesTheSameFaults(t *testing.T) {
	both(t, func(t *testing.T) {
		run := func(f bustest.Faults) []int { _, seen := runWith(t, f, eventbus.Subscription{}); return seen }
		f := bustest.Faults{Seed: 7, Duplicates: 0.3, Reordering: 0.5}
		first := run(f)
		check.List(t, "the order", run(f), first...)
		f.Seed++
		check.Equal(t, "whether another seed gives it too", slices.Equal(run(f), first), false)
		f.Outages = 0.3
		check.List(t, "the deliveries, with outages", sorted(run(f)), sorted(run(f))...)
	})
}

func TestOrderedKeepsEachKeysOrderThroughEveryFault(t *testing.T) {
	both(t, func(t *testing.T) {
		for seed := range uint64(10) {
			bus := bustest.New(t, bustest.Config{Faults: bustest.Faults{Seed: seed + 1, Outages: 0.3, Duplicates: 0.3, Reordering: 0.5}})
			var keys [3]check.Record[int]
			for range 2 {
				on(t, bus, eventbus.Subscription{Group: "g", Ordered: true, Concurrency: 2}, func(ctx context.Context, n int) error {
					if n%4 == 0 && eventbus.DeliveryFrom(ctx).Attempt < 3 {
						return errBoom
					}
					keys[n%3].Add(n)
					return nil
				})
			}
			ask(t, bus, upTo(30)...)
			bus.Wait()
			for key := range keys {
				check.List(t, "a key's events", slices.Compact(keys[key].All()), slices.DeleteFunc(upTo(30), func(n int) bool { return n%3 != key })...)
			}
		}
	})
}

func TestARequestIsSpared(t *testing.T) {
	both(t, func(t *testing.T) {
		bus := bustest.New(t, bustest.Config{Faults: bustest.Faults{Outages: 1, Duplicates: 1, Reordering: 1}})
		double := eventbus.NewFunction(eventbus.NewTopic[int]("double"), done)
		_, err := bus.SubscribeRoutes(t.Context(), eventbus.Subscription{}, double.Route(bus.Bus, func(_ context.Context, n int) (int, error) { return 2 * n, nil }))
		check.OK(t, err)
		got, err := double.Request(t.Context(), bus.Bus, 21)
		check.OK(t, err)
		bus.Wait()
		check.Equal(t, "the reply", got, 42)
		check.Equal(t, "handled", bus.Stats().Handled, 1)
	})
}

func TestAFailedTestPrintsItsSeed(t *testing.T) {
	output := failure(t, func(ft bustest.T) {
		bustest.New(ft, bustest.Config{Faults: bustest.Faults{Seed: 4711, Duplicates: 0.1}})
		ft.Fatalf("the user's own assertion")
	})
	check.Contains(t, output, "Faults.Seed to 4711")
}
