package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestABatchClosesAtItsSizeOrItsWait(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		var sizes, seen check.Record[int]
		s.Prefetch = 10 // it grows
		r.route(s, number.BatchRoute(eventbus.Batch{Size: 500, Wait: time.Second}, func(ctx context.Context, ns []int) error {
			sizes.Add(len(ns))
			for i, n := range ns {
				check.Equal(t, "the ID", eventbus.BatchDelivery(ctx, i).ID, strconv.Itoa(n))
				seen.Add(n)
			}
			return nil
		}))
		r.count(0, 1030)
		pass(time.Second - 1)
		check.List(t, "batches", sizes.All(), 500, 500)
		pass(1)
		check.List(t, "batches", sizes.All(), 500, 500, 30)
		r.wantSettled(settled{handled: 1030})
		if s.Ordered {
			wantKeyOrder(t, seen.All())
		}
	})
}

// inserting is a handler that, like a transaction, takes all of a batch or none.
func inserting(rows *check.Record[int], calls *atomic.Int32, bad func(int) bool) eventbus.Route {
	return number.BatchRoute(eventbus.Batch{Size: 500}, func(_ context.Context, ns []int) error {
		if calls.Add(1); slices.ContainsFunc(ns, bad) {
			return errBoom
		}
		for _, n := range ns {
			rows.Add(n)
		}
		return nil
	})
}

func TestOnlyTheEventsAtFaultSpendAnAttempt(t *testing.T) {
	poison := []int{0, 1, 2, 250, 499, 500, 777, 998, 999, 1500}
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		var rows check.Record[int]
		s.Concurrency = 3
		r.route(s, inserting(&rows, new(atomic.Int32), func(n int) bool { return slices.Contains(poison, n) }))
		r.count(0, 2000)
		pass(time.Hour)
		check.List(t, "dead letters", r.deadNumbers(), poison...)
		check.Equal(t, "rows", len(rows.All()), 1990)
		check.Equal(t, "retries", r.Stats().Retried, 30)
		if s.Ordered {
			wantKeyOrder(t, rows.All())
		}
	})
}

func TestABatchDoesNotHammerADatabaseThatIsDown(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		var rows check.Record[int]
		var calls atomic.Int32
		back := time.Now().Add(30 * time.Second)
		r.route(s, inserting(&rows, &calls, func(int) bool { return time.Now().Before(back) }))
		r.count(0, 5000)
		pass(29 * time.Second)
		if n := calls.Load(); n > 150 {
			t.Errorf("the handler was called %d times in 29 s", n)
		}
		pass(time.Hour)
		check.List(t, "rows", sorted(rows.All()), span(0, 5000)...)
	})
}

func TestABatchHandlerGivesEachEventItsOutcome(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		var seen check.Record[int]
		r.route(s, number.BatchRoute(eventbus.Batch{Size: 100}, func(ctx context.Context, ns []int) error {
			errs := make([]error, len(ns))
			for i, n := range ns {
				switch seen.Add(n); {
				case n == 1:
					errs[i] = eventbus.Permanent(errBoom)
				case n == 2 && eventbus.BatchDelivery(ctx, i).Attempt == 1:
					errs[i] = eventbus.RetryAfter(errBoom, time.Minute)
				}
			}
			return eventbus.BatchResult(errs)
		}))
		r.count(0, 20)
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{ID: "99", Topic: "n", Body: []byte("not a number")}))
		pass(time.Hour)
		check.List(t, "dead letters", r.deadNumbers(), 1, 99)
		check.Equal(t, "retries", r.Stats().Retried, 1)
		if s.Ordered {
			check.List(t, "what came again", seen.All()[20:], 2, 12)
		} else {
			check.List(t, "what came again", seen.All()[20:], 2)
		}
	})
}

