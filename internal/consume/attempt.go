package consume

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// attempt is one run of a job's chain, and its context. That ends with the engine's work, with the delivery's claim,
// or with the attempt. It joins the first two only once somebody looks at it, because that costs more than a quick
// handler does.
type attempt struct {
	engine  *Engine
	job     *job
	message *transport.Message // the handler's
	began   time.Time
	place   int // in the engine's running
	outcome verdict.Outcome
	yields  string  // the name of a need that another member meets
	search  *search // its batch, once that has begun
	calling bool    // it is the first in a call of the batch handler
	spared  bool    // by the breaker

	mu      sync.Mutex
	ended   bool
	joined  context.Context
	cancel  context.CancelFunc
	skipped error // its batch left it out, which no middleware can turn into another outcome
	sequels []func(verdict.Outcome)

	seen sights
}

// attempt runs j's chain, and hands on the outcome.
func (e *Engine) attempt(j *job) {
	a := j.attempt
	d := e.describe(j)
	e.mu.Unlock()
	if j.line != nil { // the next attempt in place must not see what this one changes
		a.message = a.message.Clone()
		d.Message = a.message
	}
	ctx := middleware.WithDelivery(a, d)
	if j.crash != nil {
		e.decided(j, a.judge(ctx, nil, j.crash))
		return
	}
	var err error
	guard.Watch(func() { err = e.cfg.Chain(ctx, a.message) }, func(crash *guard.Crash) {
		e.decided(j, a.judge(ctx, err, crash))
	})
}

// judge ends the attempt. It is called without the lock, and takes it.
func (a *attempt) judge(ctx context.Context, err error, crash *guard.Crash) verdict.Outcome {
	e := a.engine
	defer e.mu.Lock()
	defer a.end()
	if skipped := a.leftOut(); skipped != nil {
		err = skipped
	}
	if crash != nil { // the middleware was unwound, and has yet to see a result
		err = e.cfg.Verdicts(context.WithValue(ctx, crashKey{}, crash), a.message)
	}
	o := verdict.Of(err, a.job.retries+1)
	if o.Kind == verdict.Postponed && !a.job.PostponedAt.IsZero() { // a batch's context does not know it
		o.PostponedAt = a.job.PostponedAt
	}
	if err != nil {
		o.Cause = e.cfg.Redact(a.message)(o.Cause)
	}
	return o
}

func (e *Engine) describe(j *job) middleware.Delivery {
	return middleware.Delivery{
		Message: j.attempt.message, Group: e.cfg.Group, Ephemeral: e.cfg.Ephemeral, Attempt: j.retries + 1,
		PostponedAt: j.PostponedAt, DeadAt: j.DeadAt, Returns: j.returns,
	}
}

type crashKey struct{}

// Crashed is the handler at the end of [Config.Verdicts]. It fails as if the chain had panicked.
func Crashed(ctx context.Context, _ *transport.Message) error {
	return panicError(ctx.Value(crashKey{}).(*guard.Crash))
}

func panicError(c *guard.Crash) error { return &middleware.PanicError{Value: c.Value, Stack: c.Stack} }

// DeliveryOf returns the transport's delivery that ctx's handler is running for, or nil.
func DeliveryOf(ctx context.Context) *transport.Delivery {
	if a := attemptOf(ctx); a != nil {
		return a.job.Delivery
	}
	return nil
}

// IsTombstone reports whether ctx's handler is running for a [transport.Delivery.Tombstone].
func IsTombstone(ctx context.Context) bool {
	d := DeliveryOf(ctx)
	return d != nil && d.Tombstone
}

func attemptOf(ctx context.Context) *attempt {
	a, _ := ctx.Value(verdict.SequelKey{}).(*attempt)
	return a
}

// Then implements [verdict.Sequel]. Middleware that runs after the attempt, in a goroutine that the handler left
// behind, is not heard.
func (a *attempt) Then(f func(verdict.Outcome)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ended {
		a.sequels = append(a.sequels, f)
	}
}

func (a *attempt) leaveOut(why error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.skipped = why
}

func (a *attempt) leftOut() error {
	if a.job.batch == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.skipped
}

func (a *attempt) join() context.Context {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.joined == nil {
		if a.joined, a.cancel = whileClaimed(a.engine.work, a.job.Claim); a.ended {
			a.cancel()
		}
	}
	return a.joined
}

func (a *attempt) end() {
	a.seen.forget()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ended = true; a.joined != nil {
		a.cancel()
	}
}

func (a *attempt) Deadline() (time.Time, bool) { return time.Time{}, false }
func (a *attempt) Done() <-chan struct{}       { return a.join().Done() }
func (a *attempt) Err() error                  { return a.join().Err() }

func (a *attempt) Value(key any) any {
	if key == (verdict.SequelKey{}) {
		return a
	}
	return a.join().Value(key)
}

// whileClaimed returns a child of parent that also ends when the broker takes a delivery back.
func whileClaimed(parent, claim context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	if claim.Err() != nil {
		cancel(context.Cause(claim)) // at once, where AfterFunc would take a moment
	}
	stop := context.AfterFunc(claim, func() { cancel(context.Cause(claim)) })
	return ctx, func() { stop(); cancel(nil) }
}
