package middleware

import (
	"time"

	"github.com/holdfast/holdfast/transport"
)

// GroupSample is a durable group as it was last read from the broker.
type GroupSample struct {
	// Name is empty in the first sample, which stands for the list of groups and has only Unknown.
	Name string

	// Unknown says that it could not be read, or not lately. The fields below are then unset.
	Unknown bool

	Status transport.GroupStatus

	// Oldest is how long the oldest event of the backlog had waited, and 0 if there was none. It holds only if Dated is set.
	Oldest time.Duration
	Dated  bool
}
