package amqp_test

import (
	"testing"
	"time"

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
