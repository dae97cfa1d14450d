package buffer

import (
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Store keeps buffered events so that they survive a restart. Package disk has one. A buffer calls its
// methods one at a time.
type Store interface {
	// Contents describes what the store had when it was opened.
	Contents() Contents

	// Commit adds and removes records, all or none, and returns once that would survive a power cut. It does
	// not change or keep the messages. Records may come in any order of Seq.
	Commit(add []Record, remove []uint64) error

	// Read returns, in order, the records that follow the given Seq. It ends with the one that reaches
	// either bound, by [transport.Message.Size].
	Read(after uint64, maxEvents, maxBytes int) ([]Record, error)

	// Close frees the store, and keeps its records. Closing twice is fine.
	Close() error
}

// Record is a buffered event in a [Store].
type Record struct {
	Seq     uint64    // its position in the buffer's order, from 1
	Added   time.Time // when it was published, for MaxAge
	Message *transport.Message
}

// Contents sums up a store's records.
type Contents struct {
	Events, Bytes int
	LastSeq       uint64
}
