package transport

import (
	"context"
	"fmt"
	"time"
)

// Capabilities lists the features that only some brokers have. The bus refuses a setting or an event that needs a
// missing one.
type Capabilities struct {
	// System names the broker as OpenTelemetry's messaging.system does, such as "rabbitmq".
	System string

	// MaxDelay is the longest [Settlement.Delay] that the transport supports.
	MaxDelay time.Duration

	// MaxHold is the longest that an ordered subscription may keep a delivery unsettled while it retries in place. 0
	// means that the transport does not support [Subscription.Ordered].
	MaxHold time.Duration

	// MaxDeliverAfter is how far ahead [Message.DeliverAt] may be. 0 means that the transport has no delayed publish.
	MaxDeliverAfter time.Duration

	// CountsReturns says that a durable group's deliveries carry an exact [Delivery.Returns].
	CountsReturns bool

	// Priorities says that the transport supports [Message.Priority].
	Priorities bool

	// History says that the transport supports [Subscription.Start]. Where the broker keeps no history, Subscribe
	// still fails with an [ErrUnsupported] that names Start.
	History bool

	// ReadOnly says that the transport supports [Subscription.ReadOnly].
	ReadOnly bool

	// Replies is nil if the transport has no request/reply.
	Replies Replies

	// Admin is nil if groups and their dead letters cannot be inspected.
	Admin Admin

	// Registry is nil if groups cannot be listed, changed or deleted.
	Registry Registry

	// Coordinator is nil if a group can neither be paused nor share a rate.
	Coordinator Coordinator

	// Check, if set, returns the reason why the broker cannot accept an otherwise valid message, or nil. It does no
	// I/O, so the message is refused at once even during an outage. Its errors are [ErrPermanent] or [ErrUnsupported].
	Check func(m *Message) error
}

// privateHeader marks a body that is still to be encrypted, which no broker may be given.
const privateHeader = "hf-private"

// Admit returns the reason why a transport with these capabilities refuses m, or nil. The bus calls it before
// accepting an event, and a transport's Publish gives the same answer.
func (c Capabilities) Admit(m *Message) error {
	if err := m.Validate(); err != nil {
		return err
	}
	delayed := !m.DeliverAt.IsZero() && time.Until(m.DeliverAt) > c.MaxDeliverAfter
	switch {
	case m.Headers[privateHeader] != "":
		return invalid("the event of %s must be encrypted; publish it through a bus or an outbox whose Config.Payload has keys", m.Topic)
	case delayed && c.MaxDeliverAfter == 0:
		return fmt.Errorf("%w: DeliverAt is set, as by PublishAfter, but this transport has no delayed publish; publish through an outbox instead", ErrUnsupported)
	case delayed:
		return fmt.Errorf("%w: DeliverAt is more than this transport's %v ahead; set an earlier time", ErrUnsupported, c.MaxDeliverAfter)
	case m.Priority != 0 && !c.Priorities:
		return fmt.Errorf("%w: Priority is set, but this transport has no priorities; leave it at 0", ErrUnsupported)
	case m.ReplyTo != "" && c.Replies == nil:
		return fmt.Errorf("%w: ReplyTo is set, but this transport has no request/reply", ErrUnsupported)
	case c.Check != nil:
		return c.Check(m)
	}
	return nil
}

// Replies carries the replies of request/reply. A request is an ordinary message with ReplyTo set; if the broker
// reports that no group is subscribed to it, its publish fails with [ErrPermanent]. The bus matches replies to
// requests and enforces the deadlines.
type Replies interface {
	// Listen makes a new address, and calls receive with each message that is sent to it, whichever client sent it.
	// receive must return quickly. ctx bounds the set-up only: the address lasts as long as the connection, and leaves
	// nothing behind.
	Listen(ctx context.Context, receive func(*Message)) (ReplyBox, error)

	// Reply sends m to an address, and returns once the broker has it. It is no error if the address is
	// gone: the reply is dropped.
	Reply(ctx context.Context, address string, m *Message) error
}

// ReplyBox is an address for replies.
type ReplyBox struct {
	Address string

	// Open is cancelled, with the cause, when the address stops working.
	Open context.Context
}
