package amqp_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/transporttest"
)

// These upset a whole node, so they have one to themselves and take turns on it.
func TestBrokerFaults(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{})
	alarm := func(r *rig) func() {
		node.SetMemoryAlarm(r, true)
		return func() { node.SetMemoryAlarm(r, false) }
	}

	t.Run("PublisherRidesOutAMemoryAlarm", func(t *testing.T) {
		r := newRig(t, node)
		transporttest.RideOut(t, r.broker(), func() func() { return alarm(r) })
	})

	t.Run("ABlockedBusSaysSoKeepsConsumingAndClosesInTime", func(t *testing.T) {
		r := newRig(t, node)
		var dropped atomic.Int32
		bus := r.bus(eventbus.Config{Buffer: buffer.Config{OnDrop: func(buffer.Drop) { dropped.Add(1) }}})
		handled := make(chan string)
		_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1},
			func(_ context.Context, m *transport.Message) error { handled <- string(m.Body); return nil })
		r.must(err)
		r.send(bus, "a", "b")
		defer alarm(r)()

		r.send(bus, "held")
		r.eventually("the bus is blocked", func() bool { return bus.Stats().Status.State == transport.Blocked })
		r.refused(bus.Stats().Status.Err, "blocked", "memory")
		err = bus.Publish(eventbus.Confirmed(r.within(100*time.Millisecond)), &transport.Message{Topic: "n"})
		if !errors.Is(err, context.DeadlineExceeded) || transport.MayHaveArrived(err) {
			t.Errorf("a confirmed-only publish returned %v", err)
		}
		if got := <-handled + <-handled; got != "ab" {
			t.Errorf("handled %q", got)
		}
		if err := bus.Close(r.within(time.Second)); !errors.Is(err, buffer.ErrDropped) || dropped.Load() != 1 {
			t.Errorf("Close returned %v, with %d drops reported", err, dropped.Load())
		}
	})

	t.Run("ABrokerThatComesBackEmptyGetsItsTopologyBeforeTheHeldEvents", func(t *testing.T) {
		r := newRig(t, node)
		bus, handled := r.bus(eventbus.Config{}), make(chan string, 100)
		_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}},
			func(_ context.Context, m *transport.Message) error { handled <- string(m.Body); return nil })
		r.must(err)
		node.Kill(t)
		node.Wipe(t)
		for i := range cap(handled) {
			r.send(bus, strconv.Itoa(i))
		}
		node.Restart(t)
		r.must(bus.Flush(r.ctx()))
		if n := bus.Stats().Unrouted; n > 0 {
			t.Fatalf("%d events were sent before their queue was back", n)
		}
		for i := range cap(handled) {
			if got := <-handled; got != strconv.Itoa(i) {
				t.Fatalf("event %s came in place %d", got, i)
			}
		}
	})
}

func TestPublisherRidesOutADeadFirstURL(t *testing.T) {
	r := shared(t)
	standby := faultnet.New(t, r.node.Addr())
	r.cfg.URLs = []string{r.node.URLVia(faultnet.DeadAddr(t)), r.cfg.URLs[0], r.node.URLVia(standby.Addr())}
	standby.Cut()
	transporttest.RideOut(t, r.broker(), func() func() {
		r.proxy.Cut() // for good
		return standby.Restore
	})
	if standby.Open() == 0 {
		t.Error("nothing is connected to the standby")
	}
}

func TestAFirstURLThatSaysNothingIsPassedOver(t *testing.T) {
	r := shared(t)
	mute := faultnet.New(t, r.node.Addr())
	mute.Silence()
	r.cfg.URLs, r.cfg.ConnectTimeout = []string{r.node.URLVia(mute.Addr())}, 2*time.Second
	r.refused(r.open().Connect(r.ctx()), mute.Addr(), "no answer within 2s")
	r.cfg.URLs = append(r.cfg.URLs, r.node.URL())
	r.must(r.open().Connect(r.ctx()))
}

func TestASilentLinkWithAFullSocketIsNoticedAndTheEventsResent(t *testing.T) {
	r := shared(t)
	r.cfg.Heartbeat = 2 * time.Second
	bus := r.bus(eventbus.Config{})
	r.must(r.join(r.open()).Close(r.ctx()))
	r.send(bus, "opens the channel")
	r.proxy.Silence()
	for range 4 {
		r.must(bus.Publish(r.ctx(), &transport.Message{Topic: "n", Body: make([]byte, 12<<20)}))
	}
	r.eventually("the silence is noticed", func() bool { return bus.Stats().Status.State == transport.Down })
	r.proxy.Restore()
	r.must(bus.Flush(r.ctx()))
	r.eventually("the events are in the queue", func() bool { return r.depth(r.name("group.g")) >= 5 })
}

func TestADeletedQueueIsDeclaredAgainAndReported(t *testing.T) {
	r := shared(t)
	tr := r.open()
	problems, c := r.problems(tr), r.join(tr)
	_, err := r.channel().QueueDelete(r.name("group.g"), false, false, false)
	r.must(err)
	r.eventually("the consumer is back", func() bool {
		r.send(tr, "a")
		_, err := c.Receive(r.within(100 * time.Millisecond))
		return err == nil
	})
	if problems(r.name("group.g")) == 0 {
		t.Error("the gap was not reported")
	}
}

