package eventlog

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const warnEvery = time.Minute

// warner logs the first fault at once, and then a count at most once a minute. It logs from a timer, since
// the caller must not wait for a logger and the writer may be stuck in the store.
type warner struct {
	log  *slog.Logger
	text string

	mu    sync.Mutex
	count int // since the last line
	cause error
	quiet time.Time     // no line comes before this
	timer *time.Timer   // set while a line is due or being logged
	done  chan struct{} // closed when that line has been logged
}

func (w *warner) add(n int, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count, w.cause = w.count+n, cause
	w.schedule()
}

func (w *warner) schedule() {
	if w.timer == nil && w.count > 0 {
		w.done, w.timer = make(chan struct{}), time.AfterFunc(time.Until(w.quiet), w.warn)
	}
}

func (w *warner) warn() {
	w.mu.Lock()
	count, cause := w.count, w.cause
	w.count, w.quiet = 0, time.Now().Add(warnEvery)
	w.mu.Unlock()
	defer func() {
		_ = recover() // a log handler's panic has nowhere to go
		w.mu.Lock()
		defer w.mu.Unlock()
		close(w.done)
		w.timer = nil
		w.schedule()
	}()
	w.log.Warn(w.text, "count", count, "error", cause)
}

// finish logs what is due without waiting out the minute. That takes two lines if one is under way.
func (w *warner) finish(ctx context.Context) {
	for range 2 {
		w.mu.Lock()
		timer, done := w.timer, w.done
		if timer != nil && timer.Stop() {
			timer.Reset(0)
		}
		w.mu.Unlock()
		if timer == nil || !pace.Wait(ctx, done) {
			return
		}
	}
}
