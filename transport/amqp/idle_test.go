package amqp_test

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

const idleTimeout = 50 * time.Millisecond

func (r *rig) awaitIdle(bus *eventbus.Bus) {
	r.Helper()
	r.eventually("the connections are closed", func() bool { return bus.Stats().Status.State == transport.Idle && r.proxy.Open() == 0 })
}

// outlastIdleTimeout returns once buses that were used later have gone idle.
func (r *rig) outlastIdleTimeout() {
	other := newRig(r.T, r.node)
	other.cfg.IdleTimeout = 3 * idleTimeout
	bus := other.bus(eventbus.Config{})
	other.send(bus, "a")
	other.awaitIdle(bus)
}

func TestAnIdleConnectionClosesAndTheNextPublishWaitsForItsConfirm(t *testing.T) {
	r := shared(t)
	r.cfg.IdleTimeout = idleTimeout
	cfg := eventbus.Config{}
	cfg.Buffer.Wait = patience // so that a slow machine does not turn the wait into a hold
	bus := r.bus(cfg)
	for sent := range 3 {
		r.send(bus, "a")
		check.Equal(t, "confirmed", int(bus.Stats().Confirmed), sent+1)
		r.awaitIdle(bus)
	}
	check.Equal(t, "connections", r.proxy.Accepted(), 3)
	check.Equal(t, "outages", bus.Stats().Outages, 0)
}

func TestASubscriptionKeepsTheConnectionFromIdling(t *testing.T) {
	r := shared(t)
	r.cfg.IdleTimeout = idleTimeout
	bus := r.bus(eventbus.Config{})
	c, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}}, succeed)
	r.must(err)
	r.outlastIdleTimeout()
	check.Equal(t, "connections made", r.proxy.Accepted(), 2)
	check.Equal(t, "connections open", r.proxy.Open(), 2)
	r.must(c.Stop(r.ctx()))
	r.awaitIdle(bus)
}

func TestAPendingRequestKeepsTheConnectionFromIdling(t *testing.T) {
	r := shared(t)
	r.cfg.IdleTimeout = 3 * idleTimeout
	bus := r.bus(eventbus.Config{})
	r.must(bus.Connect(r.ctx()))
	r.awaitIdle(bus)
	server, result := r.plainQueue(r.cfg.Namespace, "n", nil), make(chan error, 1)
	go func() {
		_, err := bus.Request(r.ctx(), &transport.Message{Topic: "n"})
		result <- err
	}()
	request := r.only(server)
	r.outlastIdleTimeout()
	r.plainPublish("", request.ReplyTo, amqp091.Publishing{CorrelationId: request.CorrelationId})
	r.must(<-result)
}

func TestARequestIsNotSentWithAReplyQueueThatHasIdledAway(t *testing.T) {
	r := shared(t)
	r.cfg.IdleTimeout = idleTimeout
	tr := r.open()
	inbox, err := tr.Capabilities().Replies.Listen(r.ctx(), func(*transport.Message) {})
	r.must(err)
	<-inbox.Open.Done()
	check.Is(t, tr.Publish(r.ctx(), &transport.Message{Topic: "n", ReplyTo: inbox.Address}), transport.ErrUnavailable, transport.ErrNotSent)
}
