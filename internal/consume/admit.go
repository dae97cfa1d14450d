package consume

import (
	"log/slog"
	"sync"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

const maxSpent = 10_000

// gate holds deliveries back: for a service that is starting, a pause, an open breaker, the rate or memory.
//
// Those that are held back must reach no ack timeout. So while the gate is shut the broker is told to send no more,
// and is given back what it has sent. A gate that is merely slow shuts for a moment when they have waited too long.
type gate struct {
	flow transport.Suspender // nil if the consumer cannot be suspended

	early       bool // Ready is still open
	paused      bool
	recycling   bool
	heldTooLong alarm

	suspended  bool
	regulating bool
	underWay   int // settlements
	unpacked   int // the growth of the running jobs
}

// SetPaused says whether the group is paused.
func (e *Engine) SetPaused(paused bool) {
	e.do(func() {
		if paused == e.paused {
			return
		}
		e.paused = paused
		clear(e.stalls)
		e.ejectAll()
		e.announce()
	})
}

// awaitReady holds deliveries here, and not in the transport, so that a stop puts them back without counting a return.
func (e *Engine) awaitReady() {
	if e.early = e.cfg.Ready != nil; e.early {
		e.spawn(func() { // as a task, so that a simulator does not take the engine for idle
			var ready bool
			e.unlocked(func() { ready = pace.Wait(e.intake, e.cfg.Ready) })
			e.early = !ready
		})
	}
}

func (e *Engine) shut() bool { return e.paused || e.recycling || e.breaker.resting() }

// admit returns the next job that may start, or nil.
func (e *Engine) admit() *job {
	for e.ready.len() > 0 {
		i := -1
		if e.ready.jobs[0].lost() {
			i = 0
		} else if !e.shut() && !e.early {
			i = e.breaker.choose()
		}
		switch {
		case i >= 0 && e.ready.jobs[i].lost():
			e.forget(e.ready.take(i))
		case i >= 0 && e.fits(e.ready.jobs[i]) && e.rate.allow():
			return e.breaker.tries(e.ready.take(i))
		default:
			e.mindHeld()
			return nil
		}
	}
	return nil
}

// fits reports whether there is memory to unpack j in.
func (e *Engine) fits(j *job) bool {
	return j.growth == 0 || e.unpacked == 0 || j.growth <= e.cfg.MaxUnpacked-e.unpacked
}

// mindHeld sees that no delivery is held back for longer than MaxHeld.
func (e *Engine) mindHeld() {
	if e.cfg.MaxHeld == 0 || e.heldTooLong.isSet() || e.recycling || e.ready.len() == 0 {
		return
	}
	oldest := e.ready.jobs[0].arrived
	for _, j := range e.ready.jobs {
		if j.arrived.Before(oldest) {
			oldest = j.arrived
		}
	}
	switch left := e.cfg.MaxHeld - e.clock.Now().Sub(oldest); {
	case left > 0:
		e.heldTooLong.set(e, left, func() {}) // a worker then looks again
	case !e.inPlace() || e.flow != nil:
		e.recycling = true
		e.ejectAll()
	}
}

// regulate brings the broker's flow in line with the gate, one step at a time.
func (e *Engine) regulate() {
	if e.regulating || e.source == nil {
		return
	}
	if step := e.nextStep(); step != nil {
		e.regulating = true
		e.spawn(func() {
			step()
			e.regulating = false
		})
	}
}

func (e *Engine) nextStep() func() {
	leftover := !e.inPlace() && e.ready.len() > 0
	if e.stopping && (!leftover || !e.cfg.LimitsReturns) { // closing the consumer returns them
		return nil
	}
	switch shut := e.shut() || e.stopping; {
	case !shut && e.suspended:
		return e.resume
	case !shut:
	case e.flow != nil && !e.suspended:
		// An ordered consumer may give up its keys, which would cancel the handlers.
		if !e.inPlace() || len(e.running)+e.underWay+e.due.len()+e.breaker.doubted() == 0 {
			return e.suspend
		}
	case leftover && (e.suspended || e.recycling || e.stopping):
		return e.putAllBack
	case e.recycling:
		return e.recycled
	}
	return nil
}

// noteSpent remembers the retries in place of the events that the member is about to give up, in case they come back.
func (e *Engine) noteSpent() {
	if e.spent == nil || len(e.spent) > maxSpent {
		e.spent = map[string]int{}
	}
	for _, l := range e.lines {
		if first := l.jobs[0]; first.retries > 0 && first.id != "" {
			e.spent[first.id] = first.retries
		}
	}
}

func (e *Engine) suspend() {
	clear(e.spent)
	e.noteSpent()
	e.unlocked(func() {
		ctx, cancel := progress.WithTimeout(e.work, copyPatience)
		defer cancel()
		if err := e.flow.Suspend(ctx); err != nil && e.work.Err() == nil {
			e.cfg.Log(slog.LevelWarn, "holdfast: the broker has not confirmed that it sends no more", "group", e.cfg.Group, "error", err)
		}
	})
	e.suspended = true
}

func (e *Engine) resume() {
	if e.suspended = false; e.flow != nil {
		e.unlocked(e.flow.Resume)
	}
}

func (e *Engine) putAllBack() {
	jobs := e.ready.jobs
	e.ready = fifo{}
	if !e.suspended { // they come straight back
		e.recycling = false
	}
	e.unlocked(func() {
		var copies sync.WaitGroup
		defer copies.Wait()
		for _, j := range jobs {
			if e.cfg.LimitsReturns {
				copies.Go(func() { e.putBack(j, true) })
			} else {
				e.putBack(j, false)
			}
		}
	})
}

// recycled opens the gate again. What a suspended consumer still holds is in no danger.
func (e *Engine) recycled() {
	e.recycling = false
	for _, j := range e.ready.jobs {
		j.arrived = e.clock.Now()
	}
	for _, l := range e.lines {
		for _, j := range l.jobs {
			j.arrived = e.clock.Now()
		}
	}
}
