package eventbus_test

import (
	"context"
	"errors"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestAHandlerThatHangsIsNamed(t *testing.T) {
	for _, c := range []struct {
		name  string
		sub   eventbus.Subscription
		after time.Duration
	}{
		{"by default", eventbus.Subscription{}, time.Minute},
		{"after StuckAfter", eventbus.Subscription{StuckAfter: 10 * time.Second}, 10 * time.Second},
		{"once it ignores its Timeout", eventbus.Subscription{Timeout: 10 * time.Minute}, 10*time.Minute + 5*time.Second},
	} {
		t.Run(c.name, func(t *testing.T) {
			run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
				r.subscribe(c.sub, func(context.Context, *eventbus.Message) error { time.Sleep(time.Hour); return nil })
				r.count(7, 8)
				pass(c.after)
				r.wantState(eventbus.ConsumerRunning)
				pass(5 * time.Second)
				r.wantState(eventbus.ConsumerStuck, `group "g"`, `event "7"`, (c.after + 5*time.Second).String())
				check.Contains(t, r.log.String(), `msg="holdfast: subscription is stuck" group=g topic=n id=7`)

				probe := httptest.NewRecorder()
				r.Readiness().ServeHTTP(probe, httptest.NewRequest("GET", "/", nil))
				check.Contains(t, probe.Body.String(), `"consumers":[{"group":"g","state":"stuck","event_id":"7","topic":"n","waited_seconds":`)

				pass(time.Hour)
				r.wantState(eventbus.ConsumerRunning)
				check.Equal(t, "warnings", r.log.Count("subscription is stuck"), 1)
				check.Equal(t, "recoveries", r.log.Count("subscription is running"), 1)
			})
		})
	}
}

func TestRetriesAreStuckOnlyIfTheyBlockAKey(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		s.Retry = eventbus.RetryPolicy{Retries: new(1), Delays: []time.Duration{time.Hour}}
		r.subscribe(s, fail)
		r.count(7, 8)
		pass(2 * time.Minute)
		if s.Ordered {
			r.wantState(eventbus.ConsumerStuck, `group "g"`, `event "7"`, "blocked its key for 2m0s", "boom")
		} else {
			r.wantState(eventbus.ConsumerRunning)
		}
		pass(time.Hour)
		r.wantState(eventbus.ConsumerRunning)
	})
}

func TestAnEventThatIsReleasedForEverIsNamedAndCounted(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		r.route(s, number.Route(func(_ context.Context, n int) error {
			if n == 7 {
				return eventbus.ErrUnavailable
			}
			return nil
		}))
		r.count(7, 8)
		for range 120 { // others go on meanwhile
			r.count(1, 2)
			pass(time.Second)
		}
		r.wantState(eventbus.ConsumerStuck, `event "7"`)
		check.Equal(t, "whether releases are counted", r.Stats().Released >= 120, true)
	})
}

func TestACopyThatCannotBeStoredIsNamed(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := open(t, newBroker(t, memory.Config{MaxEvents: 1}), eventbus.Config{})
			r.subscribe(eventbus.Subscription{Ordered: ordered, Retry: eventbus.RetryPolicy{Retries: new(0)}}, fail)
			r.count(1, 2)
			r.count(2, 3) // the dead letters are full
			pass(2 * time.Minute)
			r.wantState(eventbus.ConsumerStuck, `event "2"`, "copy was not stored")
			check.Equal(t, "dead letters in the log", r.log.Count("failed for good"), 1)
		})
	}
}

func TestAClosedTransportIsFailing(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{}, succeed)
		pass(time.Hour)
		r.wantState(eventbus.ConsumerRunning)
		check.OK(t, r.broker.Close(t.Context()))
		synctest.Wait()
		h := r.Health()
		check.Equal(t, "the condition", h.Condition, eventbus.Failing)
		check.Contains(t, strings.Join(h.Reasons, "; "), "the transport is closed", `group "g"`)
		check.Contains(t, r.log.String(), "the transport was closed")
	})
}

