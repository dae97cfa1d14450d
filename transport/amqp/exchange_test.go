package amqp_test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestEachKindOfExchangeWorksBothWaysWithAPlainClient(t *testing.T) {
	t.Parallel()
	const topic = "user:created"
	for name, c := range map[string]struct {
		exchange amqp.Exchange
		key      string
		headers  amqp091.Table
	}{
		"topic":                   {amqp.Exchange{}, topic, nil},
		"direct":                  {amqp.Exchange{Kind: amqp.Direct}, topic, nil},
		"direct with a fixed key": {amqp.Exchange{Kind: amqp.Direct, RoutingKey: "k", NameFrom: amqp.Header("event")}, "k", amqp091.Table{"event": topic}},
		"fanout":                  {amqp.Exchange{Kind: amqp.Fanout, NameFrom: amqp.Header("event")}, "", amqp091.Table{"event": topic}},
		"headers":                 {amqp.Exchange{Kind: amqp.Headers, NameFrom: amqp.Header("event")}, "", amqp091.Table{"event": topic}},
		"headers by default":      {amqp.Exchange{Kind: amqp.Headers}, "", amqp091.Table{"holdfast-topic": topic}},
	} {
		t.Run(name, func(t *testing.T) {
			r, e := shared(t), c.exchange
			e.Name, e.Topics = r.name("x"), []string{topic, "other"}
			r.cfg.Exchanges = []amqp.Exchange{e}
			tr := r.open()
			ours, theirs := r.subscribe(tr, "g", topic), r.plainQueue(e.Name, c.key, c.headers)

			if e.Kind != amqp.Fanout && e.RoutingKey == "" {
				r.emit(tr, "other") // which the exchange must keep from both
			}
			r.emit(tr, topic)
			d := r.only(theirs)
			check.Equal(t, "the exchange", d.Exchange, e.Name)
			for name, value := range c.headers {
				check.Equal(t, "header "+name, d.Headers[name], value)
			}
			r.plainPublish(e.Name, c.key, amqp091.Publishing{Headers: c.headers, Body: []byte(topic)})
			r.expectTopics(ours, topic, topic)
		})
	}
}

func TestTheDefaultExchangeWorksBothWaysWithAPlainClient(t *testing.T) {
	r := shared(t)
	jobs, theirs := r.name("jobs"), r.plainQueue("amq.direct", "unused", nil)
	r.cfg.Exchanges = []amqp.Exchange{
		{Kind: amqp.Default, Topics: []string{"PROCESS_EMAIL", "SEND_SMS"}, RoutingKey: jobs, NameFrom: amqp.TypeProperty},
		{Kind: amqp.Default, Topics: []string{theirs}, NameFrom: amqp.TypeProperty},
	}
	r.cfg.Queues = map[string]amqp.Queue{"g": {Name: jobs}}
	tr := r.open()
	c := r.subscribe(tr, "g", "PROCESS_EMAIL", "SEND_SMS")
	r.emit(tr, "SEND_SMS", theirs)
	r.plainPublish("", jobs, amqp091.Publishing{Type: "PROCESS_EMAIL", Body: []byte("PROCESS_EMAIL")})
	r.expectTopics(c, "SEND_SMS", "PROCESS_EMAIL")
	r.only(theirs)

	for _, topics := range [][]string{{"SEND_SMS"}, {"PROCESS_EMAIL", "SEND_SMS"}, {"SEND_SMS", "n"}} {
		_, err := tr.Subscribe(r.ctx(), subscription("unreachable", topics...))
		r.refused(err, jobs, `Queues["unreachable"].Name`)
	}
	r.subscribe(tr, "wild", "#")
}

func TestOneQueueTakesFromAnExchangePerServiceAndPerEvent(t *testing.T) {
	r := shared(t)
	r.cfg.Exchanges = []amqp.Exchange{
		{Name: r.name("users"), Topics: []string{"user.#"}},
		{Name: r.name("billing"), Kind: amqp.Direct, Topics: []string{"invoice.paid", "invoice.sent"}},
		{Name: r.name("event."), Kind: amqp.Fanout, PerTopic: true, Topics: []string{"post.created", "post.deleted"}},
	}
	tr := r.open()
	r.emit(tr, "post.deleted") // a publisher makes the event's exchange too
	named := r.subscribe(tr, "named", "user.created", "invoice.paid", "post.created", "misc.created")
	wild := r.subscribe(tr, "wild", "*.created", "invoice.*")
	all := r.subscribe(tr, "all", "#")
	taps := []string{
		r.plainQueue(r.name("users"), "user.deleted", nil), r.plainQueue(r.name("billing"), "invoice.sent", nil),
		r.plainQueue(r.name("event.post.deleted"), "", nil), r.plainQueue(r.cfg.Namespace, "#", nil),
	}
	topics := []string{"user.deleted", "user.created", "invoice.sent", "invoice.paid", "post.deleted", "post.created", "misc.created"}
	r.emit(tr, topics...)
	r.plainPublish(r.name("event.post.created"), "", amqp091.Publishing{Body: []byte("post.created")})

	r.expectTopics(named, "user.created", "invoice.paid", "post.created", "misc.created", "post.created")
	r.expectTopics(wild, "user.created", "invoice.sent", "invoice.paid", "post.created", "misc.created", "post.created")
	r.expectTopics(all, append(topics, "post.created")...)
	for _, tap := range taps {
		r.only(tap)
	}
}

