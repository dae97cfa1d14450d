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

	// Meet lets a member exchange short notes with the others of its group, through reconnects. hear is called with
	// the notes that any member says from now on, this one's included, and may settle deliveries. Notes can be lost.
	// ctx bounds the set-up only.
	Meet(ctx context.Context, group string, hear func(note []byte)) (Meeting, error)
}

// Meeting is a member's part in [Coordinator.Meet].
type Meeting struct {
	// Say sends a note. It neither blocks nor calls hear itself.
	Say func(note []byte)

	// Leave ends the meeting.
	Leave func()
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