func TestADeletedExchangeIsRestoredWithItsBindings(t *testing.T) {
	r := shared(t)
	bus, handled := r.bus(eventbus.Config{}), make(chan struct{}, 1)
	_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}},
		func(context.Context, *transport.Message) error { handled <- struct{}{}; return nil })
	r.must(err)
	r.must(r.channel().ExchangeDelete(r.cfg.Namespace, false, false))
	r.send(bus, "a")
	r.eventually("the event is handled", func() bool { return len(handled) == 1 })
}

func TestACopyIsNotAcknowledgedIntoADeletedQueue(t *testing.T) {
	r := shared(t)
	tr := r.open()
	c := r.join(tr)
	r.send(tr, "a")
	r.settle(r.expect(c, "a"), transport.Retry)
	for _, step := range []struct {
		queue  string
		action transport.Action
	}{{"delay.quorum.10ms", transport.Retry}, {"dead.g", transport.DeadLetter}} {
		d := r.expect(c, "a")
		_, err := r.channel().QueueDelete(r.name(step.queue), false, false, false)
		r.must(err)
		r.refused(d.Settle(r.ctx(), transport.Settlement{Action: step.action, Delay: 10 * time.Millisecond}), "missing")
		r.settle(d, step.action)
	}
	r.awaitDead("g")
}

func TestAQueueWithOtherSettingsIsNamedAndStopsNothingElse(t *testing.T) {
	r := shared(t)
	tr := r.open()
	problems, queue := r.problems(tr), r.name("group.g")
	r.join(tr)
	r.proxy.Cut()
	_, err := r.channel().QueueDelete(queue, false, false, false)
	r.must(err)
	_, err = r.channel().QueueDeclare(queue, true, false, false, false, amqp091.Table{"x-queue-type": "classic"})
	r.must(err)
	r.proxy.Restore()

	r.eventually("the mismatch is reported", func() bool { return problems("inequivalent arg") >= 2 })
	connections := r.proxy.Accepted()
	r.send(tr, "still publishing")
	_, err = tr.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1})
	r.refused(err, queue, "inequivalent arg 'x-")
	if !errors.Is(err, transport.ErrPermanent) || r.proxy.Accepted() != connections {
		t.Errorf("got %v, and %d new connections", err, r.proxy.Accepted()-connections)
	}
}

func TestWaitingDeliveriesAreReleasedBeforeTheAckTimeout(t *testing.T) {
	r := shared(t)
	r.cfg.AckTimeout = time.Second
	tr := r.open()
	c := r.join(tr)
	r.send(tr, "running", "waiting")
	running := r.expect(c, "running")
	// Only a release lets another member have it.
	r.expect(r.join(r.open()), "waiting")
	r.settle(running, transport.Ack)
}

func TestAnotherProcessesGroupIsBoundAgainAfterTheExchangeWasDeleted(t *testing.T) {
	r := shared(t)
	r.cfg.AckTimeout = time.Second // which also shortens the time between declarations
	c, publisher := r.join(r.open()), r.bus(eventbus.Config{})
	r.must(publisher.Connect(r.ctx()))
	r.must(r.channel().ExchangeDelete(r.cfg.Namespace, false, false))
	r.eventually("the group gets events again", func() bool {
		r.send(publisher, "a")
		_, err := c.Receive(r.within(100 * time.Millisecond))
		return err == nil
	})
}

func TestTheRetriesOfADeletedQueueHoldUpNoOtherGroup(t *testing.T) {
	r := shared(t)
	retry := transport.Settlement{Action: transport.Retry, Delay: 3 * time.Second, Retries: 1}
	tr := r.open()
	retired, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "retired", Topics: []string{"n"}, Prefetch: 1})
	r.must(err)
	for range 40 {
		r.send(tr, "orphan")
		r.must(r.expect(retired, "orphan").Settle(r.ctx(), retry))
	}
	r.must(retired.Close(r.ctx()))
	_, err = r.channel().QueueDelete(r.name("group.retired"), false, false, false)
	r.must(err)

	c := r.join(tr)
	r.send(tr, "a")
	r.must(r.expect(c, "a").Settle(r.ctx(), retry))
	r.expect(c, "a")
	if r.depth(r.name("orphans")) < 1 {
		t.Error("no orphan was kept")
	}
}

func TestAnEphemeralSubscribeThatRunsOutOfTimeLeavesNoQueue(t *testing.T) {
	r := shared(t)
	tr := r.open()
	r.join(tr)
	for i := range 40 {
		sub := transport.Subscription{Ephemeral: true, Topics: []string{"#"}, Prefetch: 1}
		if c, err := tr.Subscribe(r.within(time.Duration(i)*200*time.Microsecond), sub); err == nil {
			r.must(c.Close(r.ctx()))
		}
	}
	r.eventually("no queue is left", func() bool { return !strings.Contains(r.node.Ctl(t, "list_queues", "name"), r.name("ephemeral")) })
}
