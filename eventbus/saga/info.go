package saga

import (
	"encoding/json"
	"time"

	"github.com/holdfast/holdfast/internal/sagas"
)

// Info is an instance as it is stored.
type Info struct {
	// Saga is the saga's name, and ID is the instance's.
	Saga, ID string

	// Status is how far the instance has come.
	Status Status

	// Stage is what a step last gave to Enter or Finish.
	Stage string

	// Created is when its first event came, and Updated is when its last one did.
	Created, Updated time.Time

	// State is the instance's state as JSON, which [Saga.State] decodes. It is empty until the instance has started.
	State json.RawMessage

	// Version is the version of the state's type that State was written with.
	Version int

	// Timers are the timers that are set, by name.
	Timers map[string]PendingTimer
}

// PendingTimer is a timer that has neither fired nor been cancelled.
type PendingTimer struct {
	// Due is when it fires.
	Due time.Time

	// EventID is the ID of the event that will fire it.
	EventID string
}

// Status is how far an instance has come.
type Status string

// The statuses.
const (
	Waiting  Status = "waiting"  // events have come for it, but no start
	Running  Status = "running"  // it has started, and has not finished
	Finished Status = "finished" // a step or [Store.End] has finished it
)

// Entry is what one event did to an instance. It holds nothing of the event's body. If an event that was kept
// or refused is applied later, a new entry replaces its old one.
type Entry struct {
	// Number orders the entries of an instance.
	Number int

	// Time is when the event was handled.
	Time time.Time

	// EventID is the event's ID.
	EventID string

	// Step is the event's topic, or "timer" and the timer's name, or "operator".
	Step string

	// Outcome is what the event did.
	Outcome Outcome

	// Stage is the instance's stage afterwards.
	Stage string

	// Detail says what the step published and did to timers, or why no step ran.
	Detail string
}

// Outcome is what an event did to an instance.
type Outcome string

// The outcomes.
const (
	Applied Outcome = "applied" // a step ran
	Kept    Outcome = "kept"    // it waits for the instance's start
	Refused Outcome = "refused" // it was reported as a dead letter, and may be replayed
	Ended   Outcome = "ended"   // [Store.End] finished the instance
)

func newInfo(in sagas.Info) Info {
	info := Info{
		Saga: in.Saga, ID: in.ID, Status: Status(in.Status), Stage: in.Stage,
		Created: in.Created, Updated: in.Updated, State: in.State, Version: in.Version,
	}
	if in.Timers != nil {
		info.Timers = make(map[string]PendingTimer, len(in.Timers))
	}
	for name, timer := range in.Timers {
		info.Timers[name] = PendingTimer(timer)
	}
	return info
}
