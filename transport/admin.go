package transport

import (
	"context"
	"errors"
	"time"
)

// ErrNoGroup is wrapped beside [ErrPermanent] when the broker has no durable group of the given name.
var ErrNoGroup = errors.New("no such group")

// Admin looks into a durable group and repairs it, knowing only its name. It never creates or joins the
// group. Its methods are safe for concurrent use, and return by ctx's deadline.
type Admin interface {
	// Inspect counts what the group has at about this moment.
	Inspect(ctx context.Context, group string) (GroupStatus, error)

	// Sweep goes through the dead letters that a group had when it began, oldest first. Those that it keeps
	// stay as they are, however often it runs. One that is replayed leaves the dead letters only after the
	// broker has confirmed its copy, so a sweep that is cut short loses nothing, though the next may replay
	// some again. Two sweeps of one group at once lose nothing either. Where one would hide dead letters from the
	// other they take turns, so Decide must not start a sweep of its own group.
	//
	// Its memory is bounded in bytes, however many dead letters there are.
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
	// Message is the event as published, with its original topic. One that came with no ID has the same
	// made-up ID in every sweep.
	Message  *Message
	Cause    string
	Attempts int
	Time     time.Time
}

// Sweep is one pass over a group's dead letters. Its functions are called one at a time, on the caller's
// goroutine, and may take long.
type Sweep struct {
	Group string

	// Decide says what becomes of a dead letter, and whether to go on to the next. The dead letter is
	// Decide's own: changing it does not change what is replayed.
	Decide func(Dead) (fate Fate, more bool)

	// Done, if set, is told each time that n more replays or removals have taken effect. When Sweep returns
	// nil, all have.
	Done func(n int)
}

// Fate is what a sweep does with a dead letter.
type Fate int

// The fates of a dead letter.
const (
	Keep   Fate = iota // leave it in its place
	Replay             // deliver it to this group only, with no retries counted and with [Delivery.DeadAt] set
	Remove             // forget it
)
