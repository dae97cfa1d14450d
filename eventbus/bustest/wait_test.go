package bustest_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
)

var errBoom = errors.New("boom")

func TestWaitCoversFollowUpsThatAreMerelyQueued(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{Bus: eventbus.Config{Buffer: buffer.Config{Async: true}}})
		on(t, bus, s, func(_ context.Context, n int) error {
			if n == 200 {
				return done.Publish(t.Context(), bus, n)
			}
			return asked.Publish(t.Context(), bus, n+1)
		})
		ask(t, bus, 0)
		bus.Wait()
		check.List(t, "done", bustest.Published(bus, done), 200)
		check.Equal(t, "handled", bus.Stats().Handled, 201)
	})
}

func TestRetriesComeAtTheirTimesWhileOtherKeysGoOn(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{Bus: eventbus.Config{Retry: middleware.RetryPolicy{Delays: []time.Duration{time.Hour, 10 * time.Hour}}}})
		var seen check.Record[string]
		on(t, bus, s, func(ctx context.Context, n int) error {
			if seen.Add(fmt.Sprint(n, "/", eventbus.DeliveryFrom(ctx).Attempt)); n == 0 {
				return errBoom
			}
			return nil
		})
		ask(t, bus, 0)
		bus.Advance(0)
		ask(t, bus, 1)
		bus.Advance(59 * time.Minute)
		check.List(t, "before the first retry", seen.All(), "0/1", "1/1")
		bus.Advance(2 * time.Minute)
		check.List(t, "after it", seen.All(), "0/1", "1/1", "0/2")
		bus.Wait()
		check.List(t, "in the end", seen.All(), "0/1", "1/1", "0/2", "0/3", "0/4")
		check.List(t, "dead", bustest.DeadLettered(bus, asked), 0)
		check.Equal(t, "the group", bus.DeadLetters("n.*")[0].Group, "g")
		check.Equal(t, "dead of another topic", len(bus.DeadLetters("other")), 0)
		check.Equal(t, "retried", bus.Stats().Retried, 3)
	})
}

func TestInABubbleHandlersSeeTheTimePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus, began := bustest.New(t, bustest.Config{}), time.Now()
		var at check.Record[time.Duration]
		on(t, bus, eventbus.Subscription{}, func(context.Context, int) error { at.Add(time.Since(began)); return errBoom })
		ask(t, bus, 0)
		bus.Wait()
		check.List(t, "attempts", at.All(), 0, time.Second, 11*time.Second, 71*time.Second)
	})
}

func TestAReleaseCostsNoAttemptAndNoWait(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{})
		on(t, bus, s, func(ctx context.Context, _ int) error {
			d := eventbus.DeliveryFrom(ctx)
			if d.Returns < 50 {
				return eventbus.ErrUnavailable
			}
			return done.Publish(ctx, bus, d.Attempt)
		})
		ask(t, bus, 0)
		bus.Wait()
		check.List(t, "the attempt", bustest.Published(bus, done), 1)
	})
}

func TestDelayedEventsComeInTheOrderOfTheirTimes(t *testing.T) {
	both(t, func(t *testing.T) {
		bus := bustest.New(t, bustest.Config{Bus: eventbus.Config{Lifetime: time.Minute}})
		on(t, bus, eventbus.Subscription{}, func(ctx context.Context, n int) error { return done.Publish(ctx, bus, n) })
		for _, days := range []int{30, 1, 7} {
			check.OK(t, asked.PublishAfter(t.Context(), bus, days, time.Duration(days)*24*time.Hour))
		}
		bus.Advance(0)
		check.List(t, "published", bustest.Published(bus, asked), 30, 1, 7)
		check.List(t, "handled early", bustest.Published(bus, done))
		bus.Wait()
		check.List(t, "handled", bustest.Published(bus, done), 1, 7, 30)
	})
}

func TestSkippedTimeCountsAgainstALifetime(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{Bus: eventbus.Config{Lifetime: 30 * time.Minute}})
		on(t, bus, s, func(context.Context, int) error { return eventbus.RetryAfter(errBoom, time.Hour) })
		ask(t, bus, 0)
		bus.Wait()
		dead := bus.DeadLetters("#")[0]
		check.Contains(t, dead.Cause, "expired")
		check.Equal(t, "attempts", dead.Attempts, 2)
	})
}

func TestAVersionGateSortsEventsAndGivesUpOnAGap(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		gate, err := middleware.NewVersionGate(middleware.VersionGateConfig{Store: &versions{}})
		check.OK(t, err)
		s.Middleware = []middleware.Handle{gate.Handle}
		bus := bustest.New(t, bustest.Config{})
		on(t, bus, s, func(ctx context.Context, n int) error { return done.Publish(ctx, bus, n) })
		versioned := asked.WithKey(func(int) string { return "k" }).WithVersion(func(n int) int64 { return int64(n) })
		for _, n := range []int{5, 3, 2, 1} {
			check.OK(t, versioned.Publish(t.Context(), bus, n))
		}
		bus.Wait()
		check.List(t, "handled", bustest.Published(bus, done), 1, 2, 3)
		check.List(t, "dead", bustest.DeadLettered(bus, asked), 5)
	})
}

