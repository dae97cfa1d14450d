package eventlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const maxBatch, maxBatchBytes = 256, 4 << 20

var (
	errFull     = errors.New("the queue is at QueueSize or QueueBytes: the store is not keeping up")
	errTooLarge = errors.New("an event is larger than QueueBytes")
	errClosed   = errors.New("the log is closed")
)

// queue holds entries until their write has ended, so its bounds cover the batch in flight.
type queue struct {
	maxSize, maxBytes int
	wake              chan struct{}

	mu       sync.Mutex
	entries  []entry
	bytes    int
	closed   bool
	written  int64
	failed   int64 // were queued, and not written
	refused  int64
	failure  error         // of the last batch that failed
	progress chan struct{} // closed, and replaced, when entries leave
}

func newQueue(size, bytes int) *queue {
	return &queue{maxSize: size, maxBytes: bytes, wake: make(chan struct{}, 1), progress: make(chan struct{})}
}

func (q *queue) add(e entry) (err error) {
	size := e.size()
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		err = errClosed
	case size > q.maxBytes:
		err = errTooLarge
	case len(q.entries) == q.maxSize || size > q.maxBytes-q.bytes:
		err = errFull
	default:
		q.entries, q.bytes = append(q.entries, e), q.bytes+size
		pace.Signal(q.wake)
		return nil
	}
	q.refused++
	return err
}

// peek returns the next batch, which stays queued until settle.
func (q *queue) peek() []entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for bytes := 0; n < min(len(q.entries), maxBatch) && bytes < maxBatchBytes; n++ {
		bytes += q.entries[n].size()
	}
	return slices.Clone(q.entries[:n])
}

// settle ends the write of the first n entries. It returns false if abandon has counted them already.
func (q *queue) settle(n int, err error) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.entries) == 0 {
		return false
	}
	q.remove(n, err)
	return true
}

// abandon gives up what a closed queue still holds, and returns how many that is.
func (q *queue) abandon() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := len(q.entries)
	if n > 0 {
		q.remove(n, errClosed)
	}
	return n
}

func (q *queue) remove(n int, err error) {
	for _, e := range q.entries[:n] {
		q.bytes -= e.size()
	}
	clear(q.entries[:n])
	q.entries = q.entries[n:]
	if err == nil {
		q.written += int64(n)
	} else {
		q.failed, q.failure = q.failed+int64(n), err
	}
	close(q.progress)
	q.progress = make(chan struct{})
}

func (q *queue) flush(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.drain(ctx)
}

// close refuses new entries, and flushes.
func (q *queue) close(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	return q.drain(ctx)
}

// drain lets go of the lock while it waits.
func (q *queue) drain(ctx context.Context) error {
	failedBefore := q.failed
	for goal := q.written + q.failed + int64(len(q.entries)); q.written+q.failed < goal; {
		if ctx.Err() != nil {
			return fmt.Errorf("eventlog: %d records are not written yet: %w", goal-q.written-q.failed, ctx.Err())
		}
		progress := q.progress
		q.mu.Unlock()
		pace.Wait(ctx, progress)
		q.mu.Lock()
	}
	if q.failed > failedBefore {
		return fmt.Errorf("%w: %d were not written: %w", ErrMissed, q.failed-failedBefore, q.failure)
	}
	return nil
}

func (q *queue) stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Stats{Written: q.written, Queued: int64(len(q.entries)), Missed: q.failed + q.refused}
}
