package eventbus_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestAPauseLetsHandlersFinishAndHoldsThroughRestarts(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		var seen check.Record[int]
		r.route(s, number.Route(func(ctx context.Context, n int) error {
			time.Sleep(time.Second)
			seen.Add(n)
			return ctx.Err()
		}))
		r.count(0, 50)
		check.OK(t, r.Group("g").Pause(t.Context()))
		pass(time.Hour)
		r.wantState(eventbus.ConsumerPaused)
		r.wantSettled(settled{handled: 1})

		check.OK(t, r.Close(t.Context()))
		peer := r.broker.peer()
		peer.can = peer.Transport.Capabilities()
		later := open(t, peer, eventbus.Config{})
		later.route(s, recording(&seen))
		later.broker.restart()
		pass(time.Hour)
		status, err := later.Group("g").Status(t.Context())
		check.OK(t, err)
		check.Equal(t, "the status", status, eventbus.GroupStatus{Backlog: 49, Members: 1, Paused: true})

		check.OK(t, later.Group("g").Resume(t.Context()))
		later.wantState(eventbus.ConsumerRunning)
		check.List(t, "handled", sorted(seen.All()), span(0, 50)...)
		if s.Ordered {
			wantKeyOrder(t, seen.All())
		}
	})
}

func TestWhatIsHeldBackCountsTowardsNoDeliveryLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t, memory.Config{})
		b.can.MaxHold = time.Minute
		r := open(t, b, eventbus.Config{})
		var seen check.Record[int]
		s := eventbus.Subscription{Group: "g", DeliveryLimit: 1, Concurrency: 4, Rate: 0.005}
		c := r.route(s, recording(&seen))
		r.count(0, 10)
		for range 3 {
			check.OK(t, r.Group("g").Pause(t.Context()))
			pass(time.Minute)
			check.OK(t, c.Stop(t.Context()))
			c = r.route(s, recording(&seen))
			pass(time.Minute)
			check.OK(t, r.Group("g").Resume(t.Context()))
			pass(time.Minute)
		}
		pass(time.Hour)
		check.List(t, "handled", sorted(seen.All()), span(0, 10)...)
	})
}

// timed is a transport that notes the longest that a delivery was unsettled.
type timed struct {
	*broker
	longest atomic.Int64
}

type timedConsumer struct {
	transport.Consumer
	transport.Suspender
	t *timed
}

func (t *timed) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	c, err := t.broker.Subscribe(ctx, s)
	return timedConsumer{c, c.(transport.Suspender), t}, err
}

func (c timedConsumer) Receive(ctx context.Context) (*transport.Delivery, error) {
	d, err := c.Consumer.Receive(ctx)
	if err != nil {
		return nil, err
	}
	came, settle := time.Now(), d.Settle
	note := func() { c.t.longest.Store(max(c.t.longest.Load(), int64(time.Since(came)))) }
	stop := context.AfterFunc(d.Claim, note)
	d.Settle = func(ctx context.Context, o transport.Settlement) error { stop(); note(); return settle(ctx, o) }
	return d, nil
}

func TestNothingThatIsHeldBackReachesAnAckTimeout(t *testing.T) {
	for name, s := range map[string]eventbus.Subscription{"pause": {}, "rate": {Rate: 0.001}, "breaker": {Breaker: &eventbus.Breaker{}}} {
		for _, s.Ordered = range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ordered=", s.Ordered), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					b := &timed{broker: newBroker(t, memory.Config{})}
					b.can.MaxHold, s.Group = 15*time.Minute, "g"
					bus, err := eventbus.New(b, eventbus.Config{Logger: slog.New(slog.DiscardHandler)})
					check.OK(t, err)
					r, back := &rig{Bus: bus, t: t, broker: b.broker}, time.Now().Add(3*time.Hour)
					r.route(s, number.Route(func(context.Context, int) error {
						if time.Sleep(time.Millisecond); name == "breaker" && time.Now().Before(back) {
							return errBoom
						}
						return nil
					}))
					if r.count(0, 30); name == "pause" {
						check.OK(t, r.Group("g").Pause(t.Context()))
					}
					pass(3 * time.Hour)
					check.OK(t, r.Group("g").Resume(t.Context()))
					pass(9 * time.Hour)
					check.Equal(t, "handled", r.Stats().Handled, 30)
					check.OK(t, r.Close(t.Context()))
					if held := time.Duration(b.longest.Load()); held > b.can.MaxHold {
						t.Errorf("a delivery was unsettled for %v", held)
					}
				})
			})
		}
	}
}