func TestABatchHandlerThatBreaksLosesNothing(t *testing.T) {
	for name, breakIt := range map[string]func(context.Context) error{
		"panic":           func(context.Context) error { panic("boom") },
		"Goexit":          func(context.Context) error { runtime.Goexit(); return nil },
		"deadline":        func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"BatchResult for": func(context.Context) error { return eventbus.BatchResult(slices.Repeat([]error{errBoom}, 99)) },
	} {
		run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
			s := eventbus.Subscription{Group: "g", Timeout: time.Second}
			r.route(s, number.BatchRoute(eventbus.Batch{Size: 20, Wait: time.Minute}, func(ctx context.Context, ns []int) error {
				if slices.Contains(ns, 5) {
					return breakIt(ctx)
				}
				return ctx.Err()
			}))
			r.count(0, 10)
			pass(time.Hour)
			r.wantSettled(settled{handled: 9, retried: 3, dead: 1})
			check.Contains(t, r.deadLetter().Cause, name)
		})
	}
}

func TestAStopInTheMiddleOfABatchLosesNoEvent(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		c := r.route(s, number.BatchRoute(eventbus.Batch{Size: 10, Wait: time.Minute}, func(ctx context.Context, _ []int) error {
			<-ctx.Done()
			return ctx.Err()
		}))
		r.count(0, 15)
		check.OK(t, c.Abort(t.Context()))
		var seen check.Record[int]
		r.route(s, recording(&seen))
		synctest.Wait()
		check.List(t, "handled", sorted(seen.All()), span(0, 15)...)
		check.Equal(t, "retries", r.Stats().Retried, 0)
	})
}

func TestEachLinkRunsOnceForEachEventOfABatch(t *testing.T) {
	type tenant struct{}
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var results check.Record[string]
		link := func(next eventbus.Handler) eventbus.Handler {
			return func(ctx context.Context, m *eventbus.Message) error {
				if m.ID == "0" {
					time.Sleep(time.Second) // and holds up no other
				}
				err := next(context.WithValue(ctx, tenant{}, m.ID), m)
				results.Add(fmt.Sprint(m.ID, " ", err))
				return err
			}
		}
		s := eventbus.Subscription{Group: "g", Topics: []string{"n"}, Middleware: []eventbus.HandleMiddleware{link}, Retry: eventbus.RetryPolicy{Retries: new(0)}}
		_, err := r.SubscribeBatch(t.Context(), s, eventbus.Batch{Size: 10}, func(ctx context.Context, msgs []*eventbus.Message) error {
			for i, m := range msgs {
				if eventbus.BatchContext(ctx, i).Value(tenant{}) != m.ID || m.ID == "2" {
					return errBoom
				}
			}
			return nil
		})
		check.OK(t, err)
		r.count(0, 4)
		pass(time.Second / 2)
		check.List(t, "results", slices.Sorted(slices.Values(results.All())), "1 <nil>", "2 boom", "3 <nil>")
		pass(time.Second)
		r.wantSettled(settled{handled: 3, dead: 1})
	})
}

func TestImpossibleFlowSettingsAreRefusedByName(t *testing.T) {
	one := eventbus.Batch{Size: 1}
	for _, c := range []struct {
		sub   eventbus.Subscription
		batch eventbus.Batch
		names []string
	}{
		{batch: eventbus.Batch{}, names: []string{"Batch.Size is 0", "10000"}},
		{batch: eventbus.Batch{Size: 10_001}, names: []string{"Batch.Size is 10001", "10000"}},
		{batch: eventbus.Batch{Size: 1, Wait: -1}, names: []string{"Batch.Wait is -1ns", "1m"}},
		{batch: eventbus.Batch{Size: 1, Wait: time.Hour}, names: []string{"Batch.Wait is 1h", "1m"}},
		{eventbus.Subscription{DeliveryLimit: 5}, one, []string{"DeliveryLimit is 5", "Batch"}},
		{eventbus.Subscription{Rate: -1}, one, []string{"Rate is -1", "1000000"}},
		{eventbus.Subscription{Rate: math.NaN()}, one, []string{"Rate is NaN"}},
		{eventbus.Subscription{Rate: math.Inf(1)}, one, []string{"Rate is +Inf"}},
		{eventbus.Subscription{Rate: 1e-300}, one, []string{"Rate is 1e-300", "0.0001"}},
		{eventbus.Subscription{StuckAfter: -1}, one, []string{"StuckAfter is -1ns"}},
		{eventbus.Subscription{Breaker: &eventbus.Breaker{Failures: -1}}, one, []string{"Breaker.Failures is -1", "1000"}},
		{eventbus.Subscription{Breaker: &eventbus.Breaker{Probes: []time.Duration{1, 0}}}, one, []string{"Breaker.Probes[1] is 0s", "1h"}},
	} {
		run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
			c.sub.Group = "g"
			_, err := r.SubscribeRoutes(t.Context(), c.sub, number.BatchRoute(c.batch, func(context.Context, []int) error { return nil }))
			check.Names(t, err, c.names...)
			_, err = r.Group("g").Status(t.Context())
			check.Is(t, err, eventbus.ErrNoGroup)
		})
	}
}

