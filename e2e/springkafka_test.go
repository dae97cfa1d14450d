package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// springKafka is a Kafka topic that Holdfast did not make, and a bus that uses it.
type springKafka struct {
	t            *testing.T
	topic, group string
	bus          *eventbus.Bus
}

func newSpringKafka(t *testing.T) *springKafka {
	t.Helper()
	startSpring(t)
	return &springKafka{t: t, topic: newKafkaTopic(t), group: unique("billing"), bus: newBus(t, onKafka(t))}
}

func (s *springKafka) send(c command) {
	s.t.Helper()
	c.Broker, c.Topic, c.Key = kafkaBrokers(s.t)[0], s.topic, tea.ID
	tellSpring(s.t, "kafka-send", c)
}

func (s *springKafka) listen(topic string, c command) (listener string) {
	s.t.Helper()
	c.Broker, c.Topic, c.Listener, c.Method = kafkaBrokers(s.t)[0], topic, unique("listener"), "any"
	tellSpring(s.t, "kafka-listen", c)
	return c.Listener
}

func TestHoldfastHandlesWhatSpringKafkaSends(t *testing.T) {
	t.Parallel()
	s := newSpringKafka(t)
	var got check.Record[handled[*order]]
	subscribe(t, s.bus, eventbus.Subscription{Group: s.group}, collect(eventbus.NewTopic[*order](s.topic), &got))
	teaJSON, err := json.Marshal(tea)
	check.OK(t, err)

	s.send(command{Type: javaString, Value: string(teaJSON)})
	s.send(command{JSON: true, Type: javaOrder, Value: tea, Headers: map[string]any{"tenant": "acme", "items": 3}})
	s.send(command{JSON: true}) // a tombstone

	all := awaitHandled(t, s.bus, &got, 3)
	for i, want := range []*order{&tea, &tea, nil} {
		check.Same(t, "the value", all[i].value, want)
		check.Equal(t, "the key", all[i].Key, tea.ID)
	}
	h := all[1].Headers
	check.List(t, "the mapped headers", []string{h["tenant"], h["items"], h[typeHeader]}, "acme", "3", javaOrder)
	check.Contains(t, h["spring_json_header_types"], `"items":"java.lang.Integer"`)
}

func TestSpringKafkasTypeHeaderPicksTheRoute(t *testing.T) {
	t.Parallel()
	s := newSpringKafka(t)
	var orders check.Record[handled[order]]
	var refunds check.Record[handled[refund]]
	subscribe(t, s.bus, eventbus.Subscription{
		Group:   s.group,
		Foreign: &eventbus.Foreign{Topics: []string{s.topic}, Type: eventbus.FromHeader(typeHeader)},
	}, collect(eventbus.NewTopic[order](javaOrder), &orders), collect(eventbus.NewTopic[refund](javaRefund), &refunds))

	s.send(command{JSON: true, Type: javaOrder, Value: tea})
	s.send(command{JSON: true, Type: javaRefund, Value: refund{tea.ID}})

	check.Equal(t, "the order", awaitHandled(t, s.bus, &orders, 1)[0].value, tea)
	check.Equal(t, "the refund", awaitHandled(t, s.bus, &refunds, 1)[0].value, refund{tea.ID})
}

func TestSpringKafkaReceivesWhatHoldfastSends(t *testing.T) {
	t.Parallel()
	t.Run("AsAString", func(t *testing.T) {
		t.Parallel()
		s := newSpringKafka(t)
		listener := s.listen(s.topic, command{})
		publish(t, s.bus, eventbus.NewTopic[string](s.topic).WithCodec(text{}), tea.Item, nil)
		got := springReceives[string](t, listener, 1)[0]
		check.List(t, "the payload", []string{got.Type, got.Value}, javaString, tea.Item)
	})
	for name, c := range map[string]struct {
		defaultType string
		headers     map[string]string
	}{
		"AsTheClassInATypeHeader": {headers: map[string]string{"tenant": "acme", typeHeader: javaOrder}},
		"AsItsDefaultType":        {headers: map[string]string{"tenant": "acme"}, defaultType: javaOrder},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSpringKafka(t)
			listener := s.listen(s.topic, command{JSON: true, Type: c.defaultType})
			id := publish(t, s.bus, eventbus.NewTopic[order](s.topic).WithKey(func(o order) string { return o.ID }), tea, c.headers)
			got := springReceives[order](t, listener, 1)[0]
			check.Equal(t, "the class", got.Type, javaOrder)
			check.Equal(t, "the value", got.Value, tea)
			h := got.Headers
			check.List(t, "the headers", []string{h["kafka_receivedMessageKey"], h["ce_id"], h["tenant"]}, tea.ID, id, "acme")
		})
	}
}

// The listener has no default type, so it needs the type header. It decodes the list by the mapper's own header.
func TestSpringKafkaReadsItsRecordsAfterARetryAndAForward(t *testing.T) {
	t.Parallel()
	s, copies := newSpringKafka(t), newKafkaTopic(t)
	listener := s.listen(copies, command{JSON: true})
	subscribe(t, s.bus, eventbus.Subscription{Group: s.group}, eventbus.Route{Topic: s.topic, Handler: func(ctx context.Context, m *eventbus.Message) error {
		if eventbus.DeliveryFrom(ctx).Attempt == 1 {
			return errors.New("not yet")
		}
		m.Topic = copies
		return s.bus.Publish(ctx, m)
	}})

	s.send(command{JSON: true, Type: javaOrder, Value: tea, Headers: map[string]any{"tags": []string{"a", "b"}}})
	s.send(command{JSON: true}) // a tombstone

	got := springReceives[*order](t, listener, 2)
	if got[0].Value == nil { // retries keep no order
		slices.Reverse(got)
	}
	check.Same(t, "the value", got[0].Value, &tea)
	check.Equal(t, "the list in a header, as Java prints it", got[0].Headers["tags"], "[a, b]")
	check.Equal(t, "the tombstone's class", got[1].Type, "org.springframework.kafka.support.KafkaNull")
	check.Equal(t, "the tombstone's key", got[1].Headers["kafka_receivedMessageKey"], tea.ID)
}
