package nats

import (
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// ConsumerName is how the server knows a group.
var ConsumerName = consumerName

// PartitionName is how it knows one partition of a group.
var PartitionName = partitionName

// ReadDead decodes a message of the dead-letter stream.
func ReadDead(stored *jetstream.RawStreamMsg) transport.Dead {
	c := cloudevent.DecodeCopy(fields(stored.Header))
	m := decode(&transport.Message{Topic: c.Topic, Body: stored.Data}, stored.Header)
	return transport.Dead{Message: m, Cause: c.Cause, Attempts: c.Attempts, Time: c.DeadAt}
}
