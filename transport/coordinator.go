package transport

import "context"

// Coordinator shares state among the members of a durable group, through the broker. Its methods are safe for
// concurrent use, and return by ctx's deadline.
type Coordinator interface {
	// SetPaused stores whether a group is paused, and the state survives a restart of the broker. It fails with
	// [ErrNoGroup], and stores nothing, if there is no such group. After a pause it returns once the members that can
	// reach the broker have had time to learn of it.
	SetPaused(ctx context.Context, group string, paused bool) error

	// WatchPause is for a member that has subscribed. It calls tell with the group's state before it returns, and
	// again after each change, until stop or Close is called. While the broker is unavailable, the last known state
	// applies. tell may settle deliveries. ctx bounds the set-up only.
	WatchPause(ctx context.Context, group string, tell func(paused bool)) (stop func(), err error)

	// Join lets a member exchange short notes with the other members of its group, and keeps working across
	// reconnects. receive is called with the notes that any member sends from now on, this one's included, and may
	// settle deliveries. Notes can be lost. ctx bounds the set-up only.
	Join(ctx context.Context, group string, receive func(note []byte)) (Broadcast, error)
}

// Broadcast sends a member's notes to its group. [Coordinator.Join] returns it.
type Broadcast struct {
	// Send sends a note to every member. It neither blocks nor calls receive itself.
	Send func(note []byte)

	// Close ends the exchange of notes for this member.
	Close func()
}

// Suspender is a [Consumer] of a durable group that can stop fetching for a while. Its events wait in the broker,
// where no ack timeout applies to them. The receiver calls Suspend and Resume alternately, and never concurrently.
type Suspender interface {
	// Suspend returns once the broker sends no more, or at ctx's deadline. Either way the consumer stays suspended,
	// even across reconnects. What was sent before may still come from Receive.
	//
	// Unordered deliveries can be settled as before. The Claims of ordered ones end, and they come again in order.
	Suspend(ctx context.Context) error

	// Resume asks the broker to send again. It does not wait.
	Resume()
}
