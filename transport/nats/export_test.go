package nats

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// ConsumerName is how the server knows a group.
var ConsumerName = consumerName

// PartitionName is how it knows one partition of a group.
var PartitionName = partitionName

// StoreDelayed is Publish for an event that is to go through the stream of delayed events, whatever the time.
func (t *Transport) StoreDelayed(ctx context.Context, m *transport.Message) error {
	s, err := t.loop.Connect(ctx)
	if err == nil {
		err = s.needLater(ctx)
	}
	if err == nil {
		_, err = s.store(ctx, encode(t.names.laterSubject(m), event.Stamp(m.Clone())))
	}
	return err
}

// ReadDead decodes a message of the dead-letter stream.
func ReadDead(stored *jetstream.RawStreamMsg) transport.Dead {
	c := cloudevent.DecodeCopy(fields(stored.Header))
	m := decode(&transport.Message{Topic: c.Topic, Body: stored.Data}, stored.Header)
	return transport.Dead{Message: m, Cause: c.Cause, Attempts: c.Attempts, Time: c.DeadAt}
}

const ElectionPatience = electionPatience
