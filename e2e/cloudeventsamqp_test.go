package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport/amqp"
)

// The CloudEvents binding for AMQP is for version 1.0, which RabbitMQ 4 converts to Holdfast's 0-9-1. These tests do
// not run the SDK's module for that binding. They lay out the SDK's events as the binding specifies, and send them with
// the AMQP 1.0 client go-amqp.

func dialAMQP10(t *testing.T) *amqp10.Session {
	t.Helper()
	node := rabbittest.Shared(t)
	if strings.HasPrefix(node.Version(), "3.") {
		t.Skip("RabbitMQ 3 needs a plugin for AMQP 1.0")
	}
	conn, err := amqp10.Dial(bounded(t), node.URL(), nil)
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, conn.Close()) })
	session, err := conn.NewSession(bounded(t), nil)
	check.OK(t, err)
	return session
}

func structuredAMQP(t *testing.T, e event.Event) *amqp10.Message {
	body, err := json.Marshal(e)
	check.OK(t, err)
	m := amqp10.NewMessage(body)
	m.Properties = &amqp10.MessageProperties{ContentType: new(event.ApplicationCloudEventsJSON)}
	return m
}

// binaryAMQP has the attributes behind prefix, of which the binding allows two.
func binaryAMQP(prefix string) func(*testing.T, event.Event) *amqp10.Message {
	return func(_ *testing.T, e event.Event) *amqp10.Message {
		m := amqp10.NewMessage(e.Data())
		m.Properties = &amqp10.MessageProperties{ContentType: new(e.DataContentType())}
		m.ApplicationProperties = map[string]any{
			prefix + "specversion": e.SpecVersion(), prefix + "id": e.ID(), prefix + "source": e.Source(),
			prefix + "type": e.Type(), prefix + "time": e.Time(), prefix + "subject": e.Subject(),
		}
		for name, value := range e.Extensions() {
			m.ApplicationProperties[prefix+name] = value
		}
		return m
	}
}

func TestHoldfastHandlesCloudEventsSentOverAMQP10(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		encode func(*testing.T, event.Event) *amqp10.Message
		prefix string
	}{
		"Structured":           {structuredAMQP, "ce-"},
		"BinaryWithColon":      {binaryAMQP("cloudEvents:"), "cloudEvents:"},
		"BinaryWithUnderscore": {binaryAMQP("cloudEvents_"), "cloudEvents_"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			session, exchange := dialAMQP10(t), unique("orders")
			bus := newBus(t, onRabbitMQ(t, amqp.Config{Exchanges: []amqp.Exchange{{Name: exchange, Topics: []string{"#"}}}}))
			var got check.Record[handled[order]]
			subscribe(t, bus, eventbus.Subscription{Group: "billing", Foreign: &eventbus.Foreign{
				Topics: []string{"orders"},
				ID:     eventbus.FromHeader(c.prefix + "id"),
				Key:    eventbus.FromHeader(c.prefix + "partitionkey"),
				Type:   eventbus.FromHeader(c.prefix + "type"),
			}}, collect(eventbus.NewTopic[order](placedType), &got))
			sender, err := session.NewSender(bounded(t), "/exchanges/"+exchange+"/orders", nil)
			check.OK(t, err)
			sent := newCloudEvent(t, placedType, tea)

			check.OK(t, sender.Send(bounded(t), c.encode(t, sent), nil))

			e := awaitHandled(t, bus, &got, 1)[0]
			check.Equal(t, "the value", e.value, tea)
			check.List(t, "the attributes", []string{e.ID, e.Key, e.Headers[c.prefix+"subject"], e.Headers[c.prefix+"tenant"]},
				sent.ID(), tea.ID, "customer-7", "acme")
		})
	}
}

// On RabbitMQ, Holdfast's events use AMQP's own properties. For a CloudEvents reader, the topic's value is the envelope.
func TestACloudEventsReaderOnAMQP10ReceivesAnEnvelope(t *testing.T) {
	t.Parallel()
	session, queue := dialAMQP10(t), unique("orders")
	channel, err := rabbittest.Shared(t).Dial(t).Channel()
	check.OK(t, err)
	_, err = channel.QueueDeclare(queue, true, false, false, false, nil)
	check.OK(t, err)
	bus := newBus(t, onRabbitMQ(t, amqp.Config{Exchanges: []amqp.Exchange{{Kind: amqp.Default, Topics: []string{queue}}}}))
	sent := newCloudEvent(t, placedType, tea)

	publish(t, bus, eventbus.NewTopic[event.Event](queue).WithCodec(envelope{}), sent, nil)

	receiver, err := session.NewReceiver(bounded(t), "/queues/"+queue, nil)
	check.OK(t, err)
	m, err := receiver.Receive(bounded(t), nil)
	check.OK(t, err)
	check.Same(t, "the content type", m.Properties.ContentType, new(event.ApplicationCloudEventsJSON))
	got, err := envelope{}.Unmarshal(m.GetData())
	check.OK(t, err)
	check.Equal(t, "the event", got.String(), sent.String())
}

// envelope is the codec of CloudEvents in structured mode.
type envelope struct{}

func (envelope) ContentType() string                   { return event.ApplicationCloudEventsJSON }
func (envelope) Marshal(e event.Event) ([]byte, error) { return json.Marshal(e) }
func (envelope) Unmarshal(body []byte) (e event.Event, err error) {
	err = json.Unmarshal(body, &e)
	return e, err
}
