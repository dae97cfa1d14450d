// Package progress has the timeout that measures a lack of progress, and never the size of a job.
//
// Whoever sets the limit calls [WithTimeout]. Whoever does the work, however far down the call chain, calls
// [Note] or [Follow] on the context that it was given. If nobody does, the limit is a plain deadline.
package progress

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A meter is read this many times in each timeout.
const readings = 8

// Meter counts work that has been done, such as bytes that were sent. Only its changes matter. It is safe for
// concurrent use, and returns quickly.
type Meter func() uint64

// WithTimeout returns a context that ends with [context.DeadlineExceeded] after d with no progress.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	w := &watchdog{Context: parent, outer: of(parent), limit: d, deadline: time.Now().Add(d)}
	w.life, w.end = context.WithCancelCause(parent)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(d/readings, w.check)
	return w, func() {
		w.end(nil)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.timer.Stop()
	}
}

// Note says that the work under ctx has just made progress.
func Note(ctx context.Context) {
	for w := of(ctx); w != nil; w = w.outer {
		w.mu.Lock()
		w.elastic, w.deadline = true, time.Now().Add(w.limit)
		w.notes++
		w.mu.Unlock()
	}
}

// Follow counts each change of m as progress of the work under ctx, in place of any earlier meter. Give it a
// meter that stops when the work does: other traffic on the same connection must not keep a lost call waiting.
func Follow(ctx context.Context, m Meter) {
	for w := of(ctx); w != nil; w = w.outer {
		w.mu.Lock()
		w.elastic, w.meter, w.hasReading = true, m, false
		w.mu.Unlock()
	}
}

// Of returns a meter of the progress that is reported under ctx, which must come from [WithTimeout].
func Of(ctx context.Context) Meter {
	w := of(ctx)
	return func() uint64 {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.meter == nil {
			return w.notes
		}
		return w.notes + w.meter()
	}
}

// Sum is a meter that changes when any of meters does.
func Sum(meters ...Meter) Meter {
	return func() (sum uint64) {
		for _, m := range meters {
			sum += m()
		}
		return sum
	}
}

type key struct{}

func of(ctx context.Context) *watchdog {
	w, _ := ctx.Value(key{}).(*watchdog)
	return w
}

// watchdog is a context whose deadline can move.
type watchdog struct {
	context.Context // the parent
	outer           *watchdog
	life            context.Context
	end             context.CancelCauseFunc
	limit           time.Duration

	mu         sync.Mutex
	timer      *time.Timer
	deadline   time.Time
	elastic    bool // the worker reports progress
	notes      uint64
	meter      Meter
	reading    uint64
	hasReading bool // a meter is first read at the next check, so that a quick call costs no reading
}

func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.life.Err() != nil {
		return
	}
	now := time.Now()
	if w.meter != nil {
		reading := w.meter()
		if w.hasReading && reading != w.reading {
			w.deadline = now.Add(w.limit)
		}
		w.reading, w.hasReading = reading, true
	}
	if left := w.deadline.Sub(now); left > 0 {
		w.timer.Reset(min(left, max(w.limit/readings, time.Millisecond)))
	} else {
		w.end(errStalled)
	}
}

// errStalled is the cause that tells the watchdog's own timeout from its parent's end.
var errStalled = errors.New("no progress")

// Deadline is the parent's alone once the worker reports progress, since its own may then move.
func (w *watchdog) Deadline() (time.Time, bool) {
	inherited, ok := w.Context.Deadline()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.elastic || ok && inherited.Before(w.deadline) {
		return inherited, ok
	}
	return w.deadline, true
}

func (w *watchdog) Done() <-chan struct{} { return w.life.Done() }

func (w *watchdog) Err() error {
	err := w.life.Err()
	if err != nil && context.Cause(w.life) == errStalled { //nolint:errorlint // it is never wrapped
		return context.DeadlineExceeded
	}
	return err
}

// AfterFunc lets derived contexts follow this one with no goroutine of their own.
func (w *watchdog) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(w.life, f) }

func (w *watchdog) Value(k any) any {
	if k == (key{}) {
		return w
	}
	return w.Context.Value(k)
}