// handledIn20Seconds begins to count once the members' shares have had time to settle.
func handledIn20Seconds(seen *check.Record[int]) int {
	pass(5 * time.Second)
	before := len(seen.All())
	pass(20 * time.Second)
	return len(seen.All()) - before
}

func TestMembersThatHaveWorkShareTheRate(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		s.Rate = 50
		var seen check.Record[int]
		members := []*rig{r, open(t, r.broker.peer(), eventbus.Config{}), open(t, r.broker.peer(), eventbus.Config{})}
		for _, m := range members {
			m.route(s, recording(&seen))
		}
		r.count(0, 10_000)
		wantRate := func(when string) {
			t.Helper()
			if n := handledIn20Seconds(&seen); n < 950 || n > 1050 {
				t.Errorf("%s, the group handled %d events in 20 s; want 1,000", when, n)
			}
		}
		wantRate("with three members")
		r.wantState(eventbus.ConsumerRunning)
		check.OK(t, members[2].broker.Close(t.Context()))
		wantRate("after one has died")
		check.OK(t, members[1].Close(t.Context()))
		wantRate("after another has left")
		open(t, r.broker.peer(), eventbus.Config{}).route(s, recording(&seen))
		wantRate("after a new one has joined")
	})
}

// Two members handle three events each for every four of the first. What they leave unused falls when it takes that up.
func TestTheRateHoldsWhenMembersFollowThePaceOfTheBusiest(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		const events = 2000
		s := eventbus.Subscription{Group: "g", Rate: 50, Concurrency: 1}
		var seen check.Record[int]
		turns, led := []chan struct{}{make(chan struct{}, events), make(chan struct{}, events)}, 0
		r.route(s, number.Route(func(_ context.Context, n int) error {
			if led++; led%4 != 0 {
				turns[0] <- struct{}{}
				turns[1] <- struct{}{}
			}
			seen.Add(n)
			return nil
		}))
		over, end := context.WithCancel(t.Context())
		defer end()
		for _, turn := range turns {
			open(t, r.broker.peer(), eventbus.Config{}).route(s, number.Route(func(_ context.Context, n int) error {
				select {
				case <-turn:
					seen.Add(n)
				case <-over.Done():
				}
				return nil
			}))
		}
		r.count(0, events)
		if n := handledIn20Seconds(&seen); n < 980 || n > 1020 {
			t.Errorf("the group handled %d events in 20 s; want 1,000", n)
		}
	})
}

func TestAnOutageUnderABreakerCostsNoAttempt(t *testing.T) {
	for _, events := range []int{8, 1000} {
		bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
			var seen check.Record[int]
			var calls atomic.Int32
			s.Breaker, s.Concurrency = &eventbus.Breaker{}, 4
			back := time.Now().Add(time.Hour)
			r.route(s, number.Route(func(ctx context.Context, n int) error {
				if calls.Add(1); time.Now().Before(back) {
					return errBoom
				}
				check.Equal(t, "the attempt", eventbus.DeliveryFrom(ctx).Attempt, 1)
				seen.Add(n)
				return nil
			}))
			r.count(0, events)
			pass(59 * time.Minute)
			r.wantState(eventbus.ConsumerBreakerOpen, `group "g"`, "59m", "boom")
			if n := calls.Load(); n > 150 {
				t.Errorf("the handler was called %d times in the outage", n)
			}
			pass(2 * time.Minute)
			r.wantState(eventbus.ConsumerRunning)
			check.List(t, "handled", sorted(seen.All()), span(0, events)...)
			check.Equal(t, "warnings", r.log.Count("breaker is open"), 1)
			if s.Ordered {
				wantKeyOrder(t, seen.All())
			}
		})
	}
}

