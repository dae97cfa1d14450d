package transport

import (
	"context"
	"fmt"
	"time"
)

// Capabilities holds what only some brokers can do. The bus refuses a setting or an event that needs more.
type Capabilities struct {
	// System names the broker as OpenTelemetry's messaging.system does, such as "rabbitmq".
	System string

	// MaxDelay is the longest [Settlement.Delay] that the transport can give.
	MaxDelay time.Duration

	// MaxHold is the longest that an ordered subscription may keep a delivery unsettled while it retries
	// in place. 0 says that the transport has no [Subscription.Ordered].
	MaxHold time.Duration

	// MaxDeliverAfter is how far ahead [Message.DeliverAt] may be. 0 says that it has no delayed publish.
	MaxDeliverAfter time.Duration

	// CountsReturns says that a durable group's deliveries carry an exact [Delivery.Returns].
	CountsReturns bool

	// Priorities says that it carries [Message.Priority].
	Priorities bool

	// History says that it knows [Subscription.Start]. Subscribe still refuses one, by name and as [ErrUnsupported],
	// where the broker keeps no history.
	History bool

	// ReadOnly says that it knows [Subscription.ReadOnly].
	ReadOnly bool

	// Replies is nil if it has no request/reply.
	Replies Replies

	// Admin is nil if groups and their dead letters cannot be looked into.
	Admin Admin

	// Registry is nil if groups cannot be listed, changed or deleted.
	Registry Registry

	// Coordinator is nil if a group can neither be paused nor share a rate.
	Coordinator Coordinator

	// Check, if set, says without I/O why the broker could not carry a valid message, so that it is
	// refused at once even during an outage. Its errors are [ErrPermanent] or [ErrUnsupported].
	Check func(m *Message) error
}

// privateHeader marks a body that is still to be encrypted, which no broker may be given.
const privateHeader = "hf-private"

// Admit returns the reason why a transport with these capabilities refuses m, or nil. The bus asks before
// it accepts an event, and a transport's Publish gives the same answer.
func (c Capabilities) Admit(m *Message) error {
	if err := m.Validate(); err != nil {
		return err
	}
	delayed := !m.DeliverAt.IsZero() && time.Until(m.DeliverAt) > c.MaxDeliverAfter
	switch {
	case m.Headers[privateHeader] != "":
		return invalid("the event of %s must be encrypted; publish it through a bus or an outbox whose Config.Payload has keys", m.Topic)
	case delayed && c.MaxDeliverAfter == 0:
		return fmt.Errorf("%w: DeliverAt is set, but this transport has no delayed publish", ErrUnsupported)
	case delayed:
		return fmt.Errorf("%w: DeliverAt is more than this transport's %v ahead", ErrUnsupported, c.MaxDeliverAfter)
	case m.Priority != 0 && !c.Priorities:
		return fmt.Errorf("%w: Priority is set, but this transport has no priorities", ErrUnsupported)
	case m.ReplyTo != "" && c.Replies == nil:
		return fmt.Errorf("%w: ReplyTo is set, but this transport has no request/reply", ErrUnsupported)
	case c.Check != nil:
		return c.Check(m)
	}
	return nil
}

// Replies is the way back for request/reply. A request is an ordinary message with ReplyTo set; where the
// broker tells that no group is subscribed to it, its publish fails with [ErrPermanent]. The bus matches
// replies to requests and keeps the deadlines.
type Replies interface {
	// Listen makes a new address, and calls receive with each message that is sent to it, whichever
	// client sent it. receive returns quickly. ctx bounds the set-up only: the address lasts as long as
	// the connection, and leaves nothing behind.
	Listen(ctx context.Context, receive func(*Message)) (ReplyBox, error)

	// Reply sends m to an address, and returns once the broker has it. It is no error if the address is
	// gone: the reply is dropped.
	Reply(ctx context.Context, address string, m *Message) error
}

// ReplyBox is an address for replies.
type ReplyBox struct {
	Address string

	// Open ends, with the cause, when the address stops working.
	Open context.Context
}
