package transport

import "context"

// Yielder is a [Consumer] of a durable group that knows what the other members handle. The receiver uses it for a
// delivery that it has no handler for, as happens while two deploys of a service share the group. It tells what it
// handles itself in [Subscription.Handles].
type Yielder interface {
	// Taker says who would take an event of topic. It is called for each such delivery, so it answers from what it
	// learned in the last second or two. Within about a minute it stops counting a member that has died. If the
	// broker does not let it find out, it fails with [ErrUnsupported] or [ErrPermanent].
	//
	// For an event of a later schema, topic begins with a word for the version, as in "~v2.order.placed". Only a pattern
	// that begins with the same word matches that: a member that handles "#" does not thereby read every version.
	Taker(ctx context.Context, topic string) (Taker, error)

	// Yield is for a delivery whose Taker is [AnotherMember]. If the transport ties d to this member, as it ties a
	// partition, it begins to move that to a member that handles topic, and keeps it there while that member lasts or
	// until that one yields it. The Claims of the partition may end. Otherwise it does nothing.
	//
	// The receiver calls it again about once a second while d's key waits. If the group is not ordered it calls it once,
	// and then settles d as a Retry, which must be able to reach that member.
	Yield(ctx context.Context, topic string, d *Delivery) error
}

// Taker is who would take an event that one member of a group has no handler for.
type Taker int

// The answers of [Yielder.Taker].
const (
	NoMember      Taker = iota // none is known to handle it
	AnotherMember              // one that is running handles it
	Unwanted                   // none does, and it matches a pattern that was unbound and none that is bound
)
