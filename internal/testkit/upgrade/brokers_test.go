package upgrade

import (
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// broker is a kind of broker with a transport's settings, and what the release can do there.
type broker struct {
	name     string
	url      func(t *testing.T) string // an administrator's
	settings string                    // see replica.Broker

	delays, ephemerals, priorities, requests bool

	// standbys says that a member of an ordered group may get no partition.
	standbys bool
}

var (
	rabbitMQ = broker{name: "RabbitMQ", url: rabbitURL, delays: true, ephemerals: true, priorities: true, requests: true, standbys: true}
	nats     = broker{name: "NATS", url: natsURL, ephemerals: true, requests: true}
	kafka    = broker{name: "Kafka", url: kafkaURL, ephemerals: true}

	// plainRabbitMQ leaves out what needs queues of its own, for a setting that refuses that or has no bearing on it.
	plainRabbitMQ = broker{name: "RabbitMQ", url: rabbitURL, priorities: true, standbys: true}

	brokers = []broker{rabbitMQ, nats, kafka}

	// variants have settings that give the broker's objects other names or arguments.
	variants = []broker{
		plainRabbitMQ.with("classic", `{"QueueType": "classic", "Queues": {"mail": {"MaxPriority": 5, "MaxLength": 9999, "DeadLetterOverflow": true}}}`),
		plainRabbitMQ.with("limits", `{"Queues": {"mail": {"MaxLength": 9999, "MaxBytes": 9999999, "TTL": 3600000000000}}}`),
		nats.with("limits", `{"MaxStreamEvents": 9999, "MaxStreamBytes": 9999999, "MaxDeadLetterBytes": 9999999}`),
		kafka.with("family", `{"Families": [{"Pattern": "order.*", "Topic": "NAMESPACE-orders"}], "Compression": "zstd"}`),
	}
)

func (b broker) with(name, settings string) broker {
	b.name, b.settings = b.name+"_"+name, settings
	return b
}

func rabbitURL(t *testing.T) string { return rabbittest.Shared(t).URL() }

func kafkaURL(t *testing.T) string { return kafkatest.Shared(t).URLs()[0] }

func natsURL(t *testing.T) string { return natstest.Start(t).URL() }
