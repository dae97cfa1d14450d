package eventlog

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/middleware/redact"
)

const pruneEvery = time.Minute

// A batch is tried again after each of these. Then it is given up, so that one which the store will never
// take does not hold back the rest.
var writePauses = [...]time.Duration{100 * time.Millisecond, time.Second}

// run is the writer. It prunes too, in turns with writing, since SQLite has one writer at a time: at the
// start, each minute, and whenever it has written a tenth of MaxRecords.
func (l *Log) run(ctx context.Context) {
	defer close(l.stopped)
	tick := time.NewTicker(pruneEvery)
	defer tick.Stop()
	for due, unpruned := true, 0; ctx.Err() == nil; {
		if due || unpruned > l.cfg.MaxRecords/10 {
			due, unpruned = l.prune(ctx), 0
		}
		if batch := l.queue.peek(); len(batch) > 0 {
			err := l.write(ctx, batch)
			if err == nil {
				unpruned += len(batch)
			}
			if l.queue.settle(len(batch), err) && err != nil {
				l.missed.add(len(batch), err)
			}
			pace.Signal(l.queue.wake) // there may be more
		}
		if due {
			continue
		}
		select {
		case <-l.queue.wake:
		case <-tick.C:
			due = true
		case <-ctx.Done():
		}
	}
}

func (l *Log) write(ctx context.Context, batch []entry) (err error) {
	records := make([]Record, len(batch))
	for i, e := range batch {
		if records[i], err = e.record(l.cfg); err != nil {
			return err
		}
	}
	for try := 0; ; try++ {
		err = l.call(ctx, func(ctx context.Context) error { return l.store.Append(ctx, records) })
		if err == nil || try == len(writePauses) || !pace.Sleep(ctx, writePauses[try]) {
			return err
		}
	}
}

func (l *Log) prune(ctx context.Context) (more bool) {
	err := l.call(ctx, func(ctx context.Context) (err error) {
		more, err = l.store.Prune(ctx, time.Now().Add(-l.cfg.MaxAge), l.cfg.MaxRecords)
		return err
	})
	if err != nil && ctx.Err() == nil {
		l.unpruned.add(1, err)
	}
	return more && err == nil
}

// call runs one of the store's methods.
func (l *Log) call(ctx context.Context, method func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, l.cfg.StoreTimeout)
	defer cancel()
	if crash := guard.Call(func() { err = redacted(method(ctx)) }); crash != nil {
		return redacted(fmt.Errorf("the store panicked: %v", crash.Value))
	}
	return err
}

// redactedError is a store's error, whose text may have quoted the database's password.
type redactedError struct {
	text  string
	cause error
}

func redacted(err error) error {
	if err == nil {
		return nil
	}
	return &redactedError{text: redact.Policy{}.View(nil).Text(err.Error()), cause: err}
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause }
