package transport

import (
	"context"
	"slices"
	"time"
)

// Subscriber joins groups.
type Subscriber interface {
	// Subscribe creates the group if need be and joins it. The group gets every matching message published after
	// Subscribe returns, and its members share them. ctx bounds the set-up only: the consumer keeps working across
	// reconnects until it is closed.
	Subscribe(ctx context.Context, s Subscription) (Consumer, error)
}

// Subscription is what a consumer asks of the broker.
type Subscription struct {
	// Group names the group. It is empty if, and only if, the subscription is ephemeral.
	Group string

	// Topics are the patterns that the group gets. A message that matches several comes once.
	Topics []string

	// Handles are the patterns that the receiver has handlers for, if they are not its Topics. That is so when it
	// reads an event's topic from the event itself, or reads later versions of a schema, for which it adds patterns with
	// the version as a prefix: "~v2.order.placed" stands for version 2 of "order.placed". No event has such a topic, and
	// no wildcard matches the prefix. Only a [Yielder] needs them.
	Handles []string

	// Start is where a new group begins. A group that exists continues from its current position. See
	// [Capabilities.History].
	Start Start

	// ReadOnly is for an account that may read the group's queue, stream or topics, and store its position in them,
	// but nothing else. The transport creates and publishes nothing for it. The receiver retries in place, so it holds
	// deliveries as an ordered one does and never asks for a Retry. A DeadLetter ends the delivery with no copy. See
	// [Capabilities.ReadOnly].
	ReadOnly bool

	// Prefetch is the most deliveries that the consumer holds unsettled, of each partition if it is
	// ordered. It is at least 1.
	Prefetch int

	// PrefetchBytes bounds what the consumer holds in memory, over all of its partitions: it hands out no more
	// deliveries while their bodies and headers total this much. One delivery may be larger. Anything more that the
	// broker sends must wait outside memory. Unset is [DefaultPrefetchBytes].
	PrefetchBytes int

	// Ephemeral asks for a private group that leaves nothing behind. It may miss what is published
	// while it is disconnected, and its dead letters are discarded.
	Ephemeral bool

	// Ordered asks that a key's unsettled deliveries are all with one member, which receives them in the order they
	// were stored. Their Claims end together, and whoever gets the key next starts from the oldest that is unsettled.
	// The receiver never releases one, and a delivery settled as a Retry is no longer ordered with the other events of
	// its key.
	//
	// Subscribe refuses a group that exists with another Ordered or Partitions, if that could break the
	// order. See [Capabilities.MaxHold].
	Ordered bool

	// Partitions is the number of partitions that an ordered, durable group's keys are hashed to, up to 64. Unset is
	// the transport's default.
	Partitions int

	// Delays are the retry delays that the receiver expects to ask for, so that a transport can prepare
	// or check what they need. It may ask for others.
	Delays []time.Duration
}

// Start is a position in a broker's history. The zero value is the present.
type Start struct {
	// Oldest begins at the oldest event that the broker still has.
	Oldest bool

	// At begins at the first event that the broker stored at this time or later. It cannot be in the future.
	At time.Time
}

// IsZero reports whether s is the present.
func (s Start) IsZero() bool { return !s.Oldest && s.At.IsZero() }