func TestExplicitBindingsReplaceThoseOfTheTopics(t *testing.T) {
	r := shared(t)
	r.plainExchange(r.name("h"), "headers")
	r.plainExchange(r.name("d"), "direct")
	r.cfg.NameFrom = amqp.TypeProperty
	r.cfg.Queues = map[string]amqp.Queue{"g": {Bindings: []amqp.Binding{
		{Exchange: r.name("h"), Headers: map[string]string{"a": "1", "b": "1"}},
		{Exchange: r.name("h"), Headers: map[string]string{"c": "1", "d": "1"}, MatchAny: true},
		{Exchange: r.name("d"), Key: "k"},
	}}}
	tr := r.open()
	c := r.join(tr)
	send := func(exchange, topic string, headers amqp091.Table) {
		r.plainPublish(r.name(exchange), "k", amqp091.Publishing{Type: topic, Body: []byte(topic), Headers: headers})
	}
	r.emit(tr, "unbound")
	send("h", "half", amqp091.Table{"a": "1"})
	send("h", "all", amqp091.Table{"a": "1", "b": "1"})
	send("h", "any", amqp091.Table{"d": "1"})
	send("d", "keyed", nil)
	r.expectTopics(c, "all", "any", "keyed")
}

func TestAMissingExchangeHoldsBackOnlyItsOwnEvents(t *testing.T) {
	r := shared(t)
	theirs := r.name("theirs")
	r.cfg.Exchanges = []amqp.Exchange{{Name: theirs, Topics: []string{"their.#"}, Existing: true}}
	r.refused(r.open().Connect(r.ctx()), theirs, "NOT_FOUND")

	r.plainExchange(theirs, "topic")
	bus := r.bus(eventbus.Config{})
	r.must(bus.Connect(r.ctx()))
	c := r.subscribe(r.open(), "g", "ours")
	r.must(r.channel().ExchangeDelete(theirs, false, false))
	r.must(bus.Publish(r.ctx(), &transport.Message{Topic: "their.event", Key: "held"}))
	r.emit(bus, "ours")
	r.expectTopics(c, "ours")
	r.eventually("one is confirmed", func() bool { return bus.Stats().Confirmed == 1 })
	if s := bus.Stats(); s.Held != 1 || s.Outages != 0 || s.Problems == 0 {
		t.Errorf("stats are %+v", s)
	}
	r.plainExchange(theirs, "topic")
	r.must(bus.Flush(r.ctx()))
}

func TestAGroupGoesOnAfterAReconnectThoughOneOfItsExchangesIsMissing(t *testing.T) {
	r := shared(t)
	theirs := r.name("theirs")
	r.plainExchange(theirs, "topic")
	r.cfg.Exchanges = []amqp.Exchange{{Name: theirs, Topics: []string{"their.#"}, Existing: true}}
	tr := r.open()
	problems, c := r.problems(tr), r.subscribe(tr, "g", "their.event", "ours")
	r.proxy.Cut()
	r.must(r.channel().ExchangeDelete(theirs, false, false))
	r.must(r.channel().ExchangeDelete(r.cfg.Namespace, false, false)) // its binding comes after the one that fails
	r.proxy.Restore()
	r.eventually("the group reports it", func() bool { return problems("may be missing events") > 0 })
	r.emit(tr, "ours")
	r.expectTopics(c, "ours")
}

func TestRequireRouteFailsAnUnroutedEventAlone(t *testing.T) {
	r := shared(t)
	r.cfg.RequireRoute = true
	tr := r.open()
	c := r.subscribe(tr, "g", "n")
	for _, p := range []transport.Publisher{tr, r.bus(eventbus.Config{})} {
		r.emit(p, "n")
		r.expectTopics(c, "n")
		r.refused(r.middleFails(p, c, &transport.Message{Topic: "nowhere"}, transport.ErrPermanent), "nowhere")
	}
}
