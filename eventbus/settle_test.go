package eventbus_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport/memory"
)

// relay publishes "out" with the handler's context.
func (r *rig) relay(ctx context.Context, _ *eventbus.Message) error {
	return r.Publish(ctx, &eventbus.Message{Topic: "out"})
}

// inject publishes as another process does.
func (r *rig) inject(topic string) {
	r.t.Helper()
	check.OK(r.t, r.broker.Peer().Publish(r.t.Context(), &eventbus.Message{Topic: topic}))
}

func TestADeliveryIsAcknowledgedOnlyAfterWhatItsHandlerPublishedIsConfirmed(t *testing.T) {
	run(t, eventbus.Config{Buffer: buffer.Config{Async: true}}, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{Topics: []string{"in"}}, r.relay)
		r.broker.blocked.Store(true)
		r.inject("in")
		pass(time.Minute)
		r.wantSettled(settled{})
		r.broker.blocked.Store(false)
		pass(3 * time.Second)
		r.wantSettled(settled{handled: 1})
		check.Equal(t, "confirmed", r.Stats().Confirmed, 1)
	})
}

func TestAHandlerThatCannotPublishIsReleasedAfterAPauseAtNoCost(t *testing.T) {
	for name, c := range map[string]struct {
		buffer         buffer.Config
		timeout, cycle time.Duration
	}{
		"no buffer": {buffer: buffer.Config{Size: new(0)}, cycle: time.Second},
		"MaxAge":    {cycle: 5*time.Minute + time.Second},
		"Timeout":   {timeout: 10 * time.Second, cycle: 11 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, eventbus.Config{Buffer: c.buffer, Retry: middleware.RetryPolicy{Retries: new(0)}}, func(t *testing.T, r *rig) {
				m := r.subscribe(eventbus.Subscription{Topics: []string{"in"}, Timeout: c.timeout}, r.relay)
				r.broker.blocked.Store(true)
				r.inject("in")
				pass(2 * c.cycle)
				check.List(t, "attempts", m.attempts(), attempt{"in", 1, 0}, attempt{"in", 1, c.cycle}, attempt{"in", 1, 2 * c.cycle})
				r.wantSettled(settled{released: 2})
			})
		})
	}
}

func TestAHandlerThatPublishesAfterItsTimeoutSpendsAnAttempt(t *testing.T) {
	run(t, eventbus.Config{}, func(_ *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{Timeout: time.Second}, func(ctx context.Context, m *eventbus.Message) error {
			time.Sleep(2 * time.Second)
			return r.relay(ctx, m)
		})
		r.publish("in")
		pass(time.Hour)
		r.wantSettled(settled{retried: 3, dead: 1})
	})
}

func TestLosingTheConnectionAgainAndAgainCostsNoAttempt(t *testing.T) {
	run(t, eventbus.Config{Retry: middleware.RetryPolicy{Retries: new(0)}}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{}, work(time.Second))
		r.publish("t")
		for range 50 {
			r.broker.restart()
		}
		pass(time.Second)
		check.List(t, "attempts", m.attempts(), slices.Repeat([]attempt{{"t", 1, 0}}, 51)...)
		r.wantSettled(settled{released: 50, handled: 1})
	})
}

func TestAStaleAcknowledgementSettlesNothing(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{}, func(context.Context, *eventbus.Message) error { time.Sleep(time.Second); return nil })
		r.publish("1", "2")
		r.broker.restart()
		pass(time.Minute)
		check.List(t, "handled", m.topics(), "1", "1", "2")
		r.wantSettled(settled{released: 1, handled: 2})
		check.Contains(t, r.log.String(), "handled but not acknowledged")
	})
}

func TestDeliveryLimitCatchesTheEventThatKeepsCrashingAndNotItsNeighbour(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{DeliveryLimit: 3}, work(time.Second))
		r.publish("fatal", "healthy")
		for range 3 {
			r.broker.restart()
		}
		check.List(t, "attempts", m.topics(), "fatal", "fatal", "fatal", "healthy")
		check.Contains(t, r.deadLetter().Cause, "DeliveryLimit is 3")
	})
}

func TestADeliveryWhoseCopyCannotBeStoredFreesItsWorkerAndIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := open(t, newBroker(t, memory.Config{MaxEvents: 2}), eventbus.Config{})
		m := r.subscribe(eventbus.Subscription{Retry: middleware.RetryPolicy{Retries: new(0)}}, func(_ context.Context, m *eventbus.Message) error {
			if m.Topic == "good" {
				return nil
			}
			return errBoom
		})
		r.publish("1", "2") // they fill the dead letters
		r.publish("3", "good")
		r.wantSettled(settled{dead: 2, handled: 1})
		pass(70 * time.Second)
		check.List(t, "attempts", m.topics(), "1", "2", "3", "good", "3")
		check.Contains(t, r.log.String(), "copy was not stored")
		check.OK(t, r.Close(within(t, time.Millisecond)))
	})
}

func TestAHandlersContextEndsWithItsAttemptEvenIfItNeverLooked(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var kept check.Record[context.Context]
		r.subscribe(eventbus.Subscription{}, func(ctx context.Context, _ *eventbus.Message) error { kept.Add(ctx); return nil })
		r.publish("a")
		check.Is(t, kept.All()[0].Err(), context.Canceled)
	})
}

func TestARetryInPlaceDoesNotReviveAnEarlierAttemptsContext(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var kept check.Record[context.Context]
		var live check.Record[int]
		r.subscribe(eventbus.Subscription{Ordered: true}, func(ctx context.Context, _ *eventbus.Message) error {
			kept.Add(ctx)
			live.Add(len(slices.DeleteFunc(slices.Clone(kept.All()), func(ctx context.Context) bool { return ctx.Err() != nil })))
			return errBoom
		})
		r.publishKeyed("a1")
		pass(time.Hour)
		check.List(t, "live contexts in each attempt", live.All(), 1, 1, 1, 1)
	})
}
