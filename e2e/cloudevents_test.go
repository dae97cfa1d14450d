package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	cekafka "github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	cenats "github.com/cloudevents/sdk-go/protocol/nats/v2"
	cejetstream "github.com/cloudevents/sdk-go/protocol/nats_jetstream/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/client"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/protocol"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
)

// cloud is a topic that the CloudEvents SDK and a bus both use.
type cloud struct {
	topic string
	bus   *eventbus.Bus

	// sender and receiver are the SDK's, on demand. The receiver gets all that the topic has.
	sender   func() protocol.Sender
	receiver func() protocol.Receiver
}

func cloudKafka(t *testing.T) cloud {
	topic := newKafkaTopic(t)
	return cloud{
		topic: topic,
		bus:   newBus(t, onKafka(t)),
		sender: func() protocol.Sender {
			s, err := cekafka.NewSender(kafkaBrokers(t), sarama.NewConfig(), topic)
			return closing(t, s, err)
		},
		receiver: func() protocol.Receiver {
			config := sarama.NewConfig()
			config.Consumer.Offsets.Initial = sarama.OffsetOldest
			c, err := cekafka.NewConsumer(kafkaBrokers(t), config, unique("audit"), topic)
			return closing(t, c, err)
		},
	}
}

const cloudStream, cloudSubject = "ORDERS", "ORDERS.placed"

// cloudJetStream has the stream that the SDK makes.
func cloudJetStream(t *testing.T) cloud { return cloudJetStreamOn(t, natstest.Start(t)) }

func cloudJetStreamOn(t *testing.T, server *natstest.Server) cloud {
	s, err := cejetstream.NewSender(server.URL(), cloudStream, cloudSubject, nil, nil)
	closing(t, s, err)
	return cloud{
		topic:  cloudSubject,
		bus:    newBus(t, onNATS(t, server, cloudStream)),
		sender: func() protocol.Sender { return s },
		receiver: func() protocol.Receiver {
			c, err := cejetstream.NewConsumer(server.URL(), cloudStream, cloudSubject, nil, nil, nil)
			return closing(t, c, err)
		},
	}
}

// cloudCoreNATS sends into a stream with the binding for core NATS, which knows only structured mode.
func cloudCoreNATS(t *testing.T) cloud {
	server := natstest.Start(t)
	c := cloudJetStreamOn(t, server)
	c.sender = func() protocol.Sender {
		s, err := cenats.NewSender(server.URL(), cloudSubject, nil)
		return closing(t, s, err)
	}
	return c
}

func closing[T protocol.Closer](t *testing.T, c T, err error) T {
	t.Helper()
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, c.Close(context.WithoutCancel(t.Context()))) })
	return c
}

func (c cloud) send(ctx context.Context, t *testing.T, e event.Event) {
	t.Helper()
	sdk, err := client.New(c.sender())
	check.OK(t, err)
	check.OK(t, sdk.Send(ctx, e))
}

// receive returns the topic's first n events. The SDK's client passes over one that is not valid.
func (c cloud) receive(t *testing.T, n int) []event.Event {
	t.Helper()
	sdk, err := client.New(c.receiver())
	check.OK(t, err)
	var got check.Record[event.Event]
	var receiving sync.WaitGroup
	defer receiving.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	receiving.Go(func() { check.Equal(t, "the receiver's error", sdk.StartReceiver(ctx, got.Add), nil) })
	return await(t, &got, n)
}

const (
	placedType   = "com.example.order.placed"
	refundedType = "com.example.order.refunded"
)

var placedAt = time.Date(2024, 5, 6, 7, 8, 9, 123e6, time.UTC)

func newCloudEvent(t *testing.T, eventType string, data any) event.Event {
	t.Helper()
	e := event.New()
	e.SetID(unique("event"))
	e.SetSource("https://shop.example.com/checkout")
	e.SetType(eventType)
	e.SetTime(placedAt)
	e.SetSubject("customer-7")
	e.SetExtension("partitionkey", tea.ID)
	e.SetExtension("tenant", "acme")
	check.OK(t, e.SetData(event.ApplicationJSON, data))
	return e
}

// attribute finds a CloudEvents attribute that has no field in a Message.
func attribute(name string) func(*eventbus.Message) string {
	return eventbus.FromHeader("ce-"+name, "ce_"+name)
}

func checkHandled(t *testing.T, got handled[order], sent event.Event) {
	t.Helper()
	check.Equal(t, "the value", got.value, tea)
	check.List(t, "the ID, source and key", []string{got.ID, got.Source, got.Key}, sent.ID(), sent.Source(), tea.ID)
	check.Equal(t, "the time", got.Time.UTC(), placedAt)
	check.List(t, "the other attributes", []string{attribute("subject")(got.Message), attribute("tenant")(got.Message)}, "customer-7", "acme")
}

