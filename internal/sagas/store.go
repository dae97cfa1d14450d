package sagas

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Status is how far an instance has come. Its values are a stored format, as are those of [Outcome].
type Status string

// The statuses.
const (
	Waiting  Status = "waiting" // events have come for it, but no start
	Running  Status = "running"
	Finished Status = "finished"
)

// Info is an instance as it is stored.
type Info struct {
	Saga, ID string
	Status   Status

	// Stage is what a step last gave to Enter or Finish.
	Stage string

	// Created is when its first event came, and Updated when its last one did.
	Created, Updated time.Time

	// State is JSON of the given Version. It is empty until the instance has started.
	State   json.RawMessage
	Version int

	// Timers are those that are set, by name.
	Timers map[string]PendingTimer
}

// PendingTimer is a timer that has neither fired nor been cancelled.
type PendingTimer struct {
	Due     time.Time `json:"due"`
	EventID string    `json:"event"` // of the event that will fire it
}

// Instance is an instance that a transaction has locked.
type Instance struct {
	Info
	Early   int // how many events are kept for its start
	Entries int // the number of its history's last entry
}

// Outcome is what an event did to an instance.
type Outcome string

// The outcomes.
const (
	Applied Outcome = "applied" // a step ran
	Kept    Outcome = "kept"    // it waits for the instance's start
	Refused Outcome = "refused" // it was reported as a dead letter, and may be replayed
	Ended   Outcome = "ended"   // an operator finished the instance
)

// Entry is the latest that one event did to an instance. An event that was kept or refused has a new entry, in the place of
// that one, if it is applied later.
type Entry struct {
	Number  int
	Time    time.Time
	EventID string

	// Step is the event's topic, or "timer" and the timer's name, or "operator".
	Step    string
	Outcome Outcome

	// Stage is the instance's afterwards. Detail says what the step published and did to timers, or why none ran.
	Stage, Detail string
}

// Store is where one saga's instances are.
type Store interface {
	Now() time.Time

	// Do commits what f does, unless it fails or panics.
	Do(ctx context.Context, f func(Tx) error) error
}

// ErrSpoiled is the error of a transaction that a kept event's step has left of no use.
var ErrSpoiled = errors.New("the step of an event that came before the start has broken the transaction")

// Tx is a transaction on one instance, which Lock names.
type Tx interface {
	// Lock waits for other transactions on the instance. For an On or Start step it makes a waiting one if there is none, and
	// otherwise it then returns nil.
	Lock(ctx context.Context, id string, step Kind) (*Instance, error)
	Save(ctx context.Context, in *Instance) error

	// An event is known by its step and its ID. Outcome is empty for one that has no entry. Record replaces the event's entry, and sets its Time.
	Outcome(ctx context.Context, step, eventID string) (Outcome, error)
	Record(ctx context.Context, e Entry) error

	// Publish stores events in the outbox. Cancel deletes a delayed one, unless it is on its way already.
	transport.Publisher
	Cancel(ctx context.Context, eventID string) error

	// TakeEarly calls apply for each delayed event of a topic and key, oldest first, and deletes it. If apply fails, what it
	// did is undone, and that event and the later ones are sent at once instead. If it cannot be undone, the error is [ErrSpoiled].
	TakeEarly(ctx context.Context, topic, key string, apply func(*transport.Message) error) error

	// Native returns the driver's own transaction, or nil.
	Native() any
}
