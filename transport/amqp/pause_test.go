package amqp_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func ignore(context.Context, *eventbus.Message) error { return nil }

func TestAnOrderedGroupsStandbysAreCounted(t *testing.T) {
	r := shared(t)
	for range 3 {
		_, err := r.bus(eventbus.Config{}).Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}, Ordered: true, Partitions: 1}, ignore)
		r.must(err)
	}
	group := r.bus(eventbus.Config{}).Group("g")
	r.eventually("it has three members", func() bool {
		status, err := group.Status(r.ctx())
		r.must(err)
		return status.Members == 3
	})
}

func TestAPauseThatNoMemberWouldHearIsRefused(t *testing.T) {
	r := shared(t)
	r.join(r.open()) // as the first release does, which leaves no mark
	err := r.bus(eventbus.Config{}).Group("g").Pause(r.ctx())
	check.Is(t, err, transport.ErrUnsupported)
	check.Names(t, err, r.name("running.g"))
}

func TestAQueueThatIsDeletedDuringAPauseIsPutBack(t *testing.T) {
	r := shared(t)
	bus := r.bus(eventbus.Config{})
	_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}}, ignore)
	r.must(err)
	r.must(bus.Group("g").Pause(r.ctx()))
	r.awaitNoConsumer(r.name("group.g"))
	_, err = r.channel().QueueDelete(r.name("group.g"), false, false, false)
	r.must(err)
	r.eventually("it is reported and back", func() bool { return bus.Stats().Problems > 0 && r.depth(r.name("group.g")) == 0 })
}

func TestABreakerDoesNotUseUpAnExistingQueuesDeliveryLimit(t *testing.T) {
	const events = 20
	r := shared(t)
	name := r.name("theirs")
	_, err := r.channel().QueueDeclare(name, true, false, false, false, amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 3})
	r.must(err)
	r.cfg.Queues = map[string]amqp.Queue{"g": {Name: name, Existing: true}}
	bus := r.bus(eventbus.Config{})
	var calls atomic.Int32
	s := eventbus.Subscription{Group: "g", Topics: []string{"n"}, Breaker: &eventbus.Breaker{Failures: 1, Probes: []time.Duration{500 * time.Millisecond}}}
	_, err = bus.Subscribe(r.ctx(), s, func(context.Context, *eventbus.Message) error {
		if calls.Add(1) <= 8 {
			return errors.New("down")
		}
		return nil
	})
	r.must(err)
	r.send(bus, slices.Repeat([]string{"event"}, events)...)
	r.eventually("all are handled", func() bool { return bus.Stats().Handled >= events })
}