type cloudMode struct {
	start func(*testing.T) cloud
	force func(context.Context) context.Context
}

var cloudModes = map[string]cloudMode{
	"Kafka/Binary":         {cloudKafka, binding.WithForceBinary},
	"Kafka/Structured":     {cloudKafka, binding.WithForceStructured},
	"JetStream/Binary":     {cloudJetStream, binding.WithForceBinary},
	"JetStream/Structured": {cloudJetStream, binding.WithForceStructured},
	"CoreNATS/Structured":  {cloudCoreNATS, binding.WithForceStructured},
}

func eachCloudMode(t *testing.T, test func(t *testing.T, c cloud, send func(event.Event))) {
	for name, mode := range cloudModes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := mode.start(t)
			test(t, c, func(e event.Event) { c.send(mode.force(bounded(t)), t, e) })
		})
	}
}

func TestHoldfastHandlesWhatTheCloudEventsSDKSends(t *testing.T) {
	t.Parallel()
	eachCloudMode(t, func(t *testing.T, c cloud, send func(event.Event)) {
		var got check.Record[handled[order]]
		subscribe(t, c.bus, eventbus.Subscription{Group: unique("billing")}, collect(eventbus.NewTopic[order](c.topic), &got))
		sent := newCloudEvent(t, placedType, tea)

		send(sent)

		e := awaitHandled(t, c.bus, &got, 1)[0]
		checkHandled(t, e, sent)
		check.Equal(t, "the type", attribute("type")(e.Message), placedType)
	})
}

func TestACloudEventsTypePicksTheRoute(t *testing.T) {
	t.Parallel()
	eachCloudMode(t, func(t *testing.T, c cloud, send func(event.Event)) {
		var orders check.Record[handled[order]]
		var refunds check.Record[handled[refund]]
		subscribe(t, c.bus, eventbus.Subscription{
			Group:   unique("billing"),
			Foreign: &eventbus.Foreign{Topics: []string{c.topic}, Type: attribute("type")},
		}, collect(eventbus.NewTopic[order](placedType), &orders), collect(eventbus.NewTopic[refund](refundedType), &refunds))

		send(newCloudEvent(t, placedType, tea))
		send(newCloudEvent(t, refundedType, refund{tea.ID}))

		check.Equal(t, "the order", awaitHandled(t, c.bus, &orders, 1)[0].value, tea)
		check.Equal(t, "the refund", awaitHandled(t, c.bus, &refunds, 1)[0].value, refund{tea.ID})
	})
}

func TestTheCloudEventsSDKReceivesWhatHoldfastSends(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) cloud{"Kafka": cloudKafka, "JetStream": cloudJetStream} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t)
			m, err := eventbus.NewTopic[order](c.topic).Message(tea)
			check.OK(t, err)
			m.ID, m.Time, m.Key, m.CorrelationID, m.Version = "e-1", placedAt, tea.ID, "flow-1", 7
			check.OK(t, c.bus.Publish(eventbus.Confirmed(bounded(t)), m))

			e := c.receive(t, 1)[0]

			var value order
			check.OK(t, e.DataAs(&value))
			check.Equal(t, "the value", value, tea)
			check.List(t, "the attributes", []string{e.ID(), e.Source(), e.Type(), e.DataContentType()}, "e-1", "shop", c.topic, event.ApplicationJSON)
			check.Equal(t, "the time", e.Time().UTC(), placedAt)
			x := e.Extensions()
			check.List(t, "the extensions", []any{x["correlationid"], x["entityversion"]}, "flow-1", "7")
		})
	}
}

// An untyped handler forwards each event as it came, here to the topic that it came from.
func TestTheCloudEventsSDKReadsItsEventAfterAForward(t *testing.T) {
	t.Parallel()
	eachCloudMode(t, func(t *testing.T, c cloud, send func(event.Event)) {
		subscribe(t, c.bus, eventbus.Subscription{Group: unique("relay")}, eventbus.Route{Topic: c.topic, Handler: func(ctx context.Context, m *eventbus.Message) error {
			if m.Headers["relayed"] != "" {
				return nil
			}
			forward := m.Clone()
			if forward.Headers == nil {
				forward.Headers = map[string]string{}
			}
			forward.Headers["relayed"] = "once"
			return c.bus.Publish(ctx, forward)
		}})

		send(newCloudEvent(t, placedType, tea))

		for _, e := range c.receive(t, 2) {
			var value order
			check.OK(t, e.DataAs(&value))
			check.Equal(t, "the value", value, tea)
			check.List(t, "the attributes", []any{e.Type(), e.Subject(), e.Extensions()["tenant"]}, placedType, "customer-7", "acme")
		}
	})
}
