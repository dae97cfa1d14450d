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
	stop  func() bool   // the timer's; set while a line is due or being logged
	done  chan struct{} // closed when that line has been logged
}

func (w *warner) add(n int, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count, w.cause = w.count+n, cause
	w.schedule()
}

func (w *warner) schedule() {
	if w.stop == nil && w.count > 0 {
		w.done, w.stop = make(chan struct{}), pace.AfterFunc(time.Until(w.quiet), w.warn)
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
		w.stop = nil
		w.schedule()
	}()
	w.log.Warn(w.text, "count", count, "error", cause)
}

// finish logs what is due without waiting out the minute. That takes two lines if one is under way.
func (w *warner) finish(ctx context.Context) {
	for range 2 {
		w.mu.Lock()
		stop, done := w.stop, w.done
		if stop != nil && stop() {
			go w.warn()
		}
		w.mu.Unlock()
		if stop == nil || !pace.Wait(ctx, done) {
			return
		}
	}
}
