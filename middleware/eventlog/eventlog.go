// Package eventlog records each publish, drop and handling attempt of a bus, with secrets redacted.
//
// Make a [Log] with [New], and add it to the bus's Watchers. It writes to a [Store] in the background. A
// [Reader] lists the records, traces what an event caused and, given the log's keys, sends an event again.
package eventlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/shutdown"
)

// ErrMissed is returned by a Flush or Close during which records were lost.
var ErrMissed = errors.New("eventlog: records were missed")

const defaultCloseTimeout = 10 * time.Second

// Log writes records to a store, and never makes a bus wait for it. Several buses may share one. It is safe
// for concurrent use.
type Log struct {
	store Store
	cfg   Config
	queue *queue

	missed, unpruned *warner

	abort   context.CancelFunc // ends the writer's context
	stopped chan struct{}      // closed when the writer has returned
	closer  shutdown.Once
}

// Stats counts a log's records. Each is in one of the three.
type Stats struct {
	Written, Queued int64

	// Missed records found the queue full or the log closed, or the store failed to take them.
	Missed int64
}

// New starts a log's writer, which runs until Close. It does not wait for the store.
func New(store Store, cfg Config) (*Log, error) {
	cfg, err := cfg.complete()
	if err = errors.Join(needStore(store), err); err != nil {
		return nil, fmt.Errorf("eventlog: %w", err)
	}
	ctx, abort := context.WithCancel(context.Background())
	l := &Log{
		store: store, cfg: cfg, queue: newQueue(cfg.QueueSize, cfg.QueueBytes), abort: abort, stopped: make(chan struct{}),
		missed:   &warner{log: cfg.Logger, text: "holdfast: the event log missed records"},
		unpruned: &warner{log: cfg.Logger, text: "holdfast: the event log could not be pruned"},
	}
	go l.run(ctx)
	return l, nil
}

// Stats returns the counts since New.
func (l *Log) Stats() Stats { return l.queue.stats() }

// Flush returns once the records that are queued now have been written, or when ctx ends. It returns
// [ErrMissed] if a write failed meanwhile.
func (l *Log) Flush(ctx context.Context) error { return l.queue.flush(ctx) }

// Close writes what is queued and stops. When ctx ends, or after 10 seconds if it has no deadline, it
// discards the rest and returns [ErrMissed]. Call it after the bus's Close. It leaves the store open, and
// closing twice is fine.
func (l *Log) Close(ctx context.Context) error {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultCloseTimeout)
		defer cancel()
	}
	return l.closer.Do(ctx, func(ctx context.Context) error {
		err := l.queue.close(ctx)
		if n := l.queue.abandon(); n > 0 {
			l.missed.add(n, errors.New("the log was closed before they were written"))
			err = fmt.Errorf("%w: %d were still queued at Close: %w", ErrMissed, n, ctx.Err())
		}
		l.abort()
		pace.Wait(ctx, l.stopped)
		l.missed.finish(ctx)
		l.unpruned.finish(ctx)
		return err
	})
}
