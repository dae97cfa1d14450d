package e2e

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport/amqp"
)

var watermills = map[string]func(*testing.T) system{
	"RabbitMQPubSub": watermillPubSub,
	"RabbitMQQueue":  watermillQueue,
	"Kafka":          watermillKafka,
	"NATS":           watermillNATS,
}

// strictLog fails the test when Watermill first cannot read a message, which it would otherwise try again without end.
type strictLog struct {
	watermill.NopLogger
	t      *testing.T
	report sync.Once
}

func watermillLog(t *testing.T) watermill.LoggerAdapter {
	log := &strictLog{t: t}
	t.Cleanup(func() { log.report.Do(func() {}) }) // Watermill's goroutines can outlive the test
	return log
}

func (l *strictLog) With(watermill.LogFields) watermill.LoggerAdapter { return l }

func (l *strictLog) Error(what string, err error, _ watermill.LogFields) {
	if strings.HasPrefix(what, "Processing message failed") || strings.HasPrefix(what, "Cannot unmarshal") {
		l.report.Do(func() { l.t.Errorf("Watermill: %s: %v", what, err) })
	}
}

// onWatermill returns a system that still needs its transport.
func onWatermill(t *testing.T, topic string, p message.Publisher, open func(service string) (message.Subscriber, error)) system {
	t.Cleanup(func() { check.OK(t, p.Close()) })
	return system{
		topic:    topic,
		idHeader: "_watermill_message_uuid",
		send: func(l letter) {
			m := message.NewMessage(l.id, l.body)
			m.Metadata.Set("tenant", l.tenant)
			check.OK(t, p.Publish(topic, m))
		},
		consume: func(service string, got *check.Record[letter]) func() {
			s, err := open(service)
			check.OK(t, err)
			messages, err := s.Subscribe(t.Context(), topic)
			check.OK(t, err)
			var reading sync.WaitGroup
			reading.Go(func() {
				for m := range messages {
					got.Add(letter{id: m.UUID, tenant: m.Metadata.Get("tenant"), body: m.Payload})
					m.Ack()
				}
			})
			return stopping(t, func() {
				check.OK(t, s.Close())
				reading.Wait()
			})
		},
	}
}

func watermillRabbitMQ(t *testing.T, topic string, config func(url, service string) wmamqp.Config) system {
	url, log := rabbittest.Shared(t).URL(), watermillLog(t)
	p, err := wmamqp.NewPublisher(config(url, ""), log)
	check.OK(t, err)
	return onWatermill(t, topic, p, func(service string) (message.Subscriber, error) {
		return wmamqp.NewSubscriber(config(url, service), log)
	})
}

// watermillPubSub has a fanout exchange for the topic, and a queue for each service.
func watermillPubSub(t *testing.T) system {
	topic := unique("order_events")
	s := watermillRabbitMQ(t, topic, func(url, service string) wmamqp.Config {
		return wmamqp.NewDurablePubSubConfig(url, wmamqp.GenerateQueueNameTopicNameWithSuffix(service))
	})
	s.transport = func(service string) eventbus.Transport {
		return onRabbitMQ(t, amqp.Config{
			Exchanges: []amqp.Exchange{{Kind: amqp.Fanout, PerTopic: true, Existing: true, Topics: []string{topic}}},
			Queues:    map[string]amqp.Queue{service: {Name: topic + "_" + service, Existing: true}},

			TextHeaders: true,
		})
	}
	return s
}

// watermillQueue has one queue, which the default exchange reaches by the topic's name.
func watermillQueue(t *testing.T) system {
	topic := unique("order_events")
	s := watermillRabbitMQ(t, topic, func(url, _ string) wmamqp.Config { return wmamqp.NewDurableQueueConfig(url) })
	s.transport = func(service string) eventbus.Transport {
		return onRabbitMQ(t, amqp.Config{
			Exchanges: []amqp.Exchange{{Kind: amqp.Default, Topics: []string{topic}}},
			Queues:    map[string]amqp.Queue{service: {Name: topic, Existing: true}},

			TextHeaders: true,
		})
	}
	return s
}

func watermillKafka(t *testing.T) system {
	topic, log := newKafkaTopic(t), watermillLog(t)
	p, err := wmkafka.NewPublisher(wmkafka.PublisherConfig{Brokers: kafkaBrokers(t), Marshaler: wmkafka.DefaultMarshaler{}}, log)
	check.OK(t, err)
	s := onWatermill(t, topic, p, func(service string) (message.Subscriber, error) {
		config := wmkafka.DefaultSaramaSubscriberConfig()
		config.Consumer.Offsets.Initial = sarama.OffsetOldest // Subscribe returns before the group has found the end
		return wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
			Brokers: kafkaBrokers(t), ConsumerGroup: service, Unmarshaler: wmkafka.DefaultMarshaler{}, OverwriteSaramaConfig: config,
		}, log)
	})
	s.transport = func(string) eventbus.Transport { return onKafka(t) }
	return s
}