// versions is the store of one key.
type versions struct{ last int64 }

func (v *versions) Last(context.Context, string, string) (int64, error) { return v.last, nil }
func (v *versions) Advance(_ context.Context, _, _ string, to int64) error {
	v.last = to
	return nil
}

func TestAStoppedGroupKeepsItsEventsAndAReplayIsWaitedFor(t *testing.T) {
	bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
		bus := bustest.New(t, bustest.Config{})
		broken := on(t, bus, s, func(context.Context, int) error { return eventbus.Permanent(errBoom) })
		ask(t, bus, 1)
		bus.Wait()
		check.OK(t, broken.Stop(t.Context()))
		ask(t, bus, 2)
		bus.Wait()
		status, err := bus.Group("g").Status(t.Context())
		check.OK(t, err)
		check.Equal(t, "status", status, eventbus.GroupStatus{Backlog: 1, Dead: 1})

		on(t, bus, s, func(ctx context.Context, n int) error { return done.Publish(ctx, bus, n) })
		bus.Wait()
		_, err = bus.Group("g").Replay(t.Context(), eventbus.DeadFilter{All: true})
		check.OK(t, err)
		bus.Wait()
		check.List(t, "handled", bustest.Published(bus, done), 2, 1)
		check.List(t, "dead", bustest.DeadLettered(bus, asked))
	})
}

func TestEphemeralSubscribersEachGetTheEventAsItWasSent(t *testing.T) {
	both(t, func(t *testing.T) {
		bus := bustest.New(t, bustest.Config{})
		var headers check.Record[int]
		for range 2 {
			on(t, bus, eventbus.Subscription{Ephemeral: true}, func(ctx context.Context, n int) error {
				headers.Add(len(eventbus.DeliveryFrom(ctx).Headers))
				return done.Publish(ctx, bus, n)
			})
		}
		ask(t, bus, 7)
		bus.Wait()
		check.List(t, "handled", bustest.Published(bus, done), 7, 7)
		check.List(t, "headers", headers.All(), 0, 0)
	})
}

func TestWhatWouldNeverEndFailsTheTestAndSaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		cfg     bustest.Config
		handler func(context.Context, *bustest.Bus) error
		want    []string
	}{
		"retries": {
			bustest.Config{Bus: eventbus.Config{Retry: middleware.RetryPolicy{Retries: new(-1)}}},
			func(context.Context, *bustest.Bus) error { return errors.New("boom password=hunter2") },
			[]string{"without end", `"n.asked"`, `"g"`, "1000 times", "boom", "more lines"},
		},
		"a loop": {
			bustest.Config{MaxEvents: 50},
			func(ctx context.Context, bus *bustest.Bus) error { return asked.Publish(ctx, bus, 0) },
			[]string{"keep publishing", `"n.asked"`, "MaxEvents"},
		},
		"a stuck handler": {
			bustest.Config{Patience: 20 * time.Millisecond},
			func(ctx context.Context, _ *bustest.Bus) error { <-ctx.Done(); return ctx.Err() },
			[]string{"Patience"},
		},
		"Fatal in a handler": {
			bustest.Config{},
			func(context.Context, *bustest.Bus) error { runtime.Goexit(); return nil },
			[]string{"t.Fatal", `"n.asked"`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			bothOrders(t, func(t *testing.T, s eventbus.Subscription) {
				output := failure(t, func(ft bustest.T) {
					bus := bustest.New(ft, c.cfg)
					on(t, bus, s, func(ctx context.Context, _ int) error { return c.handler(ctx, bus) })
					ask(t, bus, 0)
					bus.Wait()
				})
				check.Contains(t, output, c.want...)
				check.Equal(t, "whether the password shows", strings.Contains(output, "hunter2"), false)
			})
		})
	}
}

func TestMistakesFailTheTestByName(t *testing.T) {
	for want, test := range map[string]func(bustest.T){
		"Faults.Outages":    func(ft bustest.T) { bustest.New(ft, bustest.Config{Faults: bustest.Faults{Outages: 20}}) },
		"Faults.Duplicates": func(ft bustest.T) { bustest.New(ft, bustest.Config{Faults: bustest.Faults{Duplicates: math.NaN()}}) },
		"MaxEvents":         func(ft bustest.T) { bustest.New(ft, bustest.Config{MaxEvents: -1}) },
		"Lifetime":          func(ft bustest.T) { bustest.New(ft, bustest.Config{Bus: eventbus.Config{Lifetime: -1}}) },
		"Advance":           func(ft bustest.T) { bustest.New(ft, bustest.Config{}).Advance(-1) },
		"n..x":              func(ft bustest.T) { bustest.New(ft, bustest.Config{}).Messages("n..x") },
		"decode n.done as int": func(ft bustest.T) {
			bus := bustest.New(ft, bustest.Config{})
			check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: done.Name(), Body: []byte("{")}))
			bustest.Published(bus, done)
		},
	} {
		check.Contains(t, failure(t, test), want)
	}
}
