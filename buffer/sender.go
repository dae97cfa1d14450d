package buffer

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
)

const (
	maxIdleSenders  = 16 // they are kept because growing a new stack costs more than sending an event
	maxGather       = 500 * time.Microsecond
	enoughToOverlap = 32 // events that make a call's own cost small
)

var errPanicked = errors.New("the publisher panicked")

// senders is the goroutines that call the publisher, one for each batch in flight. They take turns: only the one
// that has the turn takes a batch, and it keeps the turn until the publisher has written that batch or returned.
// The buffer's lock guards the fields.
type senders struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	busy    bool          // one of them has the turn
	missed  bool          // wake was called meanwhile
	idle    int           // how many wait on turns
	turns   chan struct{} // gives the turn to an idle one
	flights []*flight     // oldest first

	freed       int  // events that were confirmed, less those that were taken since
	overlapping bool // the last call was written before it returned

	now    time.Time   // of the present take
	resume time.Time   // when a pause or a stall ends; zero if no event waits for one
	unset  func() bool // stops the timer for resume
}

func (s *senders) init() {
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.turns = make(chan struct{}, 1)
}

// stop returns a channel that is closed when all have ended. The buffer must be finished, so that no more start.
func (s *senders) stop() <-chan struct{} {
	s.cancel()
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	return done
}

func (s *senders) wakeAt(at time.Time, wake func()) {
	if at.Equal(s.resume) {
		return
	}
	if s.resume = at; s.unset != nil {
		s.unset()
	}
	if !at.IsZero() {
		s.unset = pace.AfterFunc(time.Until(at), wake)
	}
}

// flight is a batch that a sender is waiting on.
type flight struct {
	*window.Flight[*entry]
	b       *Buffer
	ctx     context.Context
	alone   bool   // it is not offered as part of a window
	written bool   // its sender has given up the turn
	first   uint64 // the seq of its first event

	// These were the buffer's when it was taken.
	changes         int
	newestConfirmed uint64
}

// wake gives the turn to a sender, if none has it and there may be something to send.
func (b *Buffer) wake() {
	s := &b.senders
	if s.missed = s.busy; s.busy || b.finished || b.unsent == nil && !b.window.Pending() && s.resume.IsZero() {
		return
	}
	if s.busy = true; s.idle > 0 {
		s.idle--
		s.turns <- struct{}{}
		return
	}
	s.running.Go(b.send)
}

// send is a sender, which begins with the turn.
func (b *Buffer) send() {
	s := &b.senders
	for {
		b.mu.Lock()
		b.gather()
		s.missed = false
		f := b.take()
		if f != nil {
			cancel := b.launch(f)
			b.mu.Unlock()
			if b.attempt(f, cancel) {
				continue
			}
			b.mu.Lock()
		} else {
			if s.busy = false; s.missed { // an event that ended during the take has freed its key
				b.wake()
			}
		}
		spare := s.idle >= maxIdleSenders
		if !spare {
			s.idle++
		}
		if b.mu.Unlock(); spare {
			return
		}
		select {
		case <-s.turns:
		case <-s.ctx.Done():
			return
		}
	}
}

func (b *Buffer) launch(f *flight) (cancel context.CancelFunc) {
	f.ctx, cancel = progress.WithTimeout(b.senders.ctx, b.cfg.SendTimeout)
	b.senders.flights, b.senders.freed = append(b.senders.flights, f), max(b.senders.freed-len(f.Messages()), 0)
	return cancel
}

// attempt publishes a batch and settles it. It reports whether its sender has the turn afterwards.
func (b *Buffer) attempt(f *flight, cancel context.CancelFunc) (hasTurn bool) {
	ctx := f.ctx
	if !f.alone {
		ctx = f.Context(ctx, b.next, f)
	}
	var err error
	guard.Watch(func() { err = b.next.Publish(ctx, f.Messages()...) }, func(crash *guard.Crash) {
		if cancel(); crash != nil {
			err = fmt.Errorf("%w: %v", errPanicked, crash.Value)
			b.reports.warn("holdfast: the publisher panicked", "panic", fmt.Sprint(crash.Value), "stack", string(crash.Stack))
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		s := &b.senders
		i := slices.Index(s.flights, f)
		s.flights = slices.Delete(s.flights, i, i+1)
		if !f.written {
			f.Learn()
		}
		s.overlapping = f.written
		hasTurn, s.busy = !f.written || !s.busy, true
		if b.settle(f, err); crash != nil && hasTurn { // the publisher may have ended this goroutine
			hasTurn, s.busy = false, false
			b.wake()
		}
	})
	return hasTurn
}

// Written implements [window.Sender].
func (f *flight) Written() {
	b := f.b
	b.mu.Lock()
	defer b.mu.Unlock()
	if !f.written {
		f.Learn()
		f.written, b.senders.busy = true, false
		b.wake()
	}
}

// Report implements [window.Sender].
func (f *flight) Report() {
	b := f.b
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range f.Confirmed() {
		if !b.reached || b.outage != nil {
			b.comeUp()
		}
		b.land(f, i)
	}
	b.wake()
}

// gather lets the callers that were just answered publish again before the next batch is taken. Otherwise the first
// of them would have a batch to itself: a call's cost for one event, or for a publisher that gets one call at a
// time, a round trip. It lets go of the lock, never sleeps, and ends as soon as no more come.
func (b *Buffer) gather() {
	s := &b.senders
	expected := min(s.freed, maxBatchEvents)
	if s.overlapping {
		expected = min(expected, enoughToOverlap)
	}
	if expected <= 1 || b.unsentEvents() >= expected {
		return
	}
	began := time.Now()
	for most, idle := b.unsentEvents(), 0; most < expected; idle++ {
		if idle == 3 || time.Since(began) >= maxGather {
			s.freed = 0
			return
		}
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
		if n := b.unsentEvents(); n > most {
			most, idle = n, -1
		}
	}
}

// unsentEvents may count some that have left the queue.
func (b *Buffer) unsentEvents() int {
	if b.unsent == nil {
		return 0
	}
	return int(b.queue.tail.Seq-b.unsent.Seq) + 1
}
