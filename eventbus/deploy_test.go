package eventbus_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func bothKinds(t *testing.T, test func(t *testing.T, r *rig, older, newer eventbus.Subscription)) {
	for _, ordered := range []bool{false, true} {
		t.Run("Ordered="+strconv.FormatBool(ordered), func(t *testing.T) {
			run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
				older := eventbus.Subscription{Topics: []string{"old"}, Ordered: ordered, Breaker: &eventbus.Breaker{Failures: 1}}
				newer := older
				newer.Topics = []string{"old", "new"}
				check.OK(t, r.subscribe(newer, succeed).Stop(t.Context()))
				test(t, r, older, newer)
			})
		})
	}
}

func TestAnEventWaitsAtNoCostForAMemberThatHandlesIt(t *testing.T) {
	bothKinds(t, func(t *testing.T, r *rig, older, newer eventbus.Subscription) {
		old := r.subscribe(older, succeed)
		r.publish("new", "old")
		pass(9 * time.Minute)
		check.Equal(t, "whether the key has gone on", len(old.attempts()) > 0, !older.Ordered)
		if released := r.Stats().Released; released > 70 {
			t.Errorf("the event came %d times in 9 minutes", released)
		}
		got := r.subscribe(newer, succeed)
		pass(time.Minute)
		if first := got.attempts()[0]; first.topic != "new" || first.number != 1 {
			t.Errorf("the newer member began with %+v", first)
		}
		check.Equal(t, "health", r.Health().Condition, eventbus.Healthy)
		check.Equal(t, "events handled", r.Stats().Handled, 2)
		check.Equal(t, "failures", r.Stats().Retried+r.Stats().DeadLettered, 0)
	})
}

func TestAnEventThatNoMemberHandlesIsReportedAndThenDeadLettered(t *testing.T) {
	bothKinds(t, func(t *testing.T, r *rig, older, _ eventbus.Subscription) {
		r.subscribe(older, succeed)
		r.publish("new")
		pass(9 * time.Minute)
		check.Equal(t, "warnings", r.log.Count("no member is known to handle this topic"), 1)
		check.Equal(t, "health", r.Health().Condition, eventbus.Degraded)
		check.Equal(t, "the topic that is stuck", r.Health().Consumers[0].Topic, "new")
		check.Equal(t, "dead letters", r.Stats().DeadLettered, 0)
		pass(2 * time.Minute)
		check.Contains(t, r.deadLetter().Cause, `no handler for topic "new"`, "10m0s", "unbind")
		check.Equal(t, "health", r.Health().Condition, eventbus.Healthy)

		pass(time.Minute) // the next rollback has the whole wait again
		r.publish("new")
		pass(9 * time.Minute)
		check.Equal(t, "dead letters", r.Stats().DeadLettered, 1)
	})
}

func TestALongCanaryDeployDeadLettersNothing(t *testing.T) {
	bothKinds(t, func(t *testing.T, r *rig, older, newer eventbus.Subscription) {
		r.subscribe(older, succeed)
		r.subscribe(older, succeed)
		canary := r.subscribe(newer, succeed)
		for range 200 {
			r.publish("new")
			pass(5 * time.Second)
		}
		check.Equal(t, "events of the canary", len(canary.attempts()), 200)
		check.Equal(t, "health", r.Health().Condition, eventbus.Healthy)
		check.Equal(t, "warnings", r.log.Count("level=WARN"), 0)
	})
}

func TestTheWaitingEventsOfAnUnboundTopicAreDiscardedAndCounted(t *testing.T) {
	bothKinds(t, func(t *testing.T, r *rig, older, _ eventbus.Subscription) {
		old := r.subscribe(older, succeed)
		r.publish("new", "old")
		check.OK(t, r.Group("g").Unbind(t.Context(), "new"))
		r.publish("new")
		pass(time.Hour)
		check.List(t, "handled", old.topics(), "old")
		check.Equal(t, "skipped", r.Stats().Skipped, 1)
		check.Equal(t, "dead letters", r.Stats().DeadLettered, 0)
	})
}

