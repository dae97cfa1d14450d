package amqp

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
)

func sampleEvent() *transport.Message {
	return &transport.Message{
		ID: "order-7", Topic: "order.placed", Key: "kunde ü", Body: []byte("{\"total\":7}\x00\xff"), ContentType: "application/json",
		Headers: map[string]string{"tenant": "a ü"}, Source: "shop", Version: 3, CorrelationID: "first", CausationID: "parent",
		Time: time.Date(2026, 2, 3, 4, 5, 6, 123456789, time.UTC), ExpiresAt: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
		DeliverAt: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), Priority: 5, ReplyTo: "inbox",
	}
}

// wholeNumbers undoes what JSON does to a table's integers.
func wholeNumbers(table amqp091.Table) amqp091.Table {
	for name, value := range table {
		if n, ok := value.(float64); ok {
			table[name] = int64(n)
		}
	}
	return table
}

func asDelivered(p amqp091.Publishing) *amqp091.Delivery {
	return &amqp091.Delivery{
		MessageId: p.MessageId, Type: p.Type, AppId: p.AppId, Timestamp: p.Timestamp.Truncate(time.Second), ContentType: p.ContentType,
		CorrelationId: p.CorrelationId, ReplyTo: p.ReplyTo, Priority: p.Priority, Headers: p.Headers, Body: p.Body,
	}
}

// storedMessage checks today against the committed message, and that against want.
func storedMessage(t *testing.T, name string, today amqp091.Publishing, want *transport.Message) *amqp091.Delivery {
	t.Helper()
	today.Timestamp = today.Timestamp.Truncate(time.Second)
	d := asDelivered(check.Sample(t, name, today))
	wholeNumbers(d.Headers)
	check.Same(t, name, decode(d, want.Topic), want)
	return d
}

func TestMessagesAreReadAndWrittenAsInVersion1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // for a fixed time of day
		m, cfg := sampleEvent(), new(Config)
		plain := &transport.Message{ID: "019c21ac-e9cb-76f8-956b-3c4d5e6f7081", Topic: m.Topic, Time: m.Time}
		storedMessage(t, "event-with-time-in-id", encode(plain, amqp091.Table{}), plain)
		first := storedMessage(t, "event", encode(m, amqp091.Table{}), m)

		o := transport.Settlement{Action: transport.Retry, Retries: 2, PostponedAt: m.Time}
		retry := storedMessage(t, "retry", encodeCopy(first, m.Topic, "shop.group.mail", o), m)
		check.Equal(t, "the retry's topic", cfg.topicOf(retry), m.Topic)
		check.Equal(t, "its count", count(retry.Headers[retriesHeader]), 2)

		o = transport.Settlement{Action: transport.DeadLetter, Retries: 2, Cause: "no stock"}
		dead := cfg.readDead(*storedMessage(t, "dead", encodeCopy(retry, m.Topic, "shop.group.mail", o), m))
		check.Same(t, "the dead letter", dead.show(), transport.Dead{Message: m, Cause: "no stock", Attempts: 3, Time: time.Now().UTC()})
		check.Equal(t, "its queue", dead.queue, "shop.group.mail")
		storedMessage(t, "replay", dead.replay(), m)
	})
}

func TestSlotsAndRoutingHeadersAreThoseOfVersion1(t *testing.T) {
	all := map[string]string{}
	for _, key := range []string{"1", "42", "order-7", "kunde ü"} {
		all[key] = slotOf(key)
	}
	check.Sample(t, "routing", map[string]any{"slots": all, "headers": []string{slotHeader, nameHeader, laterHeader, oldTargetHeader}})
	check.Sample(t, "policy-routing", []string{homeHeader, targetHeader, exitHeader, noExit, exitFor("later")})
}