func withLink(s eventbus.Subscription, link func(ctx context.Context, next func() error) error) eventbus.Subscription {
	s.Middleware = []eventbus.HandleMiddleware{func(next eventbus.Handler) eventbus.Handler {
		return func(ctx context.Context, m *eventbus.Message) error {
			return link(ctx, func() error { return next(ctx, m) })
		}
	}}
	return s
}

func TestALinkCannotAcknowledgeAnEventThatItsBatchLeftOut(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		var rows check.Record[int]
		s = withLink(s, func(_ context.Context, next func() error) error { _ = next(); return nil })
		r.route(s, inserting(&rows, new(atomic.Int32), func(int) bool { return false }))
		r.count(0, 20)
		check.OK(t, r.Group("g").Pause(t.Context()))
		pass(time.Second)
		check.OK(t, r.Group("g").Resume(t.Context()))
		pass(time.Second)
		check.List(t, "rows", sorted(rows.All()), span(0, 20)...)
	})
}

func TestALinkThatCallsAgainOrGivesUpStaysWithinTheBatches(t *testing.T) {
	for name, link := range map[string]func(context.Context, func() error) error{
		"again": func(_ context.Context, next func() error) error {
			if next() != nil {
				return next()
			}
			return nil
		},
		"gives up": func(ctx context.Context, next func() error) error {
			if eventbus.DeliveryFrom(ctx).Attempt > 1 {
				return next()
			}
			go next() //nolint:errcheck // as a link with a timeout of its own leaves it behind
			time.Sleep(time.Duration(len(eventbus.DeliveryFrom(ctx).ID)) * 70 * time.Millisecond)
			return errBoom
		},
	} {
		t.Run(name, func(t *testing.T) {
			bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
				var running, calls atomic.Int32
				r.route(withLink(s, link), number.BatchRoute(eventbus.Batch{Size: 50}, func(context.Context, []int) error {
					defer running.Add(-1)
					check.Equal(t, "calls at once", running.Add(1), 1)
					if time.Sleep(time.Second); calls.Add(1) == 1 {
						return eventbus.RetryAfter(errBoom, time.Second)
					}
					return nil
				}))
				r.count(0, 20)
				pass(time.Hour)
				check.Equal(t, "handled", r.Stats().Handled, 20)
			})
		})
	}
}

func TestABatchsErrorShowsNoneOfItsEventsSecrets(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		s := eventbus.Subscription{Group: "g", Topics: []string{"n"}}
		_, err := r.SubscribeBatch(t.Context(), s, eventbus.Batch{Size: 2}, func(context.Context, []*eventbus.Message) error {
			return eventbus.RetryAfter(errors.New("cannot store hunter2hunter2"), time.Hour)
		})
		check.OK(t, err)
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "n", Body: []byte(`{"password":"hunter2hunter2"}`)}, &eventbus.Message{Topic: "n"}))
		synctest.Wait()
		check.Equal(t, "failures in the log", r.log.Count("cannot store"), 2)
		check.Equal(t, "secrets in the log", r.log.Count("hunter2"), 0)
	})
}

func TestABatchWhoseCallsAllTimeOutIsStuck(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		c := r.route(eventbus.Subscription{Group: "g", Timeout: 30 * time.Second}, number.BatchRoute(eventbus.Batch{Size: 100},
			func(ctx context.Context, _ []int) error { <-ctx.Done(); return ctx.Err() }))
		r.count(0, 100)
		pass(100 * time.Second)
		r.wantState(eventbus.ConsumerStuck, "calls have all failed for 1m40s")
		check.OK(t, c.Abort(t.Context()))
	})
}
