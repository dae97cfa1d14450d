package memory_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestTheOldestEventMayWaitBeHeldOrBeRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, ctx := newBroker(t, memory.Config{}), t.Context()
		admin := broker.Capabilities().Admin
		want := func(what string, at time.Time) {
			t.Helper()
			got, err := admin.(oversee.Dater).Oldest(ctx, "g")
			check.OK(t, err)
			check.Equal(t, what, got, at)
		}
		_, err := admin.(oversee.Dater).Oldest(ctx, "g")
		check.Is(t, err, transport.ErrNoGroup)
		check.OK(t, join(t, broker, "g").Close(ctx))
		want("with no backlog", time.Time{})

		first := time.Now()
		for _, id := range []string{"a", "b"} {
			check.OK(t, send(t, broker, id))
			time.Sleep(time.Minute)
		}
		want("waiting", first)
		c := join(t, broker, "g")
		a, b := receive(t, c, "a"), receive(t, c, "b")
		want("held", first)
		check.OK(t, a.Settle(ctx, transport.Settlement{Action: transport.Retry, Delay: time.Hour}))
		want("waiting for a retry", first)
		a = receive(t, c, "a")
		want("retried", first)
		check.OK(t, a.Settle(ctx, transport.Settlement{Action: transport.DeadLetter}))
		want("the second", first.Add(time.Minute))
		check.OK(t, b.Settle(ctx, transport.Settlement{Action: transport.Ack}))
		want("with only a dead letter", time.Time{})

		check.OK(t, admin.Sweep(ctx, transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) { return transport.Replay, true }}))
		want("replayed", time.Now())
		check.OK(t, broker.Close(ctx))
	})
}
