package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport/amqp"
)

type quote struct {
	Cents int `json:"cents"`
}

var (
	orderPlaced = eventbus.NewTopic[order]("order.placed")
	noteAdded   = eventbus.NewTopic[string]("note.added").WithCodec(text{})
	price       = eventbus.NewFunction(eventbus.NewTopic[order]("order.price"), eventbus.NewTopic[quote]("order.priced"))
)

// springRabbit is a topic exchange that Spring has declared, and a bus that uses it.
type springRabbit struct {
	t             *testing.T
	url, exchange string
	bus           *eventbus.Bus
}

func newSpringRabbit(t *testing.T) *springRabbit {
	t.Helper()
	startSpring(t)
	s := &springRabbit{t: t, url: rabbittest.Shared(t).URL(), exchange: unique("orders")}
	tellSpring(t, "rabbit-declare", s.address(command{}))
	s.bus = newBus(t, onRabbitMQ(t, amqp.Config{Exchanges: []amqp.Exchange{{Name: s.exchange, Existing: true, Topics: []string{"#"}}}}))
	return s
}

func (s *springRabbit) address(c command) command {
	c.Broker, c.Exchange = s.url, s.exchange
	return c
}

func (s *springRabbit) send(c command) {
	s.t.Helper()
	tellSpring(s.t, "rabbit-send", s.address(c))
}

func (s *springRabbit) listen(c command) (listener string) {
	s.t.Helper()
	c.Listener = unique("listener")
	tellSpring(s.t, "rabbit-listen", s.address(c))
	return c.Listener
}

var billing = eventbus.Subscription{Group: "billing"}

func TestHoldfastHandlesWhatSpringAMQPSends(t *testing.T) {
	t.Parallel()
	teaJSON, err := json.Marshal(tea)
	check.OK(t, err)
	for name, c := range map[string]command{
		"AString":     {Type: javaString, Value: string(teaJSON)},
		"Bytes":       {Type: javaBytes, Value: teaJSON},
		"GzipBytes":   {Type: javaBytes, Value: teaJSON, Compression: "gzip"},
		"JSON":        {Type: javaOrder, Value: tea, JSON: true},
		"GzipJSON":    {Type: javaOrder, Value: tea, JSON: true, Compression: "gzip"},
		"DeflateJSON": {Type: javaOrder, Value: tea, JSON: true, Compression: "deflate"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSpringRabbit(t)
			var got check.Record[handled[order]]
			subscribe(t, s.bus, billing, collect(orderPlaced, &got))

			c.Topic, c.Headers = orderPlaced.Name(), map[string]any{"tenant": "acme", "items": 3, "gift": true, "tags": []string{"a", "b"}}
			s.send(c)

			e := awaitHandled(t, s.bus, &got, 1)[0]
			check.Equal(t, "the value", e.value, tea)
			check.Equal(t, "the event has an ID", e.ID != "", true)
			check.List(t, "the headers", []string{e.Headers["tenant"], e.Headers["items"], e.Headers["gift"], e.Headers["tags"]},
				"acme", "3", "true", `["a","b"]`)
		})
	}
}

func TestSpringAMQPsTypeHeaderPicksTheRoute(t *testing.T) {
	t.Parallel()
	s := newSpringRabbit(t)
	var orders check.Record[handled[order]]
	var refunds check.Record[handled[refund]]
	subscribe(t, s.bus, eventbus.Subscription{
		Group:   "billing",
		Foreign: &eventbus.Foreign{Topics: []string{"orders"}, Type: eventbus.FromHeader(typeHeader)},
	}, collect(eventbus.NewTopic[order](javaOrder), &orders), collect(eventbus.NewTopic[refund](javaRefund), &refunds))

	s.send(command{Topic: "orders", JSON: true, Type: javaOrder, Value: tea})
	s.send(command{Topic: "orders", JSON: true, Type: javaRefund, Value: refund{tea.ID}})

	check.Equal(t, "the order", awaitHandled(t, s.bus, &orders, 1)[0].value, tea)
	check.Equal(t, "the refund", awaitHandled(t, s.bus, &refunds, 1)[0].value, refund{tea.ID})
}

func TestASerializedJavaObjectIsDeadLetteredWhole(t *testing.T) {
	t.Parallel()
	s := newSpringRabbit(t)
	var got check.Record[handled[order]]
	subscribe(t, s.bus, billing, collect(orderPlaced, &got))

	s.send(command{Topic: orderPlaced.Name(), Type: javaOrder, Value: tea})

	dead := awaitDead(t, s.bus, billing.Group)
	check.Equal(t, "the content type", dead.Message.ContentType, "application/x-java-serialized-object")
	check.Equal(t, "the body has Java's magic number", bytes.HasPrefix(dead.Message.Body, []byte{0xac, 0xed}), true)
	check.Contains(t, string(dead.Message.Body), javaOrder, tea.Item)
	check.Contains(t, dead.Cause, "invalid character")
	check.Equal(t, "the events handled", len(got.All()), 0)
}

