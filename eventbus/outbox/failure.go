package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/sqlstore"
)

// State is what became of a row that failed. It is the value of the column state.
type State string

// The states of a failed row.
const (
	Retrying State = "retrying" // it will be tried again, and blocks its key
	Parked   State = "parked"   // it was refused for good, and blocks its key until Retry or Discard
	Expired  State = "expired"  // its ExpiresAt passed: it will not be sent, and no longer blocks its key
)

// Failure is a row that could not be sent.
type Failure struct {
	Seq            int64 // the row's number
	ID, Topic, Key string
	State          State
	Attempts       int
	Cause          string
}

// ErrNoFailure is returned by Retry or Discard for a row that is neither retrying nor parked.
var ErrNoFailure = errors.New("no such failed row")

// Failures returns the oldest 1,000 rows that are blocking their keys.
func (o *Outbox) Failures(ctx context.Context) ([]Failure, error) {
	var all []Failure
	err := o.schema.Each(ctx, o.db, func(rows sqlstore.Rows) error {
		var f Failure
		var key []byte
		err := rows.Scan(&f.Seq, &f.ID, &f.Topic, &key, &f.State, &f.Attempts, &f.Cause)
		f.Key = string(key)
		all = append(all, f)
		return err
	}, `SELECT seq, event_id, topic, event_key, state, attempts, last_error`+failed(o.schema.Table)+` ORDER BY seq + 0 LIMIT $1`, maxEvents)
	if err != nil {
		return nil, fmt.Errorf("outbox: list failures: %w", err)
	}
	return all, nil
}

// Retry has the relay try a failed row again now. Any replica may call it.
func (o *Outbox) Retry(ctx context.Context, seq int64) error {
	return o.resolve(ctx, seq, `state = 'retrying', retry_at = `+o.schema.Pick(`NULL`, `NULL`, `{now}`)) // MySQL counts only a row that changes
}

// Discard gives up on a failed row, so that the later rows of its key are sent. The row stays until it is
// pruned. An attempt that is under way may still send it. Any replica may call it.
func (o *Outbox) Discard(ctx context.Context, seq int64) error {
	return o.resolve(ctx, seq, `state = 'discarded', done_at = {now}`)
}

func (o *Outbox) resolve(ctx context.Context, seq int64, change string) error {
	n, err := o.schema.Exec(ctx, o.db, `UPDATE {table} SET `+change+` WHERE seq = $1 AND done_at IS NULL AND attempts > 0`, seq)
	if err == nil && n == 0 {
		err = ErrNoFailure
	}
	if err != nil {
		return fmt.Errorf("outbox: row %d: %w", seq, err)
	}
	return nil
}

// report logs each row that was given up. An outage fails whole batches, so the others share one line.
func (r *Relay) report(failures []Failure) {
	var retrying []Failure
	for _, f := range failures {
		if f.State == Retrying {
			retrying = append(retrying, f)
		} else {
			r.cfg.Logger.Error("holdfast: outbox row cannot be sent", "seq", f.Seq, "id", f.ID, "topic", f.Topic, "state", f.State, "error", f.Cause)
		}
		r.notify(f)
	}
	if len(retrying) > 0 {
		r.cfg.Logger.Warn("holdfast: outbox rows failed and will be tried again", "rows", len(retrying), "seq", retrying[0].Seq, "error", retrying[0].Cause)
	}
}

func (r *Relay) notify(f Failure) {
	if r.cfg.OnFailure == nil {
		return
	}
	if crash := guard.Call(func() { r.cfg.OnFailure(f) }); crash != nil {
		r.cfg.Logger.Error("holdfast: OnFailure panicked", "panic", crash.Value)
	}
}
