package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// OnceBatch is [Inbox.Once] for a batch handler. f is given the indexes of the events that the group has not handled,
// in order, and is not run if there are none.
//
// f may return eventbus.BatchResult, for the whole batch. Its transaction is then rolled back, and it is run again
// without the events that failed. Return OnceBatch's result as it is.
func (in *Inbox) OnceBatch(ctx context.Context, f func(tx *sql.Tx, fresh []int) error) error {
	return in.onceBatch(ctx, func(tx sqlstore.OpenTx, fresh []int) error {
		return sqlstore.WithNative(func(tx *sql.Tx) error { return f(tx, fresh) })(tx)
	})
}

func (in *Inbox) onceBatch(ctx context.Context, f func(tx sqlstore.OpenTx, fresh []int) error) error {
	outcomes := make([]error, batch.Len(ctx))
	for {
		err := sqlstore.InTx(ctx, sqlstore.Guarded(in.db), sql.LevelDefault, func(tx sqlstore.OpenTx) error {
			fresh, err := in.recordBatch(ctx, tx, outcomes)
			if err != nil || len(fresh) == 0 {
				return err
			}
			return f(tx, fresh)
		})
		if err == nil {
			return batch.Join(outcomes)
		}
		errs, own := batch.Split(err, len(outcomes))
		if !own {
			return err
		}
		if slices.ContainsFunc(errs, in.schema.IsTransient) { // the outcomes blame events for what the database did
			return sqlstore.Unavailable(errors.New(err.Error()))
		}
		if !addFailures(ctx, outcomes, errs) {
			return fmt.Errorf("inbox: only events that had been left out failed: %w", err)
		}
	}
}

// addFailures adds errs to outcomes, and reports whether any was new. In an ordered group, what follows an event that
// will be retried must not be committed before it.
func addFailures(ctx context.Context, outcomes, errs []error) (added bool) {
	held := map[string]bool{}
	for i, err := range errs {
		key := middleware.DeliveryFrom(batch.Event(ctx, i)).Key
		switch {
		case outcomes[i] != nil:
		case held[key]:
			outcomes[i] = batch.ErrAfterFailure
		case err != nil:
			outcomes[i], added = err, true
			held[key] = batch.Ordered(ctx) && verdict.Of(err, 1).Kind != verdict.Refused
		}
	}
	return added
}

// RecordBatch is [Inbox.Record] for a batch handler. It notes all of the batch's events in tx, and returns the indexes
// of those that the group has not handled, in order. The handler commits tx only if it has handled them all.
func (in *Inbox) RecordBatch(ctx context.Context, tx Tx) (fresh []int, err error) {
	return in.recordBatch(ctx, tx, make([]error, batch.Len(ctx)))
}

var errNoBatch = errors.New("OnceBatch and RecordBatch need the context of a batch handler; other handlers call Once or Record")

// recordBatch leaves out the events that have failed. It writes in the order of IDs and keys, so that two batches
// cannot deadlock.
func (in *Inbox) recordBatch(ctx context.Context, tx Tx, failed []error) (fresh []int, err error) {
	if err := sqlstore.CheckTx(tx); err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	if len(failed) == 0 {
		return nil, fmt.Errorf("inbox: %w: %w", transport.ErrUnsupported, errNoBatch)
	}
	events, first := make([]middleware.Delivery, len(failed)), map[string]int{}
	for i := range events {
		d := middleware.DeliveryFrom(batch.Event(ctx, i))
		_, repeated := first[d.ID]
		switch events[i] = d; {
		case failed[i] != nil || repeated:
		case d.ID == "" || d.Ephemeral:
			fresh = append(fresh, i)
		case len(d.ID) > maxNameBytes:
			return nil, checkLength("ID", d.ID)
		default:
			first[d.ID] = i
		}
	}
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(first)), maxEvents) {
		if ids, err = in.insertNew(ctx, tx, events[0].Group, ids); err != nil {
			return nil, err
		}
		for _, id := range ids {
			fresh = append(fresh, first[id])
		}
	}
	slices.Sort(fresh)
	return fresh, in.advanceAll(ctx, tx, events, fresh)
}

// insertNew returns the IDs that were new. A [Tx] can only count rows, so if some were and some were not, it goes
// through them one by one.
func (in *Inbox) insertNew(ctx context.Context, tx Tx, group string, ids []string) (fresh []string, err error) {
	if err := in.exec(ctx, tx, "SAVEPOINT holdfast_inbox"); err != nil {
		return nil, err
	}
	switch n, err := in.insert(ctx, tx, group, ids...); {
	case err != nil || n == 0:
		return nil, err
	case n == len(ids):
		return ids, nil
	}
	if err := in.exec(ctx, tx, "ROLLBACK TO SAVEPOINT holdfast_inbox"); err != nil {
		return nil, err
	}
	for _, id := range ids {
		if n, err := in.insert(ctx, tx, group, id); err != nil {
			return nil, err
		} else if n > 0 {
			fresh = append(fresh, id)
		}
	}
	return fresh, nil
}

func (in *Inbox) exec(ctx context.Context, tx Tx, statement string) error {
	if err := in.schema.Excused(ctx, func() error { _, err := tx.ExecContext(ctx, statement); return err }); err != nil {
		return fmt.Errorf("inbox: %w", err)
	}
	return nil
}

func (in *Inbox) advanceAll(ctx context.Context, tx Tx, events []middleware.Delivery, fresh []int) error {
	versions := map[string]int64{}
	for _, i := range fresh {
		if d := events[i]; d.Version != 0 && d.Key != "" && !d.Ephemeral {
			versions[d.Key] = max(versions[d.Key], d.Version)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(versions)) {
		if err := in.advance(ctx, tx, events[0].Group, key, versions[key]); err != nil {
			return err
		}
	}
	return nil
}