func TestTheRegistryAndPositionsAreReadAndWrittenAsInVersion1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, _, err := Config{URLs: []string{"amqp://h"}, Queues: map[string]Queue{"mail": {MaxLength: 5}}}.resolve()
		check.OK(t, err)
		g, err := newGroup(&cfg, transport.Subscription{Group: "mail", Topics: []string{"order.*", "old"}, Prefetch: 1})
		check.OK(t, err)
		today, now := newCatalog(), time.Now().UTC()
		r := today.group("mail")
		r.merge(g.record())
		r.unbind("old")
		r.Whole, r.Queue.At, r.Unbound["old"] = true, now, now
		r.Other = []route{{Exchange: "legacy", Headers: map[string]string{"kind": "mail"}, MatchAny: true}}
		r.Forwards = []forward{{Group: "post", Queues: []string{"holdfast.group.post"}, Until: now}}
		r.Change = &change{Name: "letters", Partitions: 4, Was: 2, Began: now, Stage: 1}
		today.Members["A"], today.Left = member{Group: "mail", Alive: "holdfast.alive.X", Topics: []string{"#"}, Handles: []string{"a"}}, []string{"B"}

		p, err := check.Sample(t, "registry", today).encode()
		check.OK(t, err)
		stored, err := decodeCatalog(p.Body)
		check.OK(t, err)
		check.Same(t, "the queue's arguments", stored.Groups["mail"].Queue.settings().args(), g.settings.args())
		check.Sample(t, "group-state", map[string]any{
			"positions": []position{{}, {Next: 7}, {At: 1770000000}}, "types": []string{p.Type, endType},
			"headers": []string{exchangeHeader, priorityHeader, endHeader},
			"names":   []string{cfg.registry(), g.position(), g.before(), g.holding(), g.earlier(), g.conduit(), g.name(string(reshapingMark))},
		})
	})
}

// RabbitMQ refuses to declare an object again with other arguments, so any difference would stop an upgrade.
func TestExchangesAndQueuesHaveTheNamesAndArgumentsOfVersion1(t *testing.T) {
	t.Parallel()
	url := rabbittest.Shared(t).URL()
	namespace := "v1-" + rand.Text()
	tr, err := New(Config{URLs: []string{url}, Namespace: namespace, Queues: map[string]Queue{"small": {MaxLength: 5, TTL: time.Minute}}})
	check.OK(t, err)
	defer func() { check.OK(t, tr.Close(t.Context())) }()
	for _, sub := range []transport.Subscription{{Group: "mail"}, {Group: "small"}, {Group: "ledger", Ordered: true, Partitions: 2}} {
		sub.Topics, sub.Delays, sub.Prefetch = []string{"order.*"}, []time.Duration{time.Second}, 1
		_, err := tr.Subscribe(t.Context(), sub)
		check.OK(t, err)
	}
	check.OK(t, tr.Publish(t.Context(), &transport.Message{Topic: "later", DeliverAt: time.Now().Add(10 * time.Second)}))
	s, err := tr.loop.Connect(t.Context())
	check.OK(t, err)
	check.OK(t, s.ensure(t.Context(), "as under a policy", func(b *builder) { s.ladder().declareExit(b, "later") }))

	objects := append(SampleObjects(t, "topology", namespace), SampleObjects(t, "policy-topology", namespace)...)
	conn, err := amqp091.Dial(url)
	check.OK(t, err)
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	check.OK(t, err)
	for _, o := range objects {
		if o.Exchange != "" {
			check.OK(t, ch.ExchangeDeclarePassive(o.Exchange, o.Kind, true, false, false, false, nil))
			check.OK(t, ch.ExchangeDeclare(o.Exchange, o.Kind, true, false, false, false, o.Args))
			continue
		}
		_, err := ch.QueueDeclarePassive(o.Queue, true, false, false, false, nil)
		check.OK(t, err)
		_, err = ch.QueueDeclare(o.Queue, true, false, false, false, o.Args)
		check.OK(t, err)
	}
}

// SampleObject is an exchange or a queue, as it is declared.
type SampleObject struct {
	Exchange, Kind, Queue string
	Args                  amqp091.Table
}

// SampleObjects reads a committed list of a namespace's objects.
func SampleObjects(t testing.TB, sample, namespace string) (objects []SampleObject) {
	t.Helper()
	data, err := os.ReadFile("testdata/v1/" + sample + ".json")
	check.OK(t, err)
	check.OK(t, json.Unmarshal([]byte(strings.ReplaceAll(string(data), "NS", namespace)), &objects))
	for _, o := range objects {
		wholeNumbers(o.Args)
	}
	return objects
}

// ExitFor is the hash in the name of a routing key's queue.
var ExitFor = exitFor
