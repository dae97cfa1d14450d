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
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
)

const (
	maxIdleSenders = 16 // they are kept because growing a new stack costs more than sending an event
	maxGather      = 500 * time.Microsecond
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

	now    time.Time // of the present take
	resume time.Time // when a pause or a stall ends; zero if no event waits for one
	timer  *time.Timer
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
	if s.resume = at; s.timer != nil {
		s.timer.Stop()
	}
	if !at.IsZero() {
		s.timer = time.AfterFunc(time.Until(at), wake)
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
	b.senders.flights = append(b.senders.flights, f)
	return cancel
}

// attempt publishes a batch and settles it. It reports whether its sender has the turn afterwards.
func (b *Buffer) attempt(f *flight, cancel context.CancelFunc) (hasTurn bool) {
	ctx := f.ctx
	if !f.alone {
		ctx = f.Context(ctx, b.next, f)
	}
	var err error
	expected := 0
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
			expected = b.expected(f)
		}
		hasTurn, s.busy = !f.written || !s.busy, true
		if b.settle(f, err); crash != nil && hasTurn { // the publisher may have ended this goroutine
			hasTurn, s.busy = false, false
			b.wake()
		}
	})
	b.gather(expected)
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

// expected returns how many events are likely to be published as soon as a batch is answered.
func (b *Buffer) expected(f *flight) (events int) {
	if b.roomMade != nil {
		return len(f.Messages())
	}
	for i := range f.Messages() {
		if e := f.Event(i); e.call != nil && e.index == 0 {
			events++
		}
	}
	return events
}

// gather is for a publisher that gets one batch at a time. It lets the callers that were just answered publish
// again before the next is taken, or the first of them would have a round trip to itself. It never sleeps, and
// ends as soon as no more come.
func (b *Buffer) gather(expected int) {
	if expected <= 1 {
		return
	}
	began := time.Now()
	for most, idle := 0, 0; most < expected && idle < 3 && time.Since(began) < maxGather; idle++ {
		runtime.Gosched()
		b.mu.Lock()
		if b.queue.len > most {
			most, idle = b.queue.len, -1
		}
		b.mu.Unlock()
	}
}
