package e2e

import (
	"testing"

	"github.com/IBM/sarama"
	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
)

// onRabbitMQ returns a transport to the shared node, in a namespace of its own.
func onRabbitMQ(t *testing.T, cfg amqp.Config) eventbus.Transport {
	t.Helper()
	cfg.URLs, cfg.Namespace = []string{rabbittest.Shared(t).URL()}, unique("holdfast")
	tr, err := amqp.New(cfg)
	check.OK(t, err)
	return tr
}

// onKafka returns a transport to the shared cluster. It is in the default namespace, where topics and groups have
// no prefix, so their names must be unique.
func onKafka(t *testing.T) eventbus.Transport {
	t.Helper()
	tr, err := kafka.New(kafka.Config{URLs: kafkatest.Shared(t).URLs()})
	check.OK(t, err)
	return tr
}

func kafkaBrokers(t *testing.T) []string {
	t.Helper()
	return []string{kafkatest.Shared(t).Nodes[0].Addr()}
}

const kafkaPartitions = 3

// newKafkaTopic creates a topic as its owner would, and returns its name.
func newKafkaTopic(t *testing.T) string {
	t.Helper()
	client, err := sarama.NewClient(kafkaBrokers(t), sarama.NewConfig())
	check.OK(t, err)
	defer client.Close()
	admin, err := sarama.NewClusterAdminFromClient(client)
	check.OK(t, err)
	topic := unique("order_events")
	check.OK(t, admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: kafkaPartitions, ReplicationFactor: 1}, false))
	for partition := range int32(kafkaPartitions) {
		check.Eventually(t, "the topic's partitions have leaders", func() bool {
			described, err := admin.DescribeTopics([]string{topic}) // unlike the client, this creates no topic
			if err != nil || len(described[0].Partitions) < kafkaPartitions {
				return false
			}
			_, err = client.GetOffset(topic, partition, sarama.OffsetNewest)
			return err == nil
		})
	}
	return topic
}

// onNATS returns a transport that reads and writes the subjects of a stream that somebody else made.
func onNATS(t *testing.T, server *natstest.Server, stream string) eventbus.Transport {
	t.Helper()
	tr, err := nats.New(nats.Config{URLs: []string{server.URL()}, Streams: []string{stream}})
	check.OK(t, err)
	return tr
}

func dialNATS(t *testing.T, server *natstest.Server) *natsgo.Conn {
	t.Helper()
	conn, err := natsgo.Connect(server.URL())
	check.OK(t, err)
	t.Cleanup(conn.Close)
	return conn
}
