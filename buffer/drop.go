package buffer

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/transport"
)

// Drop is an accepted event that will not be sent.
type Drop struct {
	Message *transport.Message // a copy that OnDrop may keep
	Reason  Reason
	Err     error

	// MayHaveArrived says that an attempt to send it had an unknown outcome, so that subscribers may
	// get it after all.
	MayHaveArrived bool
}

// Reason is why an event was dropped.
type Reason string

// The reasons for a drop.
const (
	Overflowed Reason = "overflow" // it made room for a newer event
	Expired    Reason = "expired"  // it reached MaxAge or its own ExpiresAt
	OverQuota  Reason = "quota"    // a queue or stream was full
	Refused    Reason = "refused"  // the broker will never take it
	Closed     Reason = "closed"   // Close ran out of time
)

// With this many drops, or this many bytes or MaxBytes of them, still to report, Publish takes no more events.
const (
	maxBacklog      = 10_000
	maxBacklogBytes = 64 << 20
)

// reporter passes drops to the log and the callback, outside the sender and the buffer's lock. Its
// goroutine runs only while there is a backlog.
type reporter struct {
	onDrop   func(Drop)
	log      *slog.Logger
	maxBytes int

	mu      sync.Mutex
	backlog []report
	bytes   int
}

type report struct {
	drop Drop
	size int
	done chan struct{} // made when somebody waits for this report
}

func newReporter(cfg Config) *reporter {
	return &reporter{onDrop: cfg.OnDrop, log: cfg.Logger, maxBytes: min(cfg.MaxBytes, maxBacklogBytes)}
}

func (r *reporter) add(d Drop) {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := d.Message.Size()
	r.backlog = append(r.backlog, report{drop: d, size: size})
	r.bytes += size
	if len(r.backlog) == 1 {
		go r.run(d)
	}
}

func (r *reporter) run(d Drop) {
	for more := true; more; d, more = r.advance() {
		r.tell(d)
	}
}

// advance retires the first report, and returns the next.
func (r *reporter) advance() (Drop, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := &r.backlog[0]
	if first.done != nil {
		close(first.done)
	}
	r.bytes -= first.size
	*first, r.backlog = report{}, r.backlog[1:]
	if len(r.backlog) == 0 {
		return Drop{}, false
	}
	return r.backlog[0].drop, true
}

func (r *reporter) tell(d Drop) {
	r.warn("holdfast: event dropped", "reason", string(d.Reason), "topic", d.Message.Topic, "id", d.Message.ID,
		"key", d.Message.Key, "may_have_arrived", d.MayHaveArrived, "error", d.Err)
	if r.onDrop == nil {
		return
	}
	if crash := guard.Call(func() { r.onDrop(d) }); crash != nil {
		r.warn("holdfast: OnDrop panicked", "panic", fmt.Sprint(crash.Value), "stack", string(crash.Stack))
	}
}

func (r *reporter) warn(msg string, args ...any) {
	guard.Call(func() { r.log.Warn(msg, args...) }) // a log handler's panic has nowhere to go
}

// caughtUp returns a channel that is closed once the drops so far have been reported.
func (r *reporter) caughtUp() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reported(len(r.backlog) - 1)
}

func (r *reporter) reported(index int) <-chan struct{} {
	if index < 0 {
		done := make(chan struct{})
		close(done)
		return done
	}
	if r.backlog[index].done == nil {
		r.backlog[index].done = make(chan struct{})
	}
	return r.backlog[index].done
}

// keepUp waits while the backlog is at its bound. It gives up, and returns false, if no drop is
// reported for as long as patience.
func (r *reporter) keepUp(ctx context.Context, patience time.Duration) bool {
	for {
		r.mu.Lock()
		if len(r.backlog) < maxBacklog && r.bytes <= r.maxBytes {
			r.mu.Unlock()
			return true
		}
		progress := r.reported(0)
		r.mu.Unlock()
		select {
		case <-progress:
		case <-time.After(patience):
			return false
		case <-ctx.Done():
			return false
		}
	}
}
