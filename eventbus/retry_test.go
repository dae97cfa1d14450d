package eventbus_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func TestAFailingEventIsRetriedOnScheduleAndThenDeadLettered(t *testing.T) {
	type policy = middleware.RetryPolicy
	for name, c := range map[string]struct {
		bus, own policy
		want     string
	}{
		"default":             {want: "[0s 1s 11s 1m11s]"},
		"none":                {bus: policy{Retries: new(0)}, want: "[0s]"},
		"five minutes":        {bus: delays(5 * time.Minute), want: "[0s 5m0s 10m0s 15m0s]"},
		"longer":              {own: delays(time.Hour, 24*time.Hour), want: "[0s 1h0m0s 25h0m0s 49h0m0s]"},
		"exponential":         {own: policy{Retries: new(4), Delays: middleware.Exponential(time.Second, 5*time.Second)}, want: "[0s 1s 3s 7s 12s]"},
		"own count":           {bus: policy{Retries: new(9), Delays: []time.Duration{time.Minute}}, own: policy{Retries: new(1)}, want: "[0s 1m0s]"},
		"own delay":           {bus: policy{Retries: new(1)}, own: delays(time.Minute), want: "[0s 1m0s]"},
		"none, against three": {bus: policy{Retries: new(3)}, own: policy{Retries: new(0)}, want: "[0s]"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, eventbus.Config{Retry: c.bus}, func(t *testing.T, r *rig) {
				m, began := r.subscribe(eventbus.Subscription{Retry: c.own}, fail), time.Now()
				r.publish("t")
				pass(100 * time.Hour)
				var times []time.Duration
				for i, a := range m.attempts() {
					times = append(times, a.at)
					check.Equal(t, "attempt", a.number, i+1)
				}
				check.Equal(t, "times", fmt.Sprint(times), c.want)
				dead := r.deadLetter()
				check.Equal(t, "dead letter", dead, transport.Dead{Message: dead.Message, Cause: "boom", Attempts: len(times), Time: began.Add(slices.Max(times))})
				r.wantSettled(settled{retried: int64(len(times) - 1), dead: 1})
			})
		})
	}
}

func TestMinusOneRetriesWithoutEnd(t *testing.T) {
	run(t, eventbus.Config{Retry: middleware.RetryPolicy{Retries: new(-1)}}, func(_ *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{}, fail)
		r.publish("t")
		pass(time.Hour)
		r.wantSettled(settled{retried: 62})
	})
}

func TestARetryHoldsUpNoOtherEventAndReachesNoOtherGroup(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		other := r.subscribe(eventbus.Subscription{Group: "other"}, succeed)
		m := r.subscribe(eventbus.Subscription{Prefetch: 1}, func(ctx context.Context, m *eventbus.Message) error {
			if m.Topic == "bad" && eventbus.DeliveryFrom(ctx).Attempt == 1 {
				m.Topic = "scribbled"
				return eventbus.RetryAfter(errBoom, time.Hour)
			}
			return nil
		})
		r.publish("bad", "good")
		pass(2 * time.Hour)
		check.List(t, "attempts", m.attempts(), attempt{"bad", 1, 0}, attempt{"good", 1, 0}, attempt{"bad", 2, time.Hour})
		check.List(t, "the other group", other.topics(), "bad", "good")
	})
}

func TestARetryOutlivesItsBus(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{}, fail)
		r.publish("t")
		next := open(t, r.broker.peer(), eventbus.Config{}).subscribe(eventbus.Subscription{}, succeed)
		check.OK(t, r.Close(t.Context()))
		pass(time.Minute)
		check.List(t, "attempts", next.attempts(), attempt{"t", 2, time.Second})
	})
}

func TestEachKindOfFailureEndsInDeadLettersWithItsCause(t *testing.T) {
	panics := func(context.Context, *eventbus.Message) error { panic("oops") }
	for name, c := range map[string]struct {
		sub      eventbus.Subscription
		handler  eventbus.Handler
		attempts int
		cause    string
	}{
		"Permanent":           {handler: func(context.Context, *eventbus.Message) error { return eventbus.Permanent(errBoom) }, attempts: 1, cause: "boom"},
		"RetryAfter":          {handler: func(context.Context, *eventbus.Message) error { return eventbus.RetryAfter(errBoom, 0) }, attempts: 4, cause: "boom"},
		"panic":               {handler: panics, attempts: 4, cause: "retry_test.go"},
		"panic in middleware": {eventbus.Subscription{Middleware: []middleware.Handle{func(eventbus.Handler) eventbus.Handler { return panics }}}, succeed, 4, "panic: oops"},
		"timeout":             {eventbus.Subscription{Timeout: time.Second}, work(time.Minute), 4, "deadline exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
				r.subscribe(c.sub, c.handler)
				r.publish("t")
				pass(time.Hour)
				check.Equal(t, "attempts", r.deadLetter().Attempts, c.attempts)
				check.Contains(t, r.deadLetter().Cause, c.cause)
				check.Equal(t, "errors logged", r.log.Count("level=ERROR"), 1)
			})
		})
	}
}

func TestAnAttemptAfterATimeoutHasAFreshContext(t *testing.T) {
	run(t, eventbus.Config{}, func(_ *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{Timeout: time.Minute}, func(ctx context.Context, m *eventbus.Message) error {
			return work(100*time.Second/time.Duration(eventbus.DeliveryFrom(ctx).Attempt))(ctx, m)
		})
		r.publish("t")
		pass(time.Hour)
		r.wantSettled(settled{retried: 1, handled: 1})
	})
}

func TestAnEventThatExpiresBetweenAttemptsIsKeptFromTheHandler(t *testing.T) {
	run(t, eventbus.Config{Lifetime: 5 * time.Second}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{}, fail)
		r.publish("t")
		pass(11 * time.Second)
		check.Equal(t, "attempts", len(m.attempts()), 2)
		check.Contains(t, r.deadLetter().Cause, "expired")
	})
}

func TestADelayThatTheTransportCannotGiveIsNeverShortened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := open(t, limited(t), eventbus.Config{Retry: delays(time.Second)})
		r.subscribe(eventbus.Subscription{}, func(context.Context, *eventbus.Message) error { return eventbus.RetryAfter(errBoom, time.Hour) })
		r.publish("t")
		check.Contains(t, r.deadLetter().Cause, "1h0m0s", "longest delay of 30s", "boom")
	})
}
