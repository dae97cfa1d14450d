package eventbus_test

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func failIfBad(_ context.Context, m *eventbus.Message) error {
	if m.Topic == "bad" {
		return errBoom
	}
	return nil
}

func TestAReadOnlyGroupRetriesInPlaceAndHandsOverItsDeadLetters(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var kept check.Record[eventbus.Dead]
		m := r.subscribe(eventbus.Subscription{ReadOnly: &eventbus.ReadOnly{DeadLetter: func(_ context.Context, d eventbus.Dead) error {
			if kept.Add(d); len(kept.All()) == 1 {
				panic("the table is away")
			}
			return nil
		}}}, failIfBad)
		r.publish("bad", "good")
		check.List(t, "events of one key, which is not ordered", m.topics(), "bad", "good")
		pass(time.Hour)
		check.List(t, "attempts", m.attempts()[2:], attempt{"bad", 2, time.Second}, attempt{"bad", 3, 11 * time.Second}, attempt{"bad", 4, 71 * time.Second})
		if dead := kept.All(); len(dead) != 2 || dead[1].Message.Topic != "bad" || dead[1].Attempts != 4 || dead[1].Cause != "boom" {
			t.Errorf("DeadLetter was given %+v", dead)
		}
		status, err := r.Group("g").Status(t.Context())
		check.OK(t, err)
		check.Equal(t, "the group", status, eventbus.GroupStatus{Members: 1})
	})
}

func TestAReadOnlyGroupsRetryAndPostponementStayWithTheMember(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{ReadOnly: &eventbus.ReadOnly{}, Prefetch: 1}, func(ctx context.Context, m *eventbus.Message) error {
			switch d := eventbus.DeliveryFrom(ctx); {
			case m.Topic == "late" && d.Attempt == 1:
				return errBoom
			case m.Topic == "late" && d.PostponedAt.IsZero():
				return eventbus.Postpone(ctx, nil, time.Minute)
			}
			return nil
		})
		r.publish("late", "next")
		pass(time.Hour)
		check.List(t, "attempts", m.attempts(),
			attempt{"late", 1, 0}, attempt{"late", 2, time.Second}, attempt{"late", 2, 61 * time.Second}, attempt{"next", 1, 61 * time.Second})
	})
}

func TestAReadOnlyGroupWithNoDeadLettersKeepsTheEventAndSaysSo(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{ReadOnly: &eventbus.ReadOnly{}, Retry: eventbus.RetryPolicy{Retries: new(0)}}, failIfBad)
		r.publish("bad")
		pass(10 * time.Minute)
		check.Equal(t, "attempts", len(m.attempts()), 11)
		check.Contains(t, r.Health().Consumers[0].Reason, "retried in place", "ReadOnly has no DeadLetter", "boom")
		check.OK(t, m.Stop(t.Context()))
		check.List(t, "what the next member gets", r.subscribe(eventbus.Subscription{}, succeed).topics(), "bad")
	})
}

func TestSettingsForJoiningThatCannotBeHonouredAreRefusedByName(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		for name, s := range map[string]eventbus.Subscription{
			"keeps no history": {Start: eventbus.Start{Oldest: true}},
			"UnmatchedWait":    {UnmatchedWait: -1},
			"Rate":             {ReadOnly: &eventbus.ReadOnly{}, Rate: 1},
			"DeliveryLimit":    {ReadOnly: &eventbus.ReadOnly{}, DeliveryLimit: 3},
			"Foreign.Type":     {Foreign: &eventbus.Foreign{Topics: []string{"b"}}},
		} {
			s.Group, s.Topics = "g", []string{"a"}
			_, err := r.Subscribe(t.Context(), s, succeed)
			check.Names(t, err, name)
		}
	})
}
