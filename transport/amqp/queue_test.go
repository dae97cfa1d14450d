package amqp_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// unattended declares group "g" with the settings q, and leaves it with no member.
func (r *rig) unattended(q amqp.Queue) *amqp.Transport {
	r.Helper()
	r.cfg.Queues = map[string]amqp.Queue{"g": q}
	tr := r.open()
	r.must(r.join(tr).Close(r.ctx()))
	return tr
}

// fill publishes until the quota error, and returns the bodies that were accepted.
func (r *rig) fill(p transport.Publisher) (accepted []string) {
	r.Helper()
	for i := range 100 {
		body := fmt.Sprint("filler ", i)
		err := p.Publish(r.ctx(), &transport.Message{Topic: "n", Body: []byte(body)})
		if errors.Is(err, transport.ErrQuota) {
			return accepted
		}
		r.must(err)
		accepted = append(accepted, body)
	}
	r.Fatal("the queue took 100 events")
	return nil
}

func TestWhatDoesNotFitGetsTheQuotaErrorAndTheBusStaysOpen(t *testing.T) {
	t.Parallel()
	for name, q := range map[string]amqp.Queue{
		"quorum": {MaxLength: 2}, "classic": {Type: amqp.Classic, MaxLength: 2}, "bytes": {MaxBytes: 20},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			tr, bus := r.unattended(q), r.bus(eventbus.Config{})
			r.must(bus.Connect(r.ctx()))
			accepted := r.fill(tr)
			check.Is(t, bus.Publish(eventbus.Confirmed(r.ctx()), &transport.Message{Topic: "n", Body: []byte("no room")}), transport.ErrQuota)
			c := r.join(tr)
			for _, body := range accepted {
				r.settle(r.expect(c, body), transport.Ack)
			}
			r.eventually("there is room", func() bool { return bus.Publish(r.ctx(), &transport.Message{Topic: "n"}) == nil })
			check.Equal(t, "dead letters", r.depth(r.name("dead.g")), 0)
		})
	}
}

func TestDeadLetterOverflowKeepsWhatDidNotFit(t *testing.T) {
	r := shared(t)
	tr := r.unattended(amqp.Queue{Type: amqp.Classic, MaxLength: 1, DeadLetterOverflow: true})
	check.List(t, "accepted", r.fill(tr), "filler 0")
	check.Equal(t, "the dead letter", string(r.only(r.name("dead.g")).Body), "filler 1")
	r.expect(r.join(tr), "filler 0")
}

func TestAnEventPastItsQueuesTTLIsDeadLettered(t *testing.T) {
	t.Parallel()
	for _, queueType := range []amqp.QueueType{amqp.Quorum, amqp.Classic} {
		t.Run(string(queueType), func(t *testing.T) {
			r := shared(t)
			r.emit(r.unattended(amqp.Queue{Type: queueType, TTL: 20 * time.Millisecond}), "stale")
			dead := r.awaitDead("g")
			check.Equal(t, "the type", dead.Type, "stale")
			check.Equal(t, "the reason", dead.Headers["x-first-death-reason"], any("expired"))
		})
	}
}

func TestARetryWaitsForRoomInAFullQueue(t *testing.T) {
	r := shared(t)
	r.offerAgainSoon()
	for _, queueType := range []amqp.QueueType{amqp.Quorum, amqp.Classic} {
		t.Run(string(queueType), func(t *testing.T) {
			r := newRig(t, r.node)
			r.cfg.QueueType, r.cfg.Queues = queueType, map[string]amqp.Queue{"g": {MaxLength: 1}}
			tr := r.open()
			c, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1})
			r.must(err)
			r.send(tr, "retried")
			d := r.expect(c, "retried")
			r.fill(tr)
			r.settle(d, transport.Retry)
			r.fill(tr) // the consumer has taken one more
			r.eventually("the retry is due", func() bool { return r.depth(r.name("delay.quorum.10ms.g")) <= 0 })
			for d = nil; d == nil || string(d.Message.Body) != "retried"; r.settle(d, transport.Ack) {
				d, err = c.Receive(r.ctx())
				r.must(err)
			}
			check.Equal(t, "retries", d.Retries, 1)
		})
	}
}

func TestAHigherPriorityPassesWaitingEventsAndSurvivesARetry(t *testing.T) {
	r := shared(t)
	tr := r.unattended(amqp.Queue{Type: amqp.Classic, MaxPriority: 5})
	for _, priority := range []uint8{0, 2, 5} {
		r.must(tr.Publish(r.ctx(), &transport.Message{Topic: "n", Priority: priority, Body: fmt.Append(nil, priority)}))
	}
	c := r.join(tr)
	urgent := r.expect(c, "5")
	r.expect(c, "2")
	r.expect(c, "0")
	r.settle(urgent, transport.Retry)
	check.Equal(t, "the priority", r.expect(c, "5").Message.Priority, 5)
}

func TestArgsAndTheConnectionNameReachTheBroker(t *testing.T) {
	r := shared(t)
	r.cfg.ConnectionName = r.name("billing")
	r.unattended(amqp.Queue{Args: map[string]any{"x-expires": 600_000}})
	check.Contains(t, r.node.Ctl(t, "list_connections", "client_properties"), r.name("billing publisher"), r.name("billing consumer"))

	r.cfg.Queues = nil
	_, err := r.open().Subscribe(r.ctx(), subscription("g", "#"))
	r.refused(err, r.name("group.g"), "x-expires")
}

func TestAnExistingQueueIsUsedAsItIs(t *testing.T) {
	r := shared(t)
	name := r.name("theirs")
	r.cfg.Queues = map[string]amqp.Queue{"g": {Name: name, Type: amqp.Classic, Existing: true}}
	tr := r.open()
	_, err := tr.Subscribe(r.ctx(), subscription("g", "#"))
	r.refused(err, name, "NOT_FOUND")
	check.Is(t, err, transport.ErrPermanent)

	_, err = r.channel().QueueDeclare(name, true, false, false, false, amqp091.Table{"x-max-priority": 3})
	r.must(err)
	c := r.join(tr)
	r.send(tr, "a")
	r.settle(r.expect(c, "a"), transport.Retry)
	r.settle(r.expect(c, "a"), transport.DeadLetter)
	r.awaitDead("g")
}