// Validate returns an error that names the first field that is invalid on every transport.
func (s Subscription) Validate() error {
	switch {
	case s.Ephemeral && s.Group != "":
		return invalid("Group %q is set, but an ephemeral subscription has no group", s.Group)
	case len(s.Topics) == 0:
		return invalid("Topics is empty; give at least one topic or pattern")
	case len(s.Topics) > maxPatterns:
		return invalid("Topics has %d patterns; the limit is %d", len(s.Topics), maxPatterns)
	case s.Prefetch < 1 || s.Prefetch > maxPrefetch:
		return invalid("Prefetch is %d; it must be from 1 to %d", s.Prefetch, maxPrefetch)
	case s.PrefetchBytes < 0:
		return invalid("PrefetchBytes is %d; it cannot be negative", s.PrefetchBytes)
	case s.Partitions < 0 || s.Partitions > maxPartitions:
		return invalid("Partitions is %d; it must be from 1 to %d", s.Partitions, maxPartitions)
	case s.Partitions > 0 && (!s.Ordered || s.Ephemeral):
		return invalid("Partitions is set, but only an ordered, durable group has them; set Ordered on a durable group, or leave Partitions unset")
	case len(s.Handles) > maxPatterns:
		return invalid("Handles has %d patterns; the limit is %d", len(s.Handles), maxPatterns)
	case s.Start.Oldest && !s.Start.At.IsZero():
		return invalid("Start has both Oldest and At; set one")
	case s.Start.At.After(time.Now()):
		return invalid("Start.At is %v, which is in the future", s.Start.At.Format(time.RFC3339))
	case s.ReadOnly && s.Ephemeral:
		return invalid("ReadOnly is set, but an ephemeral subscription has to make its own queue; set only one of ReadOnly and Ephemeral")
	}
	for _, p := range slices.Concat(s.Topics, s.Handles) {
		if err := ValidatePattern(p); err != nil {
			return err
		}
	}
	if s.Ephemeral {
		return nil
	}
	return checkName("group", s.Group)
}

// DefaultPrefetchBytes is the default for [Subscription.PrefetchBytes].
const DefaultPrefetchBytes = 32 << 20

const (
	maxPatterns   = 1000
	maxPrefetch   = 65535
	maxPartitions = 64
)

// Consumer is one member of a group. Its methods are safe for concurrent use. It may be a [Suspender] and
// a [Yielder] too.
type Consumer interface {
	// Receive waits for the next delivery, even during an outage. It fails only with ctx's error or with [ErrClosed].
	Receive(ctx context.Context) (*Delivery, error)

	// Close leaves the group by ctx's deadline. Settlements made so far are sent, and unsettled deliveries go back to
	// the group. A durable group and its messages stay. It is safe to call twice.
	Close(ctx context.Context) error
}

// Delivery is a message that one consumer holds until it settles it.
type Delivery struct {
	// Message belongs to the receiver. Changing it does not change what is retried or dead-lettered.
	Message *Message

	// Retries is the [Settlement.Retries] that this message was last retried with, or 0.
	Retries int

	// PostponedAt is the [Settlement.PostponedAt] that this message was last retried with.
	PostponedAt time.Time

	// DeadAt is zero unless the message was replayed. Then it is the [Dead.Time] of its dead letter, and later retries
	// keep it.
	DeadAt time.Time

	// Returns is how often the message went back unsettled or released since it was published or
	// last retried. See [Capabilities.CountsReturns].
	Returns int

	// Tombstone says that the sender gave no body at all, on a broker that distinguishes that from an empty body. On
	// Kafka it means that the key was deleted.
	Tombstone bool

	// Claim ends when the broker takes the delivery back, as it does when the connection is lost.
	// The message will then come again, to this member or another.
	Claim context.Context

	// Settle ends the delivery, and returns by ctx's deadline. It succeeds at most once. Retry and
	// DeadLetter take effect only when the broker has stored the copy; after an error the delivery is
	// still unsettled, and Settle may be called again. Once Claim has ended it fails, and touches
	// no other delivery.
	Settle func(ctx context.Context, o Settlement) error
}

// Action is a way to settle a delivery.
type Action int

// The ways to settle a delivery. Ack and Release do not wait for the broker.
const (
	Ack        Action = iota + 1 // acknowledge the message
	Retry                        // deliver it again, to this group only, after Delay and never sooner
	DeadLetter                   // move it to the group's dead letters
	Release                      // return it to the broker unchanged
)

// Settlement is how a delivery ends.
type Settlement struct {
	Action Action

	// Delay is the wait before a Retry. A transport may round it up, and refuses one above
	// [Capabilities.MaxDelay] with [ErrUnsupported].
	Delay time.Duration

	// Retries is stored with a Retry or a DeadLetter: the number of attempts that failed before the
	// next delivery, or before the last one.
	Retries int

	// PostponedAt is stored with a Retry that postpones the message without using an attempt. It is when the message
	// was first postponed.
	PostponedAt time.Time

	// Cause is stored with a DeadLetter. A transport may shorten it.
	Cause string
}