// watermillNATS has a stream and a subject with the topic's name, and a push consumer for each service.
func watermillNATS(t *testing.T) system {
	server, topic, log := natstest.Start(t), "order_events", watermillLog(t)
	p, err := wmnats.NewPublisher(wmnats.PublisherConfig{URL: server.URL(), JetStream: wmnats.JetStreamConfig{AutoProvision: true}}, log)
	check.OK(t, err)
	s := onWatermill(t, topic, p, func(service string) (message.Subscriber, error) {
		return wmnats.NewSubscriber(wmnats.SubscriberConfig{
			URL: server.URL(), QueueGroupPrefix: service, JetStream: wmnats.JetStreamConfig{AutoProvision: true, DurablePrefix: service},
		}, log)
	})
	s.transport = func(string) eventbus.Transport { return onNATS(t, server, topic) }
	s.adapt = func(sub *eventbus.Subscription) {
		js, err := dialNATS(t, server).JetStream()
		check.OK(t, err)
		consumer, err := js.ConsumerInfo(topic, sub.Group)
		check.OK(t, err)
		floor, err := js.GetMsg(topic, consumer.AckFloor.Stream)
		check.OK(t, err)
		sub.Group, sub.Start.At = sub.Group+"-2", floor.Time
	}
	s.startsOver = true
	return s
}

func TestHoldfastHandlesWhatWatermillSends(t *testing.T) {
	t.Parallel()
	for name, start := range watermills {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, service := start(t), unique("billing")
			s.consume(service, new(check.Record[letter]))() // so that Watermill has made the objects
			bus := s.newBus(t, service)
			var got check.Record[handled[order]]
			subscribe(t, bus, s.subscription(service), s.orders().Route(func(ctx context.Context, o order) error {
				d := eventbus.DeliveryFrom(ctx)
				if got.Add(handled[order]{o, d.Clone()}); d.Attempt == 1 {
					return errors.New("not yet")
				}
				return eventbus.Permanent(errors.New("out of stock"))
			}))
			sent := newLetter(t, watermill.NewUUID(), tea)

			s.send(sent)

			for _, e := range await(t, &got, 2) {
				check.Equal(t, "the value", e.value, tea)
				check.List(t, "the ID, topic and tenant", []string{e.ID, e.Topic, e.Headers["tenant"]}, sent.id, s.topic, sent.tenant)
			}
			dead := awaitDead(t, bus, service).Message
			check.Same(t, "the dead letter", letter{dead.Headers[s.idHeader], dead.Headers["tenant"], dead.Body}, sent)
			check.Equal(t, "the dead letter's ID", dead.ID, sent.id)
		})
	}
}

func TestWatermillReceivesWhatHoldfastSends(t *testing.T) {
	t.Parallel()
	for name, start := range watermills {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			var got check.Record[letter]
			s.consume(unique("audit"), &got)

			// Watermill refuses an AMQP header that is not a string, so the event has fields that travel as headers.
			orders := s.orders().WithKey(func(o order) string { return o.ID }).WithVersion(func(order) int64 { return 7 })
			id := publish(t, s.newBus(t, unique("shop")), orders, tea, map[string]string{"tenant": "acme"})

			check.Same(t, "the message", await(t, &got, 1)[0], newLetter(t, id, tea))
		})
	}
}

// The manual warns of this. RabbitMQ itself adds x-death, a list, to an event that has waited.
func TestWatermillsDefaultMarshalerRefusesADelayedEvent(t *testing.T) {
	t.Parallel()
	s := watermillPubSub(t)
	s.consume("audit", new(check.Record[letter]))()
	check.OK(t, s.orders().PublishAfter(bounded(t), s.newBus(t, "shop"), tea, 500*time.Millisecond))

	channel, err := rabbittest.Shared(t).Dial(t).Channel()
	check.OK(t, err)
	var d amqp091.Delivery
	check.Eventually(t, "the event is due", func() (due bool) {
		d, due, err = channel.Get(s.topic+"_audit", true)
		check.OK(t, err)
		return due
	})
	_, err = wmamqp.DefaultMarshaler{}.Unmarshal(d)
	check.Names(t, err, "is not a string")
}
