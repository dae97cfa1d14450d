package transport

import "strconv"

// State is the condition of a transport's connection.
type State int

// The states of a transport.
const (
	Idle      State = iota // not used yet, or disconnected for lack of use
	Connected              // working
	Blocked                // connected, but the broker takes no publishes for now
	Down                   // not connected, and trying
	Closed                 // closed permanently
)

// String returns the state's name in lower case.
func (s State) String() string {
	if s < Idle || s > Closed {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{"idle", "connected", "blocked", "down", "closed"}[s]
}

// Status is a state with its cause.
type Status struct {
	State State
	Err   error // why the transport is Blocked or Down
}

// Observer receives the state changes and errors that a transport cannot return from a call. Its functions are
// called on the transport's goroutines: they must return quickly and must not call the transport. Any may be nil.
// A transport recovers their panics.
type Observer struct {
	// Status is called, in order, each time the state changes.
	Status func(Status)

	// StillUnavailable is called with the current cause while the state stays Down or Blocked, as after each attempt
	// to connect that fails. The cause often changes during an outage. A transport need not call it.
	StillUnavailable func(Status)

	// Unrouted is called for a confirmed message that no group was subscribed to, if the broker reports that.
	Unrouted func(topic string)

	// Problem is called for a fault that the transport is working around, such as a lost consumer.
	Problem func(error)

	// Notice is called when the transport works with reduced function, as when the broker denies it an optional
	// feature. A bus logs it and stays healthy.
	Notice func(text string)
}
