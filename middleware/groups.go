package middleware

import (
	"time"

	"github.com/holdfast/holdfast/transport"
)

// GroupSamples is what a bus last read of its namespace's groups.
type GroupSamples struct {
	// Watching says that the bus's WatchGroups is running, and has tried to list the groups. Otherwise the other fields are unset.
	Watching bool

	// ListUnknown says that the list of groups could not be read, or not lately, so Samples may lack some groups.
	ListUnknown bool

	// Samples has one element for each group, in the order of their names.
	Samples []GroupSample
}

// GroupSample is a durable group as it was last read from the broker.
type GroupSample struct {
	// Name is the group's name.
	Name string

	// Unknown says that it could not be read, or not lately. The fields below are then unset.
	Unknown bool

	// Status counts its backlog, members and dead letters.
	Status transport.GroupStatus

	// Oldest is how long the oldest event of the backlog had waited, and 0 if there was none.
	Oldest time.Duration

	// OldestKnown says that the broker could tell Oldest, which is unset otherwise.
	OldestKnown bool
}
