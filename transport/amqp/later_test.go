package amqp_test

import (
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func (r *rig) emitAt(p transport.Publisher, at time.Time, topic string) {
	r.Helper()
	r.must(p.Publish(r.ctx(), &transport.Message{Topic: topic, Body: []byte(topic), DeliverAt: at}))
}

func (r *rig) expectNoSoonerThan(c transport.Consumer, at time.Time, topic string) {
	r.Helper()
	if r.expectTopics(c, topic); time.Now().Before(at) {
		r.Errorf("%s came %v early", topic, time.Until(at))
	}
}

func TestADelayedEventReachesItsOwnExchangeAndNoOther(t *testing.T) {
	r := shared(t)
	r.cfg.Exchanges = []amqp.Exchange{
		{Name: r.name("f"), Kind: amqp.Fanout, Topics: []string{"fanout"}, NameFrom: amqp.Header("event")},
		{Name: r.name("d"), Kind: amqp.Direct, Topics: []string{"direct"}, NameFrom: amqp.TypeProperty, RoutingKey: "k"},
		{Name: r.name("h"), Kind: amqp.Headers, Topics: []string{"headers"}},
		{Name: r.name("event."), PerTopic: true, Topics: []string{"own"}},
	}
	tr := r.open()
	consumers := map[string]transport.Consumer{}
	for _, topic := range []string{"fanout", "direct", "headers", "own"} {
		consumers[topic] = r.subscribe(tr, topic, topic)
	}
	tap, due := r.plainQueue(r.name("f"), "", nil), map[string]time.Time{}
	for topic := range consumers {
		due[topic] = time.Now().Add(700 * time.Millisecond)
		r.emitAt(tr, due[topic], topic)
	}
	for topic, c := range consumers {
		r.expectNoSoonerThan(c, due[topic], topic)
	}
	if d := r.only(tap); d.Headers["event"] != "fanout" {
		t.Errorf("a plain client got %+v", d)
	}
}

func TestDelayedEventsWithNoSubscriberHoldUpNoOthers(t *testing.T) {
	r := shared(t)
	tr := r.open()
	c := r.subscribe(tr, "g", "wanted")
	r.emitAt(tr, time.Now().Add(300*time.Millisecond), "unwanted") // declares the queues
	for range 100 {                                                // the broker passes on 32 at a time
		r.emitAt(tr, time.Now().Add(100*time.Millisecond), "unwanted")
	}
	r.emitAt(tr, time.Now().Add(100*time.Millisecond), "wanted")
	r.expectTopics(c, "wanted")
}

func TestADelayedEventSurvivesABrokerRestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, rabbittest.Start(t, rabbittest.Options{}))
	publisher := r.unattended(amqp.Queue{})
	at := time.Now().Add(6 * time.Second)
	r.emitAt(publisher, at, "later")
	r.must(publisher.Close(r.ctx()))
	r.node.Kill(t)
	r.node.Restart(t)
	r.expectNoSoonerThan(r.join(r.open()), at, "later")
}

// offerAgainSoon has new queues try again twice a second to pass a message on, and not every three minutes.
func (r *rig) offerAgainSoon() {
	offeringSoon.Do(func() {
		r.node.Eval(r, "application:set_env(rabbit, dead_letter_worker_publisher_confirm_timeout, 500)")
	})
}

var offeringSoon sync.Once

// The transport's patrol would soon put things back, so the publisher is gone before they are deleted.
func TestADelayedEventIsNeverEarlyWhateverIsMissing(t *testing.T) {
	shared(t).offerAgainSoon()
	for name, remove := range map[string]func(ch *amqp091.Channel, level string) error{
		"queue": func(ch *amqp091.Channel, level string) error {
			_, err := ch.QueueDelete(level, false, false, false)
			return err
		},
		"exchange": func(ch *amqp091.Channel, level string) error { return ch.ExchangeDelete(level, false, false) },
		"binding": func(ch *amqp091.Channel, level string) error {
			return ch.QueueUnbind(level, "", level, amqp091.Table{"x-match": "all", "holdfast-later-4": "1"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			c, publisher := r.subscribe(r.open(), "g", "wanted"), r.open()
			r.emitAt(publisher, time.Now().Add(6*time.Second), "first") // declares the levels

			due := time.Now().Add(5500 * time.Millisecond) // it is to wait in level 5, and then in level 4
			r.emitAt(publisher, due, "wanted")
			r.must(publisher.Close(r.ctx()))
			r.must(remove(r.channel(), r.name("later.4")))
			if _, err := c.Receive(r.within(time.Until(due))); err == nil && time.Now().Before(due) {
				t.Fatalf("it came %v early", time.Until(due))
			}
			r.emitAt(r.open(), time.Now().Add(6*time.Second), "next") // declares them again
			r.expectTopics(c, "wanted")
		})
	}
}

func TestADelayedEventWhoseFirstQueueIsMissingIsHeldAndComesOnTime(t *testing.T) {
	r := shared(t)
	tr := r.open()
	problems, c, level := r.problems(tr), r.subscribe(tr, "g", "wanted"), r.name("later.4")
	r.emitAt(tr, time.Now().Add(3*time.Second), "first")                                                        // declares the levels
	r.must(r.channel().QueueUnbind(level, "", level, amqp091.Table{"x-match": "all", "holdfast-later-4": "1"})) // no patrol can see this
	due := time.Now().Add(3 * time.Second)
	check.Is(t, tr.Publish(r.ctx(), &transport.Message{Topic: "wanted", DeliverAt: due}), transport.ErrUnavailable, transport.ErrNotSent)
	r.emitAt(tr, due, "wanted")
	r.expectNoSoonerThan(c, due, "wanted")
	check.Equal(t, "reports", problems(level), 1)
}

// Declaring level by level takes at least two round trips for each of these 14.
func TestAFirstDelayedEventCostsFewRoundTrips(t *testing.T) {
	r := shared(t)
	first, due := r.open(), time.Now().Add(20*time.Minute)
	r.emitAt(first, due, "n") // making the queues takes long enough for the patrol to add trips of its own
	r.must(first.Close(r.ctx()))

	r.wire = field.Far.Apply(r.proxy)
	tr := r.open()
	r.send(tr, "connects")
	before := r.wire.RoundTrips()
	r.emitAt(tr, due, "n")
	trips := r.wire.RoundTrips() - before
	if t.Logf("it took %d round trips", trips); trips > 24 {
		t.Fail()
	}
}

func TestWithNoPolicyDelayedEventsNeedNoQueueForTheirKey(t *testing.T) {
	r := shared(t)
	r.emitAt(r.open(), time.Now().Add(time.Second), "n")
	check.Equal(t, "the sink's backlog", r.depth(r.name("later.sink")), 0)
	check.Equal(t, "the key's queue", r.depth(r.name("later.key."+amqp.ExitFor("n"))), -1)
}
