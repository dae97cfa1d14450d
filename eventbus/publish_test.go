package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestPublishStampsACopyAndMiddlewareCannotReachTheOriginal(t *testing.T) {
	tag := func(name string) middleware.Publish {
		return func(next eventbus.Publisher) eventbus.Publisher {
			return transport.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
				msgs[0].Headers["via"] += name + msgs[0].Source
				return next.Publish(ctx, msgs...)
			})
		}
	}
	for via, links := range map[string][]middleware.Publish{"": nil, "1shop2shop": {tag("1"), tag("2")}} {
		run(t, eventbus.Config{Service: "shop", Lifetime: time.Hour, PublishMiddleware: links}, func(t *testing.T, r *rig) {
			got := make(chan *eventbus.Message, 1)
			r.subscribe(eventbus.Subscription{}, func(_ context.Context, m *eventbus.Message) error { got <- m; return nil })
			mine := &eventbus.Message{Topic: "t", Headers: map[string]string{}}
			check.OK(t, r.Publish(t.Context(), mine))
			check.Equal(t, "the caller's message", fmt.Sprint(mine), fmt.Sprint(&eventbus.Message{Topic: "t"}))
			m := <-got
			check.Equal(t, "ID's length", len(m.ID), 36)
			check.List(t, "source and header", []string{m.Source, m.Headers["via"]}, "shop", via)
			check.List(t, "times", []time.Time{m.Time, m.ExpiresAt}, time.Now(), time.Now().Add(time.Hour))
		})
	}
}

func TestMiddlewareCanSetAHeaderOnAnEventThatHasNone(t *testing.T) {
	tag := func(next eventbus.Publisher) eventbus.Publisher {
		return eventbus.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
			msgs[0].Headers["tenant"] = "acme"
			return next.Publish(ctx, msgs...)
		})
	}
	run(t, eventbus.Config{Service: "shop", PublishMiddleware: []eventbus.PublishMiddleware{tag}}, func(t *testing.T, r *rig) {
		got := make(chan string, 1)
		r.subscribe(eventbus.Subscription{}, func(_ context.Context, m *eventbus.Message) error { got <- m.Headers["tenant"]; return nil })
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "t"}))
		check.Equal(t, "the header", <-got, "acme")
	})
}

func TestAWrongAddressShowsAtOnce(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		check.Equal(t, "state", r.Stats().Status.State, transport.Idle)
		r.broker.SetDown(true)
		check.Names(t, r.Connect(t.Context()), "memory broker is down")
		check.Names(t, r.Publish(t.Context(), &eventbus.Message{Topic: "t"}), "memory broker is down")
	})
}

func TestNoEventOvertakesAHeldOneAndStatsShowTheGap(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{}, succeed)
		r.publish("1")
		r.broker.SetDown(true)
		r.publish("2", "3")
		pass(time.Minute)
		s := r.Stats()
		check.Equal(t, "counts", s.Stats, buffer.Stats{Accepted: 3, Confirmed: 1, Held: 2, Bytes: 74})
		check.Equal(t, "state", s.Status.State, transport.Down)
		check.Is(t, s.Status.Err, eventbus.ErrUnavailable)
		check.Is(t, r.Publish(eventbus.Confirmed(within(t, time.Second)), &eventbus.Message{Topic: "x"}), context.DeadlineExceeded)

		r.broker.SetDown(false)
		r.publish("4")
		check.List(t, "handled", m.topics(), "1", "2", "3", "4")
		check.OK(t, r.Flush(t.Context()))
		check.Equal(t, "outages", r.Stats().Outages, 1)
		check.Contains(t, r.log.String(), "broker unavailable", "broker is back")
	})
}

func TestABadEventFailsAloneEvenInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t, memory.Config{})
		b.can.Check = func(m *eventbus.Message) error {
			if len(m.Body) > 10 {
				return fmt.Errorf("%w: too large", eventbus.ErrPermanent)
			}
			return nil
		}
		r := open(t, b, eventbus.Config{})
		m := r.subscribe(eventbus.Subscription{}, succeed)
		b.SetDown(true)
		errs := transport.Outcomes(r.Publish(t.Context(), []*eventbus.Message{
			{Topic: "1"}, nil, {Topic: "a.*"}, {Topic: "big", Body: make([]byte, 11)}, {Topic: "old", ExpiresAt: time.Now()}, {Topic: "2"},
		}...), 6)
		check.OK(t, errors.Join(errs[0], errs[5]))
		for i, want := range []string{"nil", "wildcard", "too large", "expired"} {
			check.Names(t, errs[i+1], want)
			check.Is(t, errs[i+1], eventbus.ErrPermanent)
		}
		b.SetDown(false)
		check.List(t, "handled", m.topics(), "1", "2")
	})
}

func TestTheBusWorksAgainOnceAFullGroupHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := open(t, newBroker(t, memory.Config{MaxEvents: 1}), eventbus.Config{})
		m := r.subscribe(eventbus.Subscription{}, work(time.Second))
		r.publish("1")
		check.Is(t, r.Publish(t.Context(), &eventbus.Message{Topic: "2"}), eventbus.ErrQuota)
		pass(time.Second)
		r.publish("3")
		check.List(t, "handled", m.topics(), "1", "3")
	})
}

func TestFlushAndTheBusLogReportADrop(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		check.OK(t, r.Connect(t.Context()))
		r.broker.SetDown(true)
		r.publish("t")
		check.Is(t, r.Flush(t.Context()), buffer.ErrDropped)
		check.Contains(t, r.log.String(), "reason=expired")
	})
}

func TestUnroutedEventsAreCountedAndLoggedOncePerTopic(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.publish("a", "a", "b")
		check.Equal(t, "unrouted", r.Stats().Unrouted, 3)
		check.Equal(t, "lines", r.log.Count("no group is subscribed"), 2)
	})
}

func TestTheTransportsProblemsAndBlocksAreCountedAndLogged(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		check.OK(t, r.Connect(t.Context()))
		r.broker.observer.Problem(errBoom)
		r.broker.observer.Status(transport.Status{State: transport.Blocked})
		check.Equal(t, "stats", r.Stats(), eventbus.Stats{Problems: 1, Outages: 1, Status: transport.Status{State: transport.Blocked}})
		synctest.Wait()
		check.Contains(t, r.log.String(), "error=boom", "state=blocked")
	})
}

func TestBodiesAreLoggedOnlyOnRequest(t *testing.T) {
	for bodies, want := range map[bool]int{false: 0, true: 2} {
		run(t, eventbus.Config{LogBodies: bodies}, func(t *testing.T, r *rig) {
			r.subscribe(eventbus.Subscription{}, succeed)
			check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "t", Body: []byte(`["private"]`)}))
			synctest.Wait()
			check.Equal(t, "bodies logged", r.log.Count("private"), want)
		})
	}
}
