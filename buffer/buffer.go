// Package buffer keeps published events through a broker outage, and then sends them in order. Every bus has
// a buffer, which you set up with a [Config]. Without a bus, call [New] to put one in front of any
// [transport.Publisher].
//
// Every event passes through one bounded queue, so a new event cannot overtake an older one. An event for
// which Publish returned nil is confirmed by the broker, still buffered, or reported as dropped. The buffer
// has no code for any one broker: it acts on the publisher's errors alone.
package buffer

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/shutdown"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// ErrFull is the error of an event that found no room. It is a [transport.ErrUnavailable].
var ErrFull = fmt.Errorf("%w: the buffer is full", transport.ErrUnavailable)

// Buffer is a [transport.Publisher] that buffers events while the publisher behind it is unavailable. It is
// safe for concurrent use.
type Buffer struct {
	next    transport.Publisher
	cfg     Config
	reports *reporter

	turn    chan struct{} // held by the one Publish call that is adding events; first come, first served
	closing chan struct{} // closed when Close begins
	closer  shutdown.Once
	way     window.Way // the queue, as the relay's events follow one another into it

	mu       sync.Mutex
	queue    queue
	unsent   *entry // the oldest that the window has not been given
	window   window.Window[*entry]
	senders  senders
	guests   window.Size // the relay's events, which take none of the room
	lastSeq  uint64
	lastSize int    // of the last event that was offered, as a guess at the next
	spool    *spool // nil without a store
	finished bool   // Close has stopped the sender
	stats    Stats
	awaited  map[*call]struct{} // calls that return when their events become held
	flushes  map[*flush]struct{}
	roomMade chan struct{} // non-nil while the holder of turn waits
	clock    clock

	// What the sender has learnt of the broker.
	reached     bool  // it has been connected at least once
	outage      error // why it counts as away, or nil
	changes     int   // how often it has connected or begun a pause
	pausedUntil time.Time
	pauses      *backoff.ExponentialBackOff
	stalls      map[string]*stall
	denials     denials
	singly      int // how many events to send one by one, to find the one at fault

	newestConfirmed uint64 // the greatest seq that the broker has confirmed
}

// Stats counts events. At every moment, Accepted = Confirmed + Held + Dropped.
type Stats struct {
	Accepted  int64 // Publish returned nil for them, or is about to; or they were found in the store
	Confirmed int64 // the broker has them
	Held      int64 // they are buffered
	Dropped   int64 // they were reported as a [Drop]

	Waiting int64 // in the buffer with their callers still waiting, so not accepted yet
	Bytes   int64 // the size of the buffered and the waiting events
}

// New starts a buffer in front of next. Close stops it, and leaves next open.
func New(next transport.Publisher, cfg Config) (*Buffer, error) {
	if next == nil {
		return nil, errors.New("buffer: the publisher is nil")
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	b := &Buffer{
		next: next, cfg: cfg, reports: newReporter(cfg),
		turn: make(chan struct{}, 1), closing: make(chan struct{}),
		window:  window.Window[*entry]{Bound: maxInFlight, KeyBound: maxOfKey},
		awaited: map[*call]struct{}{}, flushes: map[*flush]struct{}{},
		reached: cfg.FromStart, pauses: pace.Backoff(), stalls: map[string]*stall{},
	}
	b.senders.init()
	if cfg.Store != nil {
		b.startSpool()
	}
	return b, nil
}

// Stats returns the counts as they are at one moment.
func (b *Buffer) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.stats
	events, bytes := b.usage()
	s.Waiting, s.Bytes = int64(events)-s.Held, int64(bytes)
	return s
}

func (b *Buffer) usage() (events, bytes int) {
	events, bytes = b.spool.beyond()
	return events + b.queue.len, bytes + b.queue.bytes
}

// taken returns what counts against the buffer's bounds.
func (b *Buffer) taken() (events, bytes int) {
	events, bytes = b.usage()
	return events - b.guests.Events, bytes - b.guests.Bytes
}

// Notify tells the buffer of a change in its transport's state. It is optional: without it the buffer
// learns the same from errors, a little later.
func (b *Buffer) Notify(s transport.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch s.State {
	case transport.Connected:
		b.changes++
		b.comeUp()
		b.clearStalls()
		b.wake()
	case transport.Blocked, transport.Down:
		if b.reached {
			b.goDown(cmp.Or(s.Err, transport.ErrUnavailable))
		}
	}
}

func (b *Buffer) comeUp() {
	b.reached, b.outage, b.pausedUntil = true, nil, time.Time{}
	b.pauses.Reset()
	if b.spool != nil { // the store may not be written again until the next outage
		b.spool.refused = false
	}
	if b.cfg.Async {
		b.releaseCallers()
	}
	b.setTimer() // callers that waited for the first connection now wait for Wait at most
}

func (b *Buffer) goDown(cause error) {
	b.outage = cause
	b.releaseCallers()
	b.finishFlushes()
	b.announceRoom() // a caller that waits for room now has the overflow policy to follow
}
