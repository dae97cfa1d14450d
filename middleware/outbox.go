package middleware

import "time"

// OutboxHealth describes an outbox's backlog, by the database's clock.
type OutboxHealth struct {
	Table string

	// Backlog is how many rows are due and unsent, and Oldest is how long the first of them has waited.
	Backlog int
	Oldest  time.Duration

	// Retrying and Parked are the rows of the backlog that have failed, and block their keys.
	Retrying, Parked int

	// Delayed is how many events wait for their time. Overdue is how long ago the first of them should have joined the backlog.
	Delayed int
	Overdue time.Duration

	// RelayMissing says that no relay has reported that it is running for 25 seconds.
	RelayMissing bool

	// Unknown says that the database could not be read, so the fields above are unset.
	Unknown bool

	// Reasons say what is wrong, if anything.
	Reasons []string
}
