package memory_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newBroker(t *testing.T, cfg memory.Config) *memory.Transport {
	t.Helper()
	broker, err := memory.New(cfg)
	check.OK(t, err)
	return broker
}

func join(t *testing.T, broker *memory.Transport, group string) transport.Consumer {
	t.Helper()
	c, err := broker.Subscribe(t.Context(), transport.Subscription{Group: group, Topics: []string{"#"}, Prefetch: 10})
	check.OK(t, err)
	return c
}

func send(t *testing.T, broker *memory.Transport, id string) error {
	return broker.Publish(t.Context(), &transport.Message{ID: id, Topic: "t"})
}

func receive(t *testing.T, c transport.Consumer, id string) *transport.Delivery {
	t.Helper()
	d, err := c.Receive(t.Context())
	check.OK(t, err)
	check.Equal(t, "ID", d.Message.ID, id)
	return d
}

func TestAFullGroupRefusesEventsUntilThereIsRoom(t *testing.T) {
	for _, cfg := range []memory.Config{{MaxEvents: 1}, {MaxBytes: 3}} {
		synctest.Test(t, func(t *testing.T) {
			broker := newBroker(t, cfg)
			full := join(t, broker, "full")
			check.OK(t, send(t, broker, "1"))
			other := join(t, broker, "other")
			err := send(t, broker, "2")
			check.Is(t, err, transport.ErrQuota)
			check.Names(t, err, `"full"`, "MaxEvents", "MaxBytes")
			check.OK(t, receive(t, other, "2").Settle(t.Context(), transport.Settlement{Action: transport.Ack}))
			check.OK(t, receive(t, full, "1").Settle(t.Context(), transport.Settlement{Action: transport.Ack}))
			check.OK(t, send(t, broker, "3"))
		})
	}
}

func TestFullDeadLettersLeaveTheDeliveryUnsettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := newBroker(t, memory.Config{MaxEvents: 1})
		c, bury := join(t, broker, "g"), transport.Settlement{Action: transport.DeadLetter}
		check.OK(t, send(t, broker, "1"))
		check.OK(t, receive(t, c, "1").Settle(t.Context(), bury))
		check.OK(t, send(t, broker, "2"))
		d := receive(t, c, "2")
		check.Is(t, d.Settle(t.Context(), bury), transport.ErrQuota)
		check.OK(t, d.Settle(t.Context(), transport.Settlement{Action: transport.Release}))
		receive(t, c, "2")
		for range 100 {
			dead := broker.DeadLetters("g")
			check.Equal(t, "dead letters", fmt.Sprint(len(dead), dead[0].Message.ID), "11")
			dead[0].Message.ID = "changed"
		}
	})
}

func TestSetDownTakesDeliveriesBackAndTellsEveryPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := newBroker(t, memory.Config{})
		peer := broker.Peer()
		var states []transport.State
		peer.Observe(transport.Observer{Status: func(s transport.Status) { states = append(states, s.State) }})
		c := join(t, peer, "g")
		check.OK(t, errors.Join(send(t, broker, "1"), send(t, broker, "2")))
		stale := receive(t, c, "1")

		broker.SetDown(true)
		check.Is(t, send(t, peer, "3"), transport.ErrUnavailable, transport.ErrNotSent)
		check.Is(t, stale.Claim.Err(), context.Canceled)
		broker.SetDown(false)

		check.Is(t, stale.Settle(t.Context(), transport.Settlement{Action: transport.Ack}), transport.ErrUnavailable)
		check.Equal(t, "returns", receive(t, c, "1").Returns, 1)
		receive(t, c, "2")
		check.List(t, "states", states, transport.Idle, transport.Connected, transport.Down, transport.Connected)
	})
}

func TestTheBrokerOutlivesAPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, cleanUp, err := memory.Provide(memory.Config{})
		check.OK(t, err)
		second := first.Peer()
		join(t, first, "g")
		check.OK(t, send(t, first, "1"))
		cleanUp()
		check.Is(t, send(t, first, "2"), transport.ErrClosed)
		receive(t, join(t, second, "g"), "1")
	})
}

func TestAPanickingObserverDoesNotStopTheTransport(t *testing.T) {
	broker := newBroker(t, memory.Config{})
	broker.Observe(transport.Observer{Status: func(transport.Status) { panic("status") }, Unrouted: func(string) { panic("unrouted") }})
	check.OK(t, send(t, broker, "1"))
}

func TestANegativeBoundIsRefusedByName(t *testing.T) {
	for want, cfg := range map[string]memory.Config{"MaxEvents is -1": {MaxEvents: -1}, "MaxBytes is -1": {MaxBytes: -1}} {
		_, _, err := memory.Provide(cfg)
		check.Names(t, err, want)
	}
}

func TestPrefetchBytesBoundsWhatAMemberHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := newBroker(t, memory.Config{})
		c, err := broker.Subscribe(t.Context(), transport.Subscription{Group: "g", Topics: []string{"t"}, Prefetch: 10, PrefetchBytes: 200})
		check.OK(t, err)
		for i, size := range []int{100, 100, 1000, 1} {
			check.OK(t, broker.Publish(t.Context(), &transport.Message{ID: fmt.Sprint(i), Topic: "t", Body: make([]byte, size)}))
		}
		full := func() {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := c.Receive(ctx)
			check.Is(t, err, context.DeadlineExceeded)
		}
		receive(t, c, "0")
		d := receive(t, c, "1")
		for _, next := range []string{"2", "3"} {
			full()
			check.OK(t, d.Settle(t.Context(), transport.Settlement{Action: transport.Ack}))
			d = receive(t, c, next)
		}
		broker.SetDown(true) // which takes all back, and frees their room
		broker.SetDown(false)
		receive(t, c, "0")
		receive(t, c, "3")
	})
}
