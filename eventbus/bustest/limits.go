package bustest

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

// Broker names a broker whose limits a [Bus] takes on. The bus then refuses the events, replies and subscriptions that
// the broker's transport would, with errors of the same class. The limits are those of the default settings, of both
// the broker and its transport. Unset, the bus has only the limits of the memory transport.
type Broker string

// The brokers.
const (
	RabbitMQ Broker = "rabbitmq"
	NATS     Broker = "nats"
	Kafka    Broker = "kafka"
)

func (b Broker) validate() error {
	if b != "" && limits.Of(string(b)) == nil {
		return fmt.Errorf("the Broker %q is unknown; set it to bustest.RabbitMQ, bustest.NATS or bustest.Kafka, or leave it unset", string(b))
	}
	return nil
}

// limit returns the named broker's capabilities, served by those of the memory broker.
func (b *broker) limit(memory transport.Capabilities) transport.Capabilities {
	if b.limits == nil {
		return memory
	}
	can := b.limits.Can
	can.Admin, can.Coordinator = memory.Admin, memory.Coordinator
	if b.limits.CheckReply != nil {
		can.Replies = &replies{inner: memory.Replies, limits: b.limits}
	}
	return can
}

// checkSubscription has nothing to refuse without a named broker: the bus itself refuses a Start then.
func (b *broker) checkSubscription(s transport.Subscription) error {
	if b.limits == nil {
		return nil
	}
	if err := s.Validate(); err != nil {
		return err
	}
	return b.limits.CheckSubscription(s)
}

// blame names the broker in an error that says only what "this transport" cannot do.
func (b *broker) blame(err error) error {
	if b.limits == nil || !errors.Is(err, transport.ErrUnsupported) {
		return err
	}
	return fmt.Errorf("on %s: %w", b.limits.Name, err)
}

func (b *broker) blamePublish(next transport.Publisher) transport.Publisher {
	if b.limits == nil {
		return next
	}
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		err := next.Publish(ctx, msgs...)
		if !errors.Is(err, transport.ErrUnsupported) {
			return err
		}
		errs := transport.Outcomes(err, len(msgs))
		for i := range errs {
			errs[i] = b.blame(errs[i])
		}
		return transport.JoinOutcomes(errs)
	})
}
