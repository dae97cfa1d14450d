package consume

import (
	"context"
	"errors"
	"sync"

	"github.com/holdfast/holdfast/transport"
)

// crew is the workers. One that has nothing to do receives, so that a delivery usually stays on one goroutine, and
// waits in the transport until somebody can start it. Only one receives at a time, which keeps the order.
//
// An ordered group has a goroutine that only receives, since its retries in place could keep every worker busy.
type crew struct {
	turn     sync.Cond
	sleeping int // on turn, and not yet signalled

	receiving bool
	patience  context.Context // of Receive
	interrupt func()          // ends patience; nil once it has
	received  uint64
}

func (e *Engine) runWorker() {
	defer func() {
		if !e.stopping { // a handler ended the goroutine
			e.spawn(e.runWorker)
		}
	}()
	for !e.stopping {
		if seats := e.takeBatch(); seats != nil {
			e.rouse()
			e.handleBatch(seats)
		} else if j := e.admit(); j != nil {
			e.start(j)
		} else if !e.receiving && !e.inPlace() {
			e.receive()
		} else {
			e.sleeping++
			e.rested()
			e.turn.Wait()
		}
		e.settleDue()
		e.regulate()
	}
}

func (e *Engine) runReceiver() {
	for !e.stopping {
		e.receive()
		e.settleDue()
		e.regulate()
		e.rouse()
	}
}

func (e *Engine) start(j *job) {
	e.begin(j)
	if j.batch != nil {
		e.gather(j)
		return
	}
	e.rouse()
	e.attempt(j)
}

func (e *Engine) receive() {
	if e.interrupt == nil {
		e.patience, e.interrupt = context.WithCancel(e.intake)
	}
	var d *transport.Delivery
	var err error
	var o origin
	patience := e.patience
	e.receiving = true
	e.rested()
	e.unlocked(func() {
		if d, err = e.source.Receive(patience); err == nil && e.cfg.Identify != nil {
			o = e.identify(d.Message)
		}
	})
	e.receiving = false
	switch {
	case err == nil:
		e.received++
		e.enqueue(d, o)
	case patience.Err() == nil || errors.Is(err, transport.ErrClosed):
		e.lose(err)
	}
}

// rouse gets a free worker to look for work, if there may be any.
func (e *Engine) rouse() {
	work := e.ready.len() > 0 || e.batchDue()
	switch {
	case e.sleeping > 0 && (work || !e.receiving && !e.inPlace()):
		e.sleeping--
		e.turn.Signal()
	case work && e.receiving && e.interrupt != nil && !e.inPlace():
		e.interrupt()
		e.interrupt = nil
	}
}
