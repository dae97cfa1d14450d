package sagas

import (
	"time"
)

// Ages are those by which instances are counted.
var Ages = [...]time.Duration{time.Minute, time.Hour, 24 * time.Hour}

// MaxCounts bounds how many values of [Count] a store returns.
const MaxCounts = 500

// Count is the instances of a saga that are in one state.
type Count struct {
	Saga   string
	Status Status
	Stage  string

	Instances int
	Older     [len(Ages)]int // than each of Ages
	Oldest    time.Time
}

// Listing picks the oldest instances with a Status and a Stage. With no Status it picks those that have not finished, in any
// stage.
type Listing struct {
	Saga, Stage  string
	Status       Status
	Since, Until time.Time
	Limit        int
}