func TestReplayingADeadLetterOfAnUnboundTopicDoesNotDestroyIt(t *testing.T) {
	bothKinds(t, func(t *testing.T, r *rig, older, _ eventbus.Subscription) {
		r.subscribe(older, succeed)
		r.publish("new")
		pass(time.Hour)
		check.OK(t, r.Group("g").Unbind(t.Context(), "new"))
		_, err := r.Group("g").Replay(t.Context(), eventbus.DeadFilter{All: true})
		check.OK(t, err)
		check.Contains(t, r.deadLetter().Cause, "has been unbound")
	})
}

func TestAPoisonEventSpendsItsAttemptsThoughItsPartitionKeepsMoving(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		poisoned := r.subscribe(eventbus.Subscription{Topics: []string{"x"}, Ordered: true}, fail)
		r.subscribe(eventbus.Subscription{Topics: []string{"y"}, Ordered: true}, succeed)
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "x", Key: "poison"}))
		for range 100 {
			check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "y", Key: "k"}))
			pass(time.Second)
		}
		check.Equal(t, "the dead letter's attempts", r.deadLetter().Attempts, 4)
		if n := len(poisoned.attempts()); n > 20 { // one that meets a move does not count, and is made again
			t.Errorf("the handler ran %d times", n)
		}
	})
}

// Two members that each lack a topic would otherwise take a partition from each other for ever.
func TestAMemberFinishesEarlierEventsBeforeItYieldsAPartition(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		s := eventbus.Subscription{Topics: []string{"new"}, Ordered: true, Concurrency: 4}
		check.OK(t, r.subscribe(s, succeed).Stop(t.Context()))
		old := r.subscribe(eventbus.Subscription{Topics: []string{"old"}, Ordered: true, Concurrency: 4}, work(5*time.Second))
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "old", Key: "a"}, &eventbus.Message{Topic: "new", Key: "b"}))
		newer := r.subscribe(s, succeed)
		pass(time.Minute)
		check.List(t, "the older member's attempts", old.topics(), "old")
		check.List(t, "the newer member's attempts", newer.topics(), "new")
	})
}

// noRetries is a transport that cannot tell who handles what, and has no place for a retry to wait in.
type noRetries struct{ *broker }

func (b noRetries) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	c, err := b.broker.Subscribe(ctx, s)
	return refusesRetries{c}, err
}

type refusesRetries struct{ transport.Consumer }

func (c refusesRetries) Receive(ctx context.Context) (*transport.Delivery, error) {
	d, err := c.Consumer.Receive(ctx)
	if err != nil {
		return nil, err
	}
	wrapped := *d
	wrapped.Settle = func(ctx context.Context, o transport.Settlement) error {
		if o.Action == transport.Retry {
			return transport.ErrPermanent
		}
		return d.Settle(ctx, o)
	}
	return &wrapped, nil
}

func TestAnUnmatchedEventThatCannotWaitInTheBrokerIsNoHotLoop(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		check.OK(t, r.subscribe(eventbus.Subscription{Topics: []string{"new"}}, succeed).Stop(t.Context()))
		bus, err := eventbus.New(noRetries{r.broker.peer()}, eventbus.Config{Logger: r.log.Logger()})
		check.OK(t, err)
		defer bus.Close(context.Background())
		_, err = bus.Subscribe(t.Context(), eventbus.Subscription{Group: "g", Topics: []string{"old"}, UnmatchedWait: 5 * time.Second, Retry: eventbus.RetryPolicy{Retries: new(0)}}, succeed)
		check.OK(t, err)
		r.publish("new")
		pass(time.Minute)
		check.Equal(t, "deliveries before the last", bus.Stats().Released, 5)
		check.Equal(t, "dead letters", bus.Stats().DeadLettered, 1)
		check.Contains(t, r.deadLetter().Cause, "no handler")
	})
}
