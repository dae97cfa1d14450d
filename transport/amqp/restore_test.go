package amqp_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func topics(prefix string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(prefix, ".", i))
	}
	return all
}

// insist publishes until the broker has confirmed it.
func (r *rig) insist(p transport.Publisher, topic, body string) {
	r.Helper()
	r.eventually("the publish is confirmed", func() bool {
		return p.Publish(r.ctx(), &transport.Message{Topic: topic, Key: "k", Body: []byte(body)}) == nil
	})
}

// cut breaks the link, runs meanwhile once t has noticed, and mends it.
func (r *rig) cut(t transport.Transport, meanwhile func()) {
	r.Helper()
	var states check.Record[transport.State]
	t.Observe(transport.Observer{Status: func(s transport.Status) { states.Add(s.State) }})
	r.proxy.Cut()
	r.eventually("the cut is noticed", func() bool { return len(states.All()) > 1 })
	meanwhile()
	r.proxy.Restore()
}

// usurp replaces a queue with an exclusive one, which no other connection can declare until r.plain is closed.
func (r *rig) usurp(queue string) {
	r.Helper()
	_, err := r.channel().QueueDelete(queue, false, false, false)
	r.must(err)
	_, err = r.channel().QueueDeclare(queue, false, false, true, false, amqp091.Table{"x-queue-type": "classic"})
	r.must(err)
}

// Declaring one by one took a round trip for each of these: over 800 in every case.
func TestAReconnectCostsFewRoundTrips(t *testing.T) {
	for name, c := range map[string]struct {
		groups, topics int
		ordered        bool
	}{"400 topics": {1, 400, false}, "40 groups": {40, 10, false}, "8 ordered groups": {8, 10, true}} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.cfg.QueueType = amqp.Classic // which are quicker to make
			tr := r.open()
			var last transport.Consumer
			for g := range c.groups {
				var err error
				last, err = tr.Subscribe(r.ctx(), transport.Subscription{Group: fmt.Sprint("g", g), Topics: topics(fmt.Sprint("t", g), c.topics), Prefetch: 1, Ordered: c.ordered})
				r.must(err)
			}
			r.cut(tr, func() {
				r.wire = field.Far.Apply(r.proxy)
				r.must(r.channel().ExchangeDelete(r.cfg.Namespace, false, false)) // so every binding is missing
			})
			r.insist(tr, fmt.Sprint("t", c.groups-1, ".", c.topics-1), "a")
			r.expect(last, "a")
			if trips := r.wire.RoundTrips(); trips > 100 {
				t.Errorf("it took %d round trips", trips)
			}
		})
	}
}

func TestOnlyEventsThatAGroupWantsWaitForIt(t *testing.T) {
	r := shared(t)
	tr := r.open()
	sub := transport.Subscription{Group: "g", Topics: []string{"wanted.#"}, Prefetch: 1}
	c, err := tr.Subscribe(r.ctx(), sub)
	r.must(err)

	queue := r.name("group.g")
	r.cut(tr, func() { r.usurp(queue) })
	r.insist(tr, "other", "passes")
	err = tr.Publish(r.ctx(), &transport.Message{Topic: "wanted.one"})
	r.refused(err, queue, "not back yet")
	check.Is(t, err, transport.ErrUnavailable, transport.ErrNotSent)

	r.must(r.plain.Close())
	r.insist(tr, "wanted.one", "a")
	r.expect(c, "a")
}

func TestANodeThatCannotServeAGroupIsLeftForTheNext(t *testing.T) {
	r := shared(t)
	next := faultnet.New(t, r.node.Addr())
	r.cfg.URLs, r.cfg.ConnectTimeout = append(r.cfg.URLs, r.node.URLVia(next.Addr())), 2*time.Second
	tr := r.open()
	c := r.join(tr)
	next.Cut()
	r.cut(tr, func() { r.usurp(r.name("group.g")) })
	r.eventually("it is back on the first node", func() bool { return tr.Connect(r.ctx()) == nil })
	next.Restore()
	r.eventually("it has moved on", func() bool { return next.Open() == 2 })
	r.must(r.plain.Close())
	r.insist(tr, "n", "a")
	r.expect(c, "a")
}

func TestARefusedExchangeAmongManyIsNamedAndTheOthersAreBound(t *testing.T) {
	r := shared(t)
	for _, name := range []string{"a", "b", "c"} {
		r.must(r.channel().ExchangeDeclare(r.name(name), "topic", true, false, false, false, nil))
		r.cfg.Exchanges = append(r.cfg.Exchanges, amqp.Exchange{Name: r.name(name), Topics: []string{name + ".#"}, Existing: true})
	}
	tr := r.open()
	c, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: append(append(topics("a", 30), topics("b", 300)...), "c.0"), Prefetch: 1})
	r.must(err)
	var problems func(string) int
	r.cut(tr, func() {
		problems = r.problems(tr)
		r.must(r.channel().ExchangeDelete(r.name("b"), false, false))
		r.must(r.channel().QueueUnbind(r.name("group.g"), "c.0", r.name("c"), nil))
	})
	r.insist(tr, "c.0", "c")
	r.settle(r.expect(c, "c"), transport.Ack)
	r.eventually("the exchange is named", func() bool { return problems(`exchange "`+r.name("b")+`" was deleted`) > 0 })

	r.must(r.channel().ExchangeDeclare(r.name("b"), "topic", true, false, false, false, nil))
	r.eventually("the group is bound to it again", func() bool { return r.reaches(tr, "b.299", c) })
}
