package transport

import "context"

// Yielder is a [Consumer] of a durable group that knows what the other members handle. The receiver uses it for a
// delivery that it has no handler for, as happens while two deploys of a service share the group. Each member
// declares what it handles in [Subscription.Handles].
type Yielder interface {
	// Coverage says whether another member handles topic. It is called for each such delivery, so it answers from a
	// cache that is a second or two old. Within about a minute it stops counting a member that has crashed. If the
	// broker does not let it find out, it fails with [ErrUnsupported] or [ErrPermanent].
	//
	// For an event of a later schema, topic begins with a word for the version, as in "~v2.order.placed". Only a pattern
	// that begins with the same word matches that: a member that handles "#" does not thereby read every version.
	Coverage(ctx context.Context, topic string) (Coverage, error)

	// Yield is for a delivery whose Coverage is [HandledByOther]. If the transport ties d to this member, as it ties a
	// partition, it starts moving the partition to a member that handles topic, and keeps it there until that member
	// leaves or yields it. The Claims of the partition may end. Otherwise it does nothing.
	//
	// The receiver calls it again about once a second while d's key waits. If the group is not ordered it calls it once,
	// and then settles d as a Retry, which must be able to reach that member.
	Yield(ctx context.Context, topic string, d *Delivery) error
}

// Coverage says whether the rest of a group handles a topic that one member has no handler for.
type Coverage int

// The answers of [Yielder.Coverage].
const (
	HandledByNone  Coverage = iota // no member is known to handle it
	HandledByOther                 // another member that is running handles it
	TopicUnbound                   // no member handles it, and it matches a pattern that was unbound and none that is bound
)
