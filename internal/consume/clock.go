package consume

import (
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// Clock is the time of an engine's waits: retries in place, batches, the rate and the breaker.
type Clock interface {
	Now() time.Time

	// AfterFunc has f called after d, on another goroutine, unless stop is called first.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

type realClock struct{}

func (realClock) Now() time.Time { return time.Now() }

func (realClock) AfterFunc(d time.Duration, f func()) func() bool { return pace.AfterFunc(d, f) }

// Simulator is a transport that owns the clock, and moves it on when its engines have nothing to do.
type Simulator interface {
	Clock

	// Started gives it a view of the engine that reads source.
	Started(source transport.Consumer, activity func() Activity)

	// Rested says that an engine may have become idle. It does not block.
	Rested()
}

// Activity is an engine at one moment.
type Activity struct {
	Busy      int    // goroutines that are neither asleep, in Receive, nor waiting for their batch
	Gathering int    // those of Busy that are in the middleware of a batch's event, while others wait for the batch
	Receiving bool   // a worker is in Receive
	Received  uint64 // deliveries so far
	Steps     uint64 // it changes whenever the rest may have
}

func (e *Engine) activity() Activity {
	e.mu.Lock()
	defer e.mu.Unlock()
	a := Activity{Busy: e.tasks - e.sleeping - e.parked, Receiving: e.interrupt != nil && e.receiving, Received: e.received, Steps: e.steps}
	if a.Receiving && !e.stopping {
		a.Busy--
	}
	if e.parked > 0 {
		a.Gathering = e.gathering
	}
	return a
}

func (e *Engine) rested() {
	if e.cfg.Simulator != nil {
		e.steps++
		e.cfg.Simulator.Rested()
	}
}

// alarm runs a function in the engine after a while. The zero value is not set.
type alarm struct {
	ring   func()
	cancel func() bool
	times  uint64 // that it was set or stopped, so that a timer which was too late to stop does nothing
}

// set replaces what a was set to do.
func (a *alarm) set(e *Engine, d time.Duration, f func()) {
	a.stop()
	a.ring = f
	times := a.times
	a.cancel = e.clock.AfterFunc(d, func() {
		e.do(func() {
			if a.times == times {
				a.fire()
			}
		})
	})
}

func (a *alarm) isSet() bool { return a.ring != nil }

// fire runs the function now.
func (a *alarm) fire() {
	if f := a.ring; f != nil {
		a.stop()
		f()
	}
}

func (a *alarm) stop() {
	if a.isSet() {
		a.cancel()
		*a = alarm{times: a.times + 1}
	}
}
