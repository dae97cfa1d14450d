package consume

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// copyPatience is how long a delivery waits for the broker to store its retry or dead-letter copy, unless the copy is
// still on its way over a thin link. It is then released, well inside brokers' ack timeouts, and its handler runs again.
const copyPatience = time.Minute

func (e *Engine) settleDue() {
	for e.due.len() > 0 {
		e.settle(e.due.take(0))
	}
}

// settle carries out j's outcome. Whatever has to wait holds a prefetch slot, but no worker.
func (e *Engine) settle(j *job) {
	o := j.attempt.outcome
	switch {
	case j.void:
		e.unlocked(func() { e.report(j, released(o, verdict.Skipped)) })
		e.again(j)
	case o.Action == transport.Ack:
		e.finish(j, o)
	case o.Kind == verdict.Unmatched:
		e.underWay++
		e.spawn(func() { e.yield(j, o) })
	case e.homeless(o):
		e.keepHomeless(j, o)
	case j.line != nil && (o.Action == transport.Release || o.Action == transport.Retry && (o.Kind == verdict.Failed || e.cfg.ReadOnly != nil)):
		e.retryInPlace(j, o)
	case j.attempt.spared:
		e.spawn(func() {
			e.unlocked(func() { e.putBack(j, true); e.report(j, o) })
			e.forget(j)
		})
	case o.Action == transport.Release:
		e.stalled(j, o)
		e.wait(j, o.Delay, func() { e.spawn(func() { e.finish(j, o) }) })
	default:
		e.underWay++
		e.spawn(func() { e.copy(j, o) })
	}
}

func released(o verdict.Outcome, kind verdict.Kind) verdict.Outcome {
	return verdict.Outcome{Settlement: transport.Settlement{Action: transport.Release, Cause: o.Cause}, Kind: kind}
}

// finish acknowledges or releases j. If that fails the broker has it back, which is a release too.
func (e *Engine) finish(j *job, o verdict.Outcome) {
	e.underWay++
	e.unlocked(func() {
		if err := j.Settle(e.work, transport.Settlement{Action: o.Action}); err != nil && o.Action == transport.Ack {
			e.warn(j, "holdfast: event was handled but not acknowledged, and will come again", err)
			o = released(o, verdict.Interrupted)
		}
		e.report(j, o)
	})
	if e.underWay--; o.Action == transport.Ack {
		e.moved(j)
	} else if j.line != nil {
		e.retreat(j)
		return
	}
	e.forget(j)
}

// retryInPlace keeps j at the head of its key.
func (e *Engine) retryInPlace(j *job, o verdict.Outcome) {
	if j.lost() && o.Kind != verdict.Unmatched {
		o = released(o, verdict.Interrupted)
	}
	e.holdUp(j)
	e.unlocked(func() { e.report(j, o) })
	if j.returns++; o.Action == transport.Retry {
		j.retries, j.returns = o.Retries, 0
	}
	if o.Kind == verdict.Postponed {
		j.PostponedAt = o.PostponedAt
	}
	e.stalled(j, o)
	e.wait(j, o.Delay, func() { e.again(j) })
}

// retreat is for an ordered delivery that could not be settled. Unless its claim has ended, it is handled again.
func (e *Engine) retreat(j *job) {
	e.holdUp(j)
	e.wait(j, verdict.ReleasePause, func() { e.again(j) })
}

// wait calls then after d, or sooner if the engine stops or the broker has taken j back.
func (e *Engine) wait(j *job, d time.Duration, then func()) {
	if d <= 0 || e.stopping || j.lost() {
		then()
		return
	}
	e.resting[j] = struct{}{}
	j.rest.set(e, d, func() {
		delete(e.resting, j)
		then()
	})
}

// copy has the broker store a retry or a dead letter. If it will not, j is released.
func (e *Engine) copy(j *job, o verdict.Outcome) {
	var err error
	e.unlocked(func() {
		if o, err = e.store(j, o); err == nil {
			e.report(j, o)
		}
	})
	if e.underWay--; err == nil {
		e.moved(j)
		e.forget(j)
		return
	}
	e.warn(j, "holdfast: retry or dead-letter copy was not stored; the event will be handled again", err)
	j.attempt.outcome = released(o, verdict.Unavailable)
	j.attempt.outcome.Cause = fmt.Sprintf("its retry or dead-letter copy was not stored: %v", err)
	e.due.push(j)
}

// store runs without the lock, and returns what it stored.
func (e *Engine) store(j *job, o verdict.Outcome) (verdict.Outcome, error) {
	ctx, cancel := whileClaimed(e.work, j.Claim)
	defer cancel()
	giveUp := time.Now().Add(copyPatience)
	for pauses := pace.Backoff(); ; {
		try, end := progress.WithTimeout(ctx, time.Until(giveUp))
		err := e.handOver(try, j, o)
		if err == nil {
			err = j.Settle(try, j.toStore(o.Settlement))
		}
		end()
		switch {
		case err == nil:
			return o, nil
		case o.Action == transport.Retry && errors.Is(err, transport.ErrUnsupported):
			o.Kind = verdict.Refused
			o.Settlement = transport.Settlement{Action: transport.DeadLetter, Retries: j.retries, Cause: fmt.Sprintf("%v: %s", err, o.Cause)}
		case !pace.Sleep(e.intake, pauses.NextBackOff()) || ctx.Err() != nil || !time.Now().Before(giveUp):
			return o, err
		}
	}
}

// putBack returns an unordered delivery to the broker at no cost, and runs without the lock. As a retry it goes to
// the back of the queue, and does not count as a return.
func (e *Engine) putBack(j *job, asRetry bool) {
	ctx, cancel := progress.WithTimeout(e.work, copyPatience)
	defer cancel()
	retry := transport.Settlement{Action: transport.Retry, Delay: verdict.ReleasePause, Retries: j.retries, PostponedAt: j.PostponedAt}
	if e.cfg.LimitsReturns { // it must not fail for want of a place to wait in
		retry.Delay = 0
	}
	if !asRetry || j.Settle(ctx, retry) != nil {
		_ = j.Settle(ctx, transport.Settlement{Action: transport.Release}) // if it fails, the broker has it back
	}
}

// report says how an attempt really ended. It runs without the lock.
func (e *Engine) report(j *job, o verdict.Outcome) {
	for _, f := range j.attempt.sequels {
		f(o)
	}
	e.cfg.Report(middleware.Settled{Delivery: e.describe(j), Settlement: o.Settlement})
}

func (e *Engine) warn(j *job, text string, err error) {
	e.cfg.Log(slog.LevelWarn, text, "topic", j.topic, "id", j.id, "group", e.cfg.Group, "error", err)
}