func TestAFewPoisonEventsDoNotOpenTheBreaker(t *testing.T) {
	for _, events := range []int{5, 500} {
		bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
			s.Breaker = &eventbus.Breaker{}
			r.route(s, number.Route(func(_ context.Context, n int) error {
				if n < 5 {
					return errBoom
				}
				return nil
			}))
			r.count(0, events)
			pass(5 * time.Minute)
			check.List(t, "dead letters", r.deadNumbers(), span(0, 5)...)
			check.Equal(t, "warnings", r.log.Count("breaker is open"), 0)
		})
	}
}

func TestPoisonEventsDoNotKeepTheBreakerOpen(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		s.Breaker = &eventbus.Breaker{}
		back := time.Now().Add(10 * time.Minute)
		r.route(s, number.Route(func(_ context.Context, n int) error {
			if n < 5 || time.Now().Before(back) {
				return errBoom
			}
			return nil
		}))
		r.count(0, 500)
		pass(20 * time.Minute)
		r.wantState(eventbus.ConsumerRunning)
		check.List(t, "dead letters", r.deadNumbers(), span(0, 5)...)
		check.Equal(t, "handled", r.Stats().Handled, 495)
	})
}

// released is a transport with only what the first release had.
type released struct{ *broker }

func (r released) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	c, err := r.broker.Subscribe(ctx, s)
	return struct{ transport.Consumer }{c}, err
}

func TestWhatAnOlderTransportCannotDoIsRefusedByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t, memory.Config{})
		b.can.Coordinator, b.can.MaxHold = nil, time.Hour
		bus, err := eventbus.New(released{b}, eventbus.Config{Logger: slog.New(slog.DiscardHandler)})
		check.OK(t, err)
		r, back := &rig{Bus: bus, t: t, broker: b}, time.Now().Add(time.Hour)
		route := number.Route(func(context.Context, int) error {
			if time.Now().Before(back) {
				return errBoom
			}
			return nil
		})
		for name, s := range map[string]eventbus.Subscription{"Rate": {Rate: 1}, "Breaker": {Ordered: true, Breaker: &eventbus.Breaker{}}} {
			s.Group = name
			_, err := bus.SubscribeRoutes(t.Context(), s, route)
			check.Is(t, err, eventbus.ErrUnsupported)
			check.Names(t, err, name)
		}
		r.route(eventbus.Subscription{Group: "g", Breaker: &eventbus.Breaker{}}, route)
		check.Is(t, bus.Group("g").Pause(t.Context()), eventbus.ErrUnsupported)
		r.count(0, 100)
		pass(2 * time.Hour)
		check.Equal(t, "handled", r.Stats().Handled, 100)
		check.OK(t, r.Close(t.Context()))
	})
}

func TestOneSuccessInAnOutageCostsTheCaughtEventsNothing(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		s.Breaker = &eventbus.Breaker{}
		back := time.Now().Add(time.Hour)
		r.route(s, number.Route(func(_ context.Context, n int) error {
			if n != 9 && time.Now().Before(back) {
				return errBoom
			}
			return nil
		}))
		r.count(0, 9)
		pass(30 * time.Minute)
		r.count(9, 10)
		pass(time.Hour)
		check.Equal(t, "handled", r.Stats().Handled, 10)
	})
}

func TestAnOrderedPoisonEventEndsUnderALowRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t, memory.Config{})
		b.can.MaxHold = 2 * time.Minute
		r := open(t, b, eventbus.Config{})
		r.route(eventbus.Subscription{Group: "g", Ordered: true, Rate: 0.05}, number.Route(func(_ context.Context, n int) error {
			if n == 0 {
				return errBoom
			}
			return nil
		}))
		r.count(0, 100)
		pass(15 * time.Minute)
		check.List(t, "dead letters", r.deadNumbers(), 0)
	})
}

func TestKeysThatRetryInPlaceStarveNoOther(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.route(eventbus.Subscription{Group: "g", Ordered: true}, number.Route(func(_ context.Context, n int) error {
			if time.Sleep(2 * time.Second); n < 2 {
				return eventbus.ErrUnavailable
			}
			return nil
		}))
		r.count(0, 2)
		pass(time.Minute)
		r.count(2, 10)
		pass(time.Minute)
		check.Equal(t, "handled", r.Stats().Handled, 8)
	})
}
