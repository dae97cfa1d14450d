package consume

import (
	"context"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// homelessPause is how often an event is tried that has failed for good, and has no dead letters to go to.
const homelessPause = time.Minute

// ReadOnly is the settings of a group that stores no copies in the broker.
type ReadOnly struct {
	DeadLetter func(ctx context.Context, d transport.Dead) error
}

// inPlace reports whether retries wait in the engine. Each job then has a line.
func (e *Engine) inPlace() bool { return e.cfg.Ordered || e.cfg.ReadOnly != nil }

// lineKey gives each event of a group that is not ordered a line of its own.
func (e *Engine) lineKey(j *job) string {
	if e.cfg.Ordered {
		return j.Message.Key
	}
	return strconv.FormatUint(j.number, 10)
}

// homeless reports whether o is a dead letter that nobody would keep.
func (e *Engine) homeless(o verdict.Outcome) bool {
	return o.Action == transport.DeadLetter && e.cfg.ReadOnly != nil && e.cfg.ReadOnly.DeadLetter == nil
}

func (e *Engine) keepHomeless(j *job, o verdict.Outcome) {
	o = released(o, verdict.Unavailable)
	o.Delay, o.Cause = homelessPause, "it has failed for good, and ReadOnly has no DeadLetter: "+o.Cause
	e.retryInPlace(j, o)
}

// handOver gives a read-only group's dead letter to the program, once. It runs without the lock.
func (e *Engine) handOver(ctx context.Context, j *job, o verdict.Outcome) (err error) {
	if e.cfg.ReadOnly == nil || j.handedOver {
		return nil
	}
	dead := transport.Dead{Message: j.Message.Clone(), Cause: o.Cause, Attempts: o.Retries + 1, Time: e.clock.Now()}
	if crash := guard.Call(func() { err = e.cfg.ReadOnly.DeadLetter(ctx, dead) }); crash != nil {
		err = panicError(crash)
	}
	if j.handedOver = err == nil; err != nil {
		return Reworded(err, "ReadOnly.DeadLetter: "+e.cfg.Redact(j.Message)(err.Error()))
	}
	return nil
}
