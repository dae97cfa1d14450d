package eventbus_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport/memory"
)

// publishKeyed sends one event per topic, whose first letter is its key.
func (r *rig) publishKeyed(topics ...string) {
	for _, topic := range topics {
		check.OK(r.t, r.Publish(r.t.Context(), &eventbus.Message{Topic: topic, Key: topic[:1]}))
		synctest.Wait()
	}
}

func failing(topic string, err error) eventbus.Handler {
	return func(_ context.Context, m *eventbus.Message) error {
		if m.Topic != topic {
			return nil
		}
		m.Topic = "changed" // which the next attempt must not see
		return err
	}
}

func TestAnOrderedKeyRetriesInPlaceAndGoesOnAfterItsDeadLetter(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{Ordered: true}, failing("a1", errBoom))
		r.publishKeyed("a1", "a2", "b1")
		pass(time.Hour)
		const s = time.Second
		check.List(t, "attempts", m.attempts(),
			attempt{"a1", 1, 0}, attempt{"b1", 1, 0}, attempt{"a1", 2, s}, attempt{"a1", 3, 11 * s}, attempt{"a1", 4, 71 * s}, attempt{"a2", 1, 71 * s})
		check.Equal(t, "attempts of the dead letter", r.deadLetter().Attempts, 4)
		r.wantSettled(settled{handled: 2, retried: 3, dead: 1})
	})
}

func TestOrderedKeysRunInParallelUpToConcurrency(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{Ordered: true, Concurrency: 2}, work(time.Second))
		r.publishKeyed("a1", "a2", "b1", "c1")
		check.List(t, "running", m.topics(), "a1", "b1")
		pass(time.Second)
		check.Equal(t, "started", len(m.topics()), 4)
	})
}

func TestOtherKeysGoOnUntilThePrefetchIsFull(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{Ordered: true, Prefetch: 3}, failing("a1", errBoom))
		r.publishKeyed("a1", "a2", "b1", "a3", "b2")
		check.List(t, "handled", m.topics(), "a1", "b1")
	})
}

func TestAnOrderedEventWhosePublishFailsKeepsItsPlaceAndItsAttempts(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{Ordered: true}, failing("a1", eventbus.ErrUnavailable))
		r.publishKeyed("a1", "a2")
		pass(2 * time.Second)
		check.List(t, "attempts", m.attempts(), attempt{"a1", 1, 0}, attempt{"a1", 1, time.Second}, attempt{"a1", 1, 2 * time.Second})
	})
}

func TestStoppingHandsAKeyOverInOrderWithoutWaitingOutItsRetry(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		old := r.subscribe(eventbus.Subscription{Ordered: true}, failing("a1", errBoom))
		r.publishKeyed("a1", "a2")
		young := open(t, r.broker.peer(), eventbus.Config{}).subscribe(eventbus.Subscription{Ordered: true}, succeed)
		r.publishKeyed("a3")
		check.List(t, "taken early", young.topics())
		check.OK(t, old.Stop(t.Context()))
		check.List(t, "the old member's", old.topics(), "a1")
		check.List(t, "the new member's", young.attempts(), attempt{"a1", 1, 0}, attempt{"a2", 1, 0}, attempt{"a3", 1, 0})
	})
}

func TestARedeliveryWaitsForTheHandlerThatLostIt(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{Ordered: true, Concurrency: 2}, func(context.Context, *eventbus.Message) error {
			time.Sleep(time.Second) // deaf to its context
			return nil
		})
		r.publishKeyed("a1", "a2")
		r.broker.restart()
		pass(time.Minute)
		check.List(t, "attempts", m.attempts(), attempt{"a1", 1, 0}, attempt{"a1", 1, time.Second}, attempt{"a2", 1, 2 * time.Second})
	})
}

func TestOrderedRetriesThatCouldOutlastTheAckTimeoutAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t, memory.Config{})
		b.can.MaxHold = 15 * time.Minute
		r := open(t, b, eventbus.Config{})
		subscribe := func(retries int, delay time.Duration) error {
			policy := middleware.RetryPolicy{Retries: &retries, Delays: []time.Duration{delay}}
			_, err := r.Subscribe(t.Context(), eventbus.Subscription{Group: "other", Topics: []string{"n"}, Ordered: true, Retry: policy}, succeed)
			return err
		}
		check.OK(t, subscribe(3, 5*time.Minute))
		check.OK(t, subscribe(-1, 15*time.Minute))
		check.Names(t, subscribe(4, 5*time.Minute), "Ordered", "1200 s", "15m")
		check.Is(t, subscribe(-1, 16*time.Minute), eventbus.ErrUnsupported)

		r.subscribe(eventbus.Subscription{Ordered: true}, failing("a1", eventbus.RetryAfter(errBoom, time.Hour)))
		r.publishKeyed("a1")
		check.Contains(t, r.deadLetter().Cause, "1h0m0s", "15m")
	})
}

func TestOrderedSettingsThatCannotBeHonouredAreRefused(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		for name, s := range map[string]eventbus.Subscription{
			"DeliveryLimit":    {Ordered: true, DeliveryLimit: 3},
			"Partitions is 65": {Ordered: true, Partitions: 65},
			"only an ordered":  {Partitions: 2},
		} {
			s.Group, s.Topics = "g", []string{"n"}
			_, err := r.Subscribe(t.Context(), s, succeed)
			check.Names(t, err, name)
		}
	})
}
