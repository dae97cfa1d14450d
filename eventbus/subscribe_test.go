package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestEachGroupGetsEveryMatchingEventOnce(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.publish("user.early")
		one := r.subscribe(eventbus.Subscription{Group: "one", Topics: []string{"user.*"}}, succeed)
		many := r.subscribe(eventbus.Subscription{Group: "many", Topics: []string{"user.#", "#.created"}}, succeed)
		r.publish("user.created", "user", "user.a.b", "post.created", "post.liked")
		check.List(t, "user.*", one.topics(), "user.created")
		check.List(t, "user.# and #.created", many.topics(), "user.created", "user", "user.a.b", "post.created")
		r.wantSettled(settled{handled: 5})
	})
}

func TestReplicasShareADefaultGroupAndOtherServicesDoNot(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var notes check.Record[string]
		for i, service := range []string{"mail", "mail", "audit"} {
			_, err := open(t, r.broker.peer(), eventbus.Config{Service: service}).Subscribe(t.Context(), eventbus.Subscription{Topics: []string{"t"}},
				func(context.Context, *eventbus.Message) error { notes.Add(fmt.Sprint(service, i)); return nil })
			check.OK(t, err)
		}
		r.publish("t", "t")
		check.List(t, "handled by", slices.Sorted(slices.Values(notes.All())), "audit2", "audit2", "mail0", "mail1")
	})
}

func TestADefaultGroupHasOneHandlerOnABusAtATime(t *testing.T) {
	run(t, eventbus.Config{Service: "mail"}, func(t *testing.T, r *rig) {
		s := eventbus.Subscription{Topics: []string{"t"}}
		r.broker.SetDown(true)
		_, err := r.Subscribe(t.Context(), s, succeed)
		check.Is(t, err, eventbus.ErrUnavailable)
		r.broker.SetDown(false)
		first, err := r.Subscribe(t.Context(), s, succeed)
		check.OK(t, err)
		_, err = r.Subscribe(t.Context(), s, succeed)
		check.Names(t, err, `"mail@t" already has a handler`)
		check.OK(t, first.Stop(t.Context()))
		_, err = r.Subscribe(t.Context(), s, succeed)
		check.OK(t, err)
	})
}

func TestConcurrencyIsHowManyHandlersRunAtOnce(t *testing.T) {
	for set, want := range map[int]int{0: 1, 3: 3, 300: 300} {
		run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
			m := r.subscribe(eventbus.Subscription{Concurrency: set}, work(time.Second))
			r.publish(slices.Repeat([]string{"t"}, want+1)...)
			check.Equal(t, "running", len(m.attempts()), want)
		})
	}
}

func TestPrefetchLeavesTheRestForOtherMembers(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{Prefetch: 2}, work(time.Second))
		r.publish("1", "2", "3", "4")
		check.List(t, "left", r.subscribe(eventbus.Subscription{}, succeed).topics(), "3", "4")
	})
}

func TestSubscribesContextBoundsTheSetUpOnly(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		_, err := r.Subscribe(within(t, time.Second), eventbus.Subscription{Group: "g", Topics: []string{"t"}}, work(0))
		check.OK(t, err)
		pass(time.Minute)
		r.publish("t")
		pass(1)
		r.wantSettled(settled{handled: 1})
	})
}

func TestAStoppedGroupGoesOnCollectingAndAnEphemeralOneIsGone(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		durable := r.subscribe(eventbus.Subscription{Topics: []string{"kept"}}, succeed)
		ephemeral := r.subscribe(eventbus.Subscription{Ephemeral: true}, succeed)
		r.publish("seen")
		check.OK(t, errors.Join(durable.Stop(t.Context()), durable.Stop(t.Context()), ephemeral.Stop(t.Context())))
		r.publish("kept", "missed")
		check.List(t, "stopped member", durable.topics())
		check.List(t, "ephemeral", ephemeral.topics(), "seen")
		check.Equal(t, "unrouted", r.Stats().Unrouted, 1)
		check.List(t, "next member", r.subscribe(eventbus.Subscription{}, succeed).topics(), "kept")
	})
}
