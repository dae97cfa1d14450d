package transport

import (
	"context"
	"errors"
)

// ErrInUse is wrapped together with [ErrPermanent] when a group's members or events prevent a change.
var ErrInUse = errors.New("the group is in use")

// Registry lists the durable groups of a namespace, and changes them. It needs only their names, and never joins
// one. Publishing continues meanwhile. Its methods are safe for concurrent use, return by ctx's deadline, and fail
// with [ErrNoGroup] for a name that the broker does not know. An interrupted change loses nothing, and repeating
// the call finishes it.
//
// It never deletes or changes an object that another program owns, such as a queue or stream that a group only reads.
// Kafka has exceptions: Change adds partitions to a topic unless it is listed as Existing, and Delete removes a
// read-only group's offsets and may remove a consumer group that the first release took over.
type Registry interface {
	// Groups lists the groups. It creates nothing.
	Groups(ctx context.Context) (GroupNames, error)

	// Describe says what a group is subscribed to. It creates nothing.
	Describe(ctx context.Context, group string) (GroupDescription, error)

	// Unbind removes one pattern from a group, whether or not it has members. The group gets no event that is
	// published afterwards, unless another of its patterns matches. Events that are already waiting may still be
	// delivered: see [TopicUnbound]. A member that subscribes to the pattern binds it again.
	//
	// Unbinding a pattern twice is not an error. If the group is known never to have had the pattern, Unbind returns
	// an [ErrPermanent] that names the group's patterns.
	Unbind(ctx context.Context, group, pattern string) error

	// Change renames a group, makes it ordered, or changes its partitions. It fails with [ErrInUse] if the group has
	// members.
	//
	// The group keeps its patterns, its pause, its dead letters, and every event that waits or is published meanwhile,
	// those that wait for a retry included. An event may come twice. If the group is ordered afterwards, the events of
	// a key first arrive in the order they were published, apart from those that had been retried through the broker.
	// It is not an error if the group already matches c.
	Change(ctx context.Context, c GroupChange) error

	// Delete removes a group with its events, its dead letters and all that the transport made for it alone. A member
	// that is still running may recreate the group. Retries that wait in queues shared with other groups, as on
	// RabbitMQ, may reach a new group of the same name.
	Delete(ctx context.Context, group string) error
}

// GroupNames is the result of [Registry.Groups].
type GroupNames struct {
	// Names are sorted.
	Names []string

	// Caveat says in a sentence why the list may be incomplete. It is empty if the list is complete.
	Caveat string
}

// GroupDescription is what a group is subscribed to, and how.
type GroupDescription struct {
	// Topics are the patterns that the group is bound to, sorted. Members add theirs, and only [Registry.Unbind]
	// removes one.
	Topics []string

	// Served are the patterns that its current members subscribe to, sorted, as far as the broker can tell.
	Served []string

	Ordered bool

	// Partitions is 0 if the group is not ordered, or if the transport has none.
	Partitions int

	// Objects name what [Registry.Delete] would remove, such as `queue "holdfast.q.billing"`.
	Objects []string

	// Caveat says in a sentence what the broker could not report. It is empty if the description is complete.
	Caveat string
}

// GroupChange is the argument of [Registry.Change]. An unset field changes nothing.
type GroupChange struct {
	Group string

	// NewName is the group's new name. No other group may have it.
	NewName string

	// Ordered turns [Subscription.Ordered] on.
	Ordered bool

	// Partitions is the new [Subscription.Partitions]. The group must be ordered, already or by this change.
	Partitions int
}

// Validate returns an error that names the first field that is invalid on every transport.
func (c GroupChange) Validate() error {
	if err := checkName("group", c.Group); err != nil {
		return err
	}
	switch {
	case c.Partitions < 0 || c.Partitions > maxPartitions:
		return invalid("Partitions is %d; it must be from 1 to %d", c.Partitions, maxPartitions)
	case c.NewName == c.Group:
		return invalid("group %q has that name already", c.Group)
	case c.NewName != "":
		return checkName("the new name", c.NewName)
	case !c.Ordered && c.Partitions == 0:
		return invalid("nothing is to change; set NewName, Ordered or Partitions")
	}
	return nil
}
