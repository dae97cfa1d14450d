// Package transport defines what Holdfast needs from a broker. To support a new broker, implement [Transport] and
// check it with package transporttest. To use RabbitMQ, NATS or Kafka, see packages amqp, nats and kafka.
//
// A transport connects, moves messages, settles deliveries and classifies errors. The bus does the buffering,
// attempt counting, back-off, expiry and worker pools, so a transport does not have to.
package transport

import (
	"context"
)

// Publisher sends messages.
type Publisher interface {
	// Publish sends msgs in order and returns by ctx's deadline. It is safe for concurrent use. It
	// does not change msgs, and keeps no reference to them once it has returned.
	//
	// From a transport, nil means that the broker confirmed every message. A partial failure is a [*BatchError] with
	// one outcome per message; any other error applies to every message. If a message fails as [ErrUnavailable], no
	// group gets a later message of its key without it, so sending it again keeps the order.
	Publish(ctx context.Context, msgs ...*Message) error
}

// PublisherFunc adapts a function to [Publisher].
type PublisherFunc func(ctx context.Context, msgs ...*Message) error

// Publish calls f.
func (f PublisherFunc) Publish(ctx context.Context, msgs ...*Message) error { return f(ctx, msgs...) }

// Handler handles one message. It returns nil once the message can be acknowledged.
type Handler func(ctx context.Context, m *Message) error

// Transport connects a bus to one kind of broker. It does no I/O until it is first used, and from then on
// reconnects by itself until it is closed. All methods are safe for concurrent use.
type Transport interface {
	Publisher
	Subscriber

	// Connect returns nil once there is a connection, or the error of one attempt to make it. Publish and Subscribe
	// connect as needed, so call it only to find a configuration mistake early.
	Connect(ctx context.Context) error

	// Capabilities says what this transport can do. The answer never changes.
	Capabilities() Capabilities

	// Observe sets the transport's only observer, and reports the current status to it.
	Observe(o Observer)

	// Close disconnects by ctx's deadline. Unsettled deliveries go back to their groups, and later calls fail with
	// [ErrClosed]. It is safe to call twice.
	Close(ctx context.Context) error
}
