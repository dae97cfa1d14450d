//go:build unix

package faults

import (
	"encoding/json"
	"os"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// specVar holds a spec as JSON. With it, the test binary plays that role and runs no tests.
const specVar = "HOLDFAST_FAULTS_ROLE"

// spec is all that a child process knows.
type spec struct {
	Role, Name string
	URLs       []string
	Namespace  string
	Database   string
	Path       string // of a spool, or of a NATS server's data
	Port       int    // of a NATS server
	Hosted     bool   // a NATS server has a hosted one's limits
	NoConfirms bool
	Ordered    bool    // of a follower or a loader
	Rate       float64 // of a follower

	SessionTimeout time.Duration // of a Kafka group; 0 is the default
}

// batch is a line of a publisher's input. It asks for an event for each key, numbered from First.
type batch struct {
	First    int
	Keys     []string
	RollBack bool
}

// report is a line of a child's output. A line that was written survives the writer's kill -9.
type report struct {
	What  string
	N     int             `json:",omitempty"`
	State transport.State `json:",omitempty"`

	line int // tells a report from an equal one before it
}

// What a report can say, and of which N.
const (
	saysReady      = "ready"
	saysState      = "state"
	saysAccepted   = "accepted"    // a batch's First
	saysRolledBack = "rolled back" // likewise
	saysFailed     = "failed"      // likewise
	saysHandled    = "handled"     // an event's number
	saysDropped    = "dropped"     // likewise
	saysWritten    = "written"     // a fenced write's token
	saysFenced     = "fenced"      // likewise, if it was refused
	saysEnded      = "ended"       // the token of a term that has made its last write
)

// tell sends r in one write, so goroutines need no lock.
func tell(r report) {
	if json.NewEncoder(os.Stdout).Encode(r) != nil {
		os.Exit(0) // the test has ended
	}
}
