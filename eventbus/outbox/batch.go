package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

const maxBatchBytes = 16 << 20

type row struct {
	seq            int64
	id, topic, key string
	attempts       int
	record         []byte
}

// read returns the oldest rows that are due and have no failed row of their key before them. It keeps no
// cursor, because a row may commit after one with a higher seq.
func (r *Relay) read(ctx context.Context) ([]row, error) {
	ctx, cancel := progress.WithTimeout(ctx, callTimeout)
	defer cancel()
	result, err := r.box.db.QueryContext(ctx, r.box.schema.SQL(`
		SELECT seq, event_id, topic, event_key, attempts, record FROM {table} o
		WHERE done_at IS NULL AND state <> 'parked' AND (retry_at IS NULL OR retry_at <= {now}) AND NOT EXISTS (
			SELECT 1 FROM {table} f WHERE f.done_at IS NULL AND f.attempts > 0 AND f.event_key = o.event_key AND f.seq < o.seq)
		ORDER BY seq LIMIT $1`), r.cfg.BatchSize)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	var rows []row
	for size := 0; size < maxBatchBytes && result.Next(); {
		var w row
		if err := result.Scan(&w.seq, &w.id, &w.topic, &w.key, &w.attempts, &w.record); err != nil {
			return nil, err
		}
		rows, size = append(rows, w), size+len(w.record)
		progress.Note(ctx)
	}
	return rows, result.Err()
}

// send publishes rows in rounds that have one row of each key, because a publisher may refuse one event of
// a call and store the next. A key drops out at its first failure.
func (r *Relay) send(ctx context.Context, t *leader.Term, rows []row) (sent []int64, failures []Failure, stop error) {
	failed := map[string]bool{}
	fail := func(w row, err error) {
		failed[w.key] = true
		failures = append(failures, w.failure(err, r.cfg.Redact))
	}
	for len(rows) > 0 && stop == nil {
		if stop = errors.Join(ctx.Err(), t.Err()); stop != nil {
			break
		}
		var round, later []row
		var msgs []*transport.Message
		taken := map[string]bool{}
		for _, w := range rows {
			switch {
			case failed[w.key]:
			case taken[w.key]:
				later = append(later, w)
			default:
				m, err := w.message()
				if err != nil {
					fail(w, err)
					continue
				}
				taken[w.key], round, msgs = true, append(round, w), append(msgs, m)
			}
		}
		for i, err := range r.publish(ctx, msgs) {
			switch {
			case err == nil:
				sent = append(sent, round[i].seq)
			case ctx.Err() != nil || errors.Is(err, transport.ErrClosed):
				stop = err // no fault of the row's
			case msgs[i].Expired():
				fail(round[i], errors.Join(middleware.ErrExpired, err))
			default:
				fail(round[i], err)
			}
		}
		rows = later
	}
	return sent, failures, stop
}

func (r *Relay) publish(ctx context.Context, msgs []*transport.Message) []error {
	if len(msgs) == 0 {
		return nil
	}
	ctx, cancel := progress.WithTimeout(buffer.Confirmed(ctx), r.cfg.SendTimeout)
	defer cancel()
	var err error
	if crash := guard.Call(func() { err = r.to.Publish(ctx, msgs...) }); crash != nil {
		err = fmt.Errorf("the publisher panicked: %v", crash.Value)
	}
	return transport.Outcomes(err, len(msgs))
}

func (w row) message() (*transport.Message, error) {
	m, err := record.Parse(w.record)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: the row cannot be read: %w", transport.ErrPermanent, err)
	case m.Expired():
		return nil, middleware.ErrExpired
	}
	return m, m.Validate()
}

func (w row) failure(err error, policy redact.Policy) Failure {
	f := Failure{Seq: w.seq, ID: w.id, Topic: w.topic, Key: w.key, State: Retrying, Attempts: w.attempts + 1}
	m, _ := record.Parse(w.record) // nil if that is what failed
	f.Cause = readable(event.ShortCause(policy.View(m).Text(err.Error())))
	switch {
	case errors.Is(err, middleware.ErrExpired):
		f.State = Expired
	case errors.Is(err, transport.ErrPermanent), errors.Is(err, transport.ErrUnsupported):
		f.State = Parked
	}
	return f
}

// mark records a batch's outcomes. It can be repeated.
func (r *Relay) mark(ctx context.Context, t *leader.Term, sent []int64, failures []Failure) error {
	markFailed := r.box.schema.SQL(`
		UPDATE {table} SET state = $1, attempts = $2, last_error = $3, retry_at = {now+$4},
			done_at = CASE WHEN $1 = 'expired' THEN {now} END
		WHERE seq = $5 AND done_at IS NULL`)
	return r.fenced(ctx, t, func(ctx context.Context, tx *sql.Tx) error {
		for _, f := range failures {
			delay := r.cfg.RetryDelay << min(max(f.Attempts-1, 0), 5)
			if _, err := tx.ExecContext(ctx, markFailed, string(f.State), f.Attempts, f.Cause, delay.Milliseconds(), f.Seq); err != nil {
				return err
			}
		}
		if len(sent) == 0 {
			return nil
		}
		args := make([]any, len(sent))
		for i, seq := range sent {
			args[i] = seq
		}
		markSent := r.box.schema.SQL(`UPDATE {table} SET state = 'sent', done_at = {now} WHERE seq IN `)
		_, err := tx.ExecContext(ctx, markSent+"("+sqlstore.List("?", len(args))+")", args...)
		return err
	})
}