func TestSpringAMQPReceivesWhatHoldfastSends(t *testing.T) {
	t.Parallel()
	t.Run("TextIsAString", func(t *testing.T) {
		t.Parallel()
		s := newSpringRabbit(t)
		listener := s.listen(command{Topic: noteAdded.Name(), Method: "any"})
		publish(t, s.bus, noteAdded, tea.Item, nil)
		got := springReceives[string](t, listener, 1)[0]
		check.List(t, "the payload", []string{got.Type, got.Value}, javaString, tea.Item)
	})
	t.Run("JSONIsBytesToTheDefaultConverter", func(t *testing.T) {
		t.Parallel()
		s := newSpringRabbit(t)
		listener := s.listen(command{Topic: orderPlaced.Name(), Method: "any"})
		publish(t, s.bus, orderPlaced, tea, nil)
		got := springReceives[[]byte](t, listener, 1)[0]
		var value order
		check.OK(t, json.Unmarshal(got.Value, &value))
		check.Equal(t, "the class", got.Type, javaBytes)
		check.Equal(t, "the value", value, tea)
	})
	t.Run("JSONIsTheListenersTypeToTheJSONConverter", func(t *testing.T) {
		t.Parallel()
		s := newSpringRabbit(t)
		listener := s.listen(command{Topic: orderPlaced.Name(), Method: "order", JSON: true})
		id := publish(t, s.bus, orderPlaced, tea, map[string]string{"tenant": "acme"})
		got := springReceives[order](t, listener, 1)[0]
		check.Equal(t, "the class", got.Type, javaOrder)
		check.Equal(t, "the value", got.Value, tea)
		h := got.Headers
		check.List(t, "the headers", []string{h["amqp_messageId"], h["amqp_appId"], h["amqp_type"], h["tenant"]}, id, "shop", "order.placed", "acme")
	})
}

// Spring's listener can read the copy only if it has the sender's bytes, content encoding and content type.
func TestSpringAMQPReadsItsGzipAfterARetryAndAForward(t *testing.T) {
	t.Parallel()
	s := newSpringRabbit(t)
	listener := s.listen(command{Topic: "order.copied", Method: "order", JSON: true, Compression: "gzip"})
	subscribe(t, s.bus, billing, eventbus.Route{Topic: orderPlaced.Name(), Handler: func(ctx context.Context, m *eventbus.Message) error {
		if eventbus.DeliveryFrom(ctx).Attempt == 1 {
			return errors.New("not yet")
		}
		m.Topic = "order.copied"
		return s.bus.Publish(ctx, m)
	}})

	s.send(command{Topic: orderPlaced.Name(), JSON: true, Compression: "gzip", Type: javaOrder, Value: tea})

	got := springReceives[order](t, listener, 1)[0]
	check.Equal(t, "the value", got.Value, tea)
	check.Equal(t, "the type header", got.Headers[typeHeader], javaOrder)
}

func TestSpringAMQPCallsAFunction(t *testing.T) {
	t.Parallel()
	s := newSpringRabbit(t)
	shout := eventbus.NewFunction(noteAdded, eventbus.NewTopic[string]("note.shouted").WithCodec(text{}))
	subscribe(t, s.bus, billing,
		price.Route(s.bus, func(_ context.Context, o order) (quote, error) { return quote{o.Cents + 50}, nil }),
		shout.Route(s.bus, func(_ context.Context, note string) (string, error) { return strings.ToUpper(note), nil }))

	check.Equal(t, "the reply through the default converter",
		askSpring[string](t, "rabbit-call", s.address(command{Topic: noteAdded.Name(), Type: javaString, Value: "thé"})), "THÉ")
	call := s.address(command{Topic: "order.price", JSON: true, Type: javaOrder, Value: tea})
	check.Equal(t, "the reply through the JSON converter", askSpring[quote](t, "rabbit-call", call), quote{500})
	call.Compression = "gzip"
	check.Equal(t, "the reply to a compressed request", askSpring[quote](t, "rabbit-call", call), quote{500})
}

func TestSpringAMQPAnswersARequest(t *testing.T) {
	t.Parallel()
	s := newSpringRabbit(t)
	s.listen(command{Topic: "order.price", Method: "quote", JSON: true})
	got, err := price.Request(bounded(t), s.bus, tea)
	check.OK(t, err)
	check.Equal(t, "the reply", got, quote{900})
}
