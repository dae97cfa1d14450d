package transport

import (
	"context"
	"errors"
	"time"
)

// ErrNoGroup is wrapped together with [ErrPermanent] when the broker has no durable group of the given name.
var ErrNoGroup = errors.New("no such group")

// Admin inspects and repairs a durable group, given only its name. It never creates or joins the group. Its
// methods are safe for concurrent use, and return by ctx's deadline.
type Admin interface {
	// Inspect returns an approximate snapshot of the group's backlog, members and dead letters.
	Inspect(ctx context.Context, group string) (GroupStatus, error)

	// Sweep visits the dead letters that the group had when the sweep began, oldest first. Those that it keeps are
	// unchanged, however often it runs. A replayed dead letter is removed only after the broker has confirmed its
	// copy, so an interrupted sweep loses nothing, though the next may replay some again. Concurrent sweeps of one
	// group lose nothing either. If one would hide dead letters from the other, they run one at a time, so Decide must
	// not start a sweep of its own group.
	//
	// Its memory use is bounded in bytes, however many dead letters there are.
	Sweep(ctx context.Context, s Sweep) error
}

// GroupStatus is a group as the broker sees it.
type GroupStatus struct {
	// Backlog is how many events wait for the group. Brokers differ on whether it includes those that a
	// member holds and those that wait for a retry.
	Backlog int64

	// Members is how many consumers the group has now.
	Members int

	// Dead is how many dead letters it has.
	Dead int64

	// Paused says that the group is paused. See [Coordinator].
	Paused bool
}

// Dead is a message in a group's dead letters.
type Dead struct {
	// Message is the event as published, with its original topic. An event that arrived with no ID gets the same
	// generated ID in every sweep.
	Message  *Message
	Cause    string
	Attempts int
	Time     time.Time
}

// Sweep is one pass over a group's dead letters. Its functions are called one at a time, on the caller's
// goroutine, and may be slow.
type Sweep struct {
	Group string

	// Decide chooses what to do with a dead letter, and whether to continue to the next. It gets its own copy:
	// changing that does not change what is replayed.
	Decide func(Dead) (fate Fate, more bool)

	// Done, if set, is called each time n more replays or removals have taken effect. When Sweep returns nil, all
	// have.
	Done func(n int)
}

// Fate is what a sweep does with a dead letter.
type Fate int

// The fates of a dead letter.
const (
	Keep   Fate = iota // leave it in the dead letters
	Replay             // deliver it to this group only, with no retries counted and with [Delivery.DeadAt] set
	Remove             // delete it
)
