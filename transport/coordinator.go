package transport

import "context"

// Coordinator keeps in the broker what all the members of a durable group must know. Its methods are safe for
// concurrent use, and return by ctx's deadline.
type Coordinator interface {
	// SetPaused stores whether a group is paused, which lasts through restarts of the broker. It fails with
	// [ErrNoGroup], and stores nothing, if there is no such group. After a pause it returns once the members that
	// can reach the broker have had time to hear of it.
	SetPaused(ctx context.Context, group string, paused bool) error

	// WatchPause is for a member that has subscribed. It calls tell with the group's state before it returns, and
	// again after each change, until stop or Close is called. While the broker is away the state stays as it was.
	// tell may settle deliveries. ctx bounds the set-up only.
	WatchPause(ctx context.Context, group string, tell func(paused bool)) (stop func(), err error)

	// Join lets a member exchange short notes with the others of its group, through reconnects. receive is called with
	// the notes that any member sends from now on, this one's included, and may settle deliveries. Notes can be lost.
	// ctx bounds the set-up only.
	Join(ctx context.Context, group string, receive func(note []byte)) (Broadcast, error)
}

// Broadcast is a member's way to send notes to its group. [Coordinator.Join] returns it.
type Broadcast struct {
	// Send sends a note to every member. It neither blocks nor calls receive itself.
	Send func(note []byte)

	// Close ends the exchange of notes for this member.
	Close func()
}

// Suspender is a [Consumer] of a durable group that can leave its events in the broker for a while, where they
// reach no ack timeout. The receiver calls its two methods in turn, and never at once.
type Suspender interface {
	// Suspend returns once the broker sends no more, or at ctx's deadline. Either way the consumer stays suspended,
	// through reconnects too. What was sent before may still come from Receive.
	//
	// Unordered deliveries can be settled as before. The Claims of ordered ones end, and they come again in order.
	Suspend(ctx context.Context) error

	// Resume has the broker send again. It does not wait.
	Resume()
}