func TestAHandlerThatOverrunsAndThenCallsATransportSpendsAnAttempt(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		s.Timeout, s.Topics = time.Second, []string{"n"}
		r.subscribe(s, func(ctx context.Context, _ *eventbus.Message) error {
			<-ctx.Done()
			return r.broker.Publish(ctx, &eventbus.Message{Topic: "late"})
		})
		r.count(0, 1)
		pass(time.Hour)
		r.wantSettled(settled{retried: 3, dead: 1})
	})
}

func TestAHandlerThatEndsItsGoroutineFailsAsAPanicDoes(t *testing.T) {
	bothOrders(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		r.route(s, number.Route(func(_ context.Context, n int) error {
			if n == 0 {
				runtime.Goexit()
			}
			return nil
		}))
		r.count(0, 20)
		pass(time.Hour)
		r.wantSettled(settled{handled: 19, retried: 3, dead: 1})
		check.Contains(t, r.deadLetter().Cause, "runtime.Goexit")
	})
}

func TestAnOnDropThatEndsItsGoroutineStopsNoLaterReport(t *testing.T) {
	var drops atomic.Int32
	cfg := eventbus.Config{Buffer: buffer.Config{Size: new(1), OnDrop: func(buffer.Drop) { drops.Add(1); runtime.Goexit() }}}
	run(t, cfg, func(t *testing.T, r *rig) {
		r.publish("first")
		r.broker.SetDown(true)
		r.publish("a", "b", "c", "d")
		r.broker.SetDown(false)
		pass(time.Minute)
		check.Equal(t, "drops", drops.Load(), 3)
		check.Contains(t, r.log.String(), "OnDrop panicked", "runtime.Goexit")
	})
}

func TestCloseIsPromptWhileHandlersRequestAFunctionOfTheSameBus(t *testing.T) {
	double := eventbus.NewFunction(eventbus.NewTopic[int]("double"), eventbus.NewTopic[int]("doubled"))
	for _, together := range []bool{false, true} {
		run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
			server := double.Route(r.Bus, func(_ context.Context, n int) (int, error) { return 2 * n, nil })
			caller := number.Route(func(ctx context.Context, n int) error {
				time.Sleep(time.Second)
				_, err := double.Request(ctx, r.Bus, n)
				return err
			})
			want := settled{handled: 2}
			if together {
				want = settled{released: 1}
				r.route(eventbus.Subscription{Group: "g", Concurrency: 2}, server, caller)
			} else {
				r.route(eventbus.Subscription{Group: "server"}, server)
				r.route(eventbus.Subscription{Group: "g"}, caller)
			}
			r.count(0, 1)
			began := time.Now()
			check.OK(t, r.Close(t.Context()))
			check.Equal(t, "the time that Close took", time.Since(began), time.Second)
			r.wantSettled(want)
		})
	}
}

func TestAFlushThatTimesOutDoesNotSayThatTheBusIsClosed(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.publish("first")
		r.broker.SetDown(true)
		r.publish("held")
		err := r.Flush(within(t, time.Second))
		check.Is(t, err, context.DeadlineExceeded)
		check.Equal(t, "whether it matches ErrClosed", errors.Is(err, eventbus.ErrClosed), false)
	})
}

func TestARequestStaysOutOfTheBufferWhenMiddlewareAddsAnEvent(t *testing.T) {
	audit := func(next eventbus.Publisher) eventbus.Publisher {
		return eventbus.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
			return next.Publish(ctx, append(msgs, &eventbus.Message{Topic: "audit"})...)
		})
	}
	run(t, eventbus.Config{PublishMiddleware: []eventbus.PublishMiddleware{audit}}, func(t *testing.T, r *rig) {
		check.OK(t, r.Connect(t.Context()))
		r.broker.blocked.Store(true)
		_, err := r.Request(t.Context(), &eventbus.Message{Topic: "ask"})
		check.Is(t, err, eventbus.ErrUnavailable)
		check.Equal(t, "held events", r.Stats().Held, 1)
	})
}

func TestATopicsMessageTakesAHeader(t *testing.T) {
	m, err := number.Message(1)
	check.OK(t, err)
	m.Headers["tenant"] = "a"
	check.OK(t, m.Validate())
}
