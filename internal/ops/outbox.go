package ops

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/sqlstore/delayed"
)

const (
	// FailuresListed is how many rows [outbox.Outbox.Failures] returns at most.
	FailuresListed = 1000

	delayedListed = 50
	outboxKey     = "outbox"
)

// OutboxState is what waits in an outbox.
type OutboxState struct {
	eventbus.OutboxHealth
	Failures []outbox.Failure // oldest first
	Next     []delayed.Row    // the delayed events that are due first
}

// OutboxState returns within a moment.
func (d *Desk) OutboxState(ctx context.Context) Known[OutboxState] {
	return recall(ctx, &d.queries, outboxKey, minPollRest, func(ctx context.Context) (s OutboxState, err error) {
		if s.OutboxHealth, err = d.Outbox.Status(ctx); err != nil {
			if missing := d.Outbox.Check(ctx); errors.Is(missing, outbox.ErrSchema) {
				err = missing
			}
			return s, err
		}
		if s.Failures, err = d.Viewer.Failures(ctx, d.Outbox); err != nil || s.Delayed == 0 {
			return s, err
		}
		parts := inside.Of(d.Outbox)
		s.Next, err = parts.Delayed.Next(ctx, parts.DB, delayedListed)
		return s, err
	})
}

// Failures returns an outbox's failed rows, with their causes redacted.
func (v Viewer) Failures(ctx context.Context, box *outbox.Outbox) ([]outbox.Failure, error) {
	failures, err := box.Failures(ctx)
	for i, f := range failures {
		failures[i].Cause = v.Text(f.Cause)
	}
	return failures, err
}

// RepairRow retries or discards a failed row. It reports false if the row has been sent or discarded meanwhile.
func RepairRow(ctx context.Context, box *outbox.Outbox, seq int64, discard bool) (done bool, err error) {
	apply := box.Retry
	if discard {
		apply = box.Discard
	}
	if err = apply(ctx, seq); errors.Is(err, outbox.ErrNoFailure) {
		return false, nil
	}
	return err == nil, err
}

// RepairRows is [RepairRow] for several, and returns how many it changed.
func (d *Desk) RepairRows(ctx context.Context, seqs []int64, discard bool) (n int, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	defer d.queries.outdate(outboxKey)
	for _, seq := range seqs {
		done, err := RepairRow(ctx, d.Outbox, seq, discard)
		if err != nil {
			return n, err
		}
		if done {
			n++
		}
	}
	return n, nil
}
