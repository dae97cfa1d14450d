package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rabbitmq/amqp091-go"
	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport/amqp"
)

const plainID = "event-id"

// plainRabbitMQ has a topic exchange, and a classic queue for each service.
func plainRabbitMQ(t *testing.T) system {
	conn, exchange, topic := rabbittest.Shared(t).Dial(t), unique("orders"), "order.placed"
	sending, err := conn.Channel()
	check.OK(t, err)
	check.OK(t, sending.ExchangeDeclare(exchange, "topic", true, false, false, false, nil))
	return system{
		topic:    topic,
		idHeader: plainID,
		send: func(l letter) {
			check.OK(t, sending.Publish(exchange, topic, false, false, amqp091.Publishing{Body: l.body, Headers: amqp091.Table{plainID: l.id, "tenant": l.tenant}}))
		},
		consume: func(service string, got *check.Record[letter]) func() {
			channel, err := conn.Channel()
			check.OK(t, err)
			_, err = channel.QueueDeclare(service, true, false, false, false, nil)
			check.OK(t, err)
			check.OK(t, channel.QueueBind(service, topic, exchange, false, nil))
			deliveries, err := channel.Consume(service, service, false, false, false, false, nil)
			check.OK(t, err)
			var reading sync.WaitGroup
			reading.Go(func() {
				for d := range deliveries {
					id, _ := d.Headers[plainID].(string)
					tenant, _ := d.Headers["tenant"].(string)
					got.Add(letter{id, tenant, d.Body})
					check.Equal(t, "the error of an acknowledgement", d.Ack(false), nil)
				}
			})
			return stopping(t, func() {
				check.OK(t, channel.Cancel(service, false))
				reading.Wait()
				check.OK(t, channel.Close())
			})
		},
		transport: func(service string) eventbus.Transport {
			return onRabbitMQ(t, amqp.Config{
				Exchanges: []amqp.Exchange{{Name: exchange, Existing: true, Topics: []string{"order.#"}}},
				Queues:    map[string]amqp.Queue{service: {Name: service, Existing: true}},
			})
		},
	}
}

// plainKafka sends its first records to one partition, so that a group which moves then has no commit in the others.
func plainKafka(t *testing.T) system {
	topic, sent := newKafkaTopic(t), 0
	writer := &kafkago.Writer{
		Addr: kafkago.TCP(kafkaBrokers(t)...), Topic: topic, BatchSize: 1, RequiredAcks: kafkago.RequireAll,
		Transport: &kafkago.Transport{}, // the shared one may not have seen the topic yet
		Balancer: kafkago.BalancerFunc(func(kafkago.Message, ...int) int {
			if sent++; sent <= eventsPerStep {
				return 0
			}
			return sent % kafkaPartitions
		}),
	}
	t.Cleanup(func() { check.OK(t, writer.Close()) })
	return system{
		topic:    topic,
		idHeader: plainID,
		send: func(l letter) {
			check.OK(t, writer.WriteMessages(bounded(t), kafkago.Message{
				Value: l.body, Headers: []kafkago.Header{{Key: plainID, Value: []byte(l.id)}, {Key: "tenant", Value: []byte(l.tenant)}},
			}))
		},
		consume: func(service string, got *check.Record[letter]) func() {
			reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: kafkaBrokers(t), Topic: topic, GroupID: service, MaxWait: time.Second})
			ctx, cancel := context.WithCancel(t.Context())
			var reading sync.WaitGroup
			reading.Go(func() {
				for ctx.Err() == nil {
					m, err := reader.FetchMessage(ctx)
					if err != nil {
						continue
					}
					headers := map[string]string{}
					for _, h := range m.Headers {
						headers[h.Key] = string(h.Value)
					}
					got.Add(letter{headers[plainID], headers["tenant"], m.Value})
					_ = reader.CommitMessages(ctx, m) // a failure shows as a repeat
				}
			})
			return stopping(t, func() {
				cancel()
				reading.Wait()
				check.OK(t, reader.Close())
			})
		},
		transport: func(string) eventbus.Transport { return onKafka(t) },
	}
}

// plainNATS has the stream ORDERS, and a pull consumer for each service.
func plainNATS(t *testing.T) system {
	server, topic := natstest.Start(t), "order.placed"
	js, err := jetstream.New(dialNATS(t, server))
	check.OK(t, err)
	stream, err := js.CreateStream(bounded(t), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"order.>"}})
	check.OK(t, err)
	return system{
		topic:    topic,
		idHeader: plainID,
		send: func(l letter) {
			_, err := js.PublishMsg(bounded(t), &natsgo.Msg{Subject: topic, Data: l.body, Header: natsgo.Header{plainID: {l.id}, "tenant": {l.tenant}}})
			check.OK(t, err)
		},
		consume: func(service string, got *check.Record[letter]) func() {
			consumer, err := stream.CreateOrUpdateConsumer(bounded(t), jetstream.ConsumerConfig{Durable: service})
			check.OK(t, err)
			running, err := consumer.Consume(func(m jetstream.Msg) {
				got.Add(letter{m.Headers().Get(plainID), m.Headers().Get("tenant"), m.Data()})
				_ = m.DoubleAck(t.Context()) // a failure shows as a repeat
			})
			check.OK(t, err)
			return stopping(t, func() {
				running.Drain()
				<-running.Closed()
			})
		},
		transport: func(string) eventbus.Transport { return onNATS(t, server, "ORDERS") },
	}
}
