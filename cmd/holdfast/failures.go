package main

import (
	"crypto/rand"
	"strconv"
	"sync"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/ops"
)

const mayHaveArrived = "not confirmed, but may have arrived"

// failures names the lines that were not confirmed. Neighbours with one cause share a message, and
// only the latest such range is kept in memory. It is safe for concurrent use.
type failures struct {
	console  *console
	idPrefix string

	mu          sync.Mutex
	count       int64
	first, last int64 // the range that has not been said yet; first is 0 if there is none
	cause       string
}

func newFailures(c *console) *failures { return &failures{console: c, idPrefix: rand.Text() + "-"} }

// eventID returns an ID that no other run gives, and from which the line can be told.
func (f *failures) eventID(line int64) string { return f.idPrefix + strconv.FormatInt(line, 10) }

// addSpooled is for an event that an earlier run left in the spool.
func (f *failures) addSpooled(d buffer.Drop) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count++
	f.console.say("dropped event %s on %s from the spool: %v", ops.Escape(d.Message.ID), ops.Escape(d.Message.Topic), d.Err)
}

func (f *failures) add(line int64, cause string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.first == 0 || line != f.last+1 || cause != f.cause {
		f.sayRange()
		f.first, f.cause = line, cause
	}
	f.last = line
	f.count++
}

// flush says what has not been said yet, and returns how many lines have failed in all.
func (f *failures) flush() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sayRange()
	return f.count
}

func (f *failures) sayRange() {
	switch f.first {
	case 0:
	case f.last:
		f.console.say("line %d: %s", f.first, f.cause)
	default:
		f.console.say("lines %d-%d: %s", f.first, f.last, f.cause)
	}
	f.first = 0
}
