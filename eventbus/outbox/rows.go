package outbox

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

const maxBatchBytes = 16 << 20

// row is a row that the relay has read. Its Seq is the order of reading, and its Msg is nil if it is unreadable.
type row struct {
	window.Event
	seq        int64
	id, topic  string
	attempts   int
	unreadable error
	key        *key
}

// read returns the oldest rows that are due and have no failed row of their key before them, but none of the given
// rows and keys. It keeps no cursor, because a row may commit after one with a higher seq.
func (r *Relay) read(ctx context.Context, butRows []int64, butKeys []string) (rows []*row, full bool, err error) {
	ctx, cancel := progress.WithTimeout(ctx, callTimeout)
	defer cancel()
	t, ordered := r.box.schema, ""
	if r.cfg.UnorderedWithoutKey {
		ordered = "AND length(f.event_key) > 0"
	}
	// PostgreSQL's statistics lag behind a backlog. If it saw the limit it would expect fewer rows, and sort them all.
	limit := t.Pick(`(SELECT $3::bigint)`, `$3`)
	result, err := r.box.db.QueryContext(ctx, t.SQL(`
		SELECT seq, event_id, topic, event_key, attempts, record FROM {table} o
		WHERE done_at IS NULL AND state <> 'parked' AND (retry_at IS NULL OR retry_at <= {now}) AND `+t.Pick(
		`seq NOT IN (SELECT unnest($1::text::bigint[])) AND event_key NOT IN (SELECT decode(unnest($2::text::text[]), 'hex'))`,
		`seq NOT IN (SELECT value FROM json_each($1)) AND lower(hex(event_key)) NOT IN (SELECT value FROM json_each($2))`,
	)+` AND NOT EXISTS (
			SELECT 1 FROM {table} f WHERE f.done_at IS NULL AND f.attempts > 0 AND f.event_key = o.event_key AND f.seq < o.seq `+ordered+`)
		ORDER BY seq LIMIT `+limit), r.numbers(butRows), r.keys(butKeys), r.cfg.BatchSize)
	if err != nil {
		return nil, false, err
	}
	defer result.Close()
	size := 0
	for size < maxBatchBytes && result.Next() {
		w := new(row)
		var stored []byte
		if err := result.Scan(&w.seq, &w.id, &w.topic, &w.Key, &w.attempts, &stored); err != nil {
			return nil, false, err
		}
		if w.Msg, err = record.Parse(stored); err != nil {
			w.unreadable = fmt.Errorf("%w: the row cannot be read: %w", transport.ErrPermanent, err)
		}
		w.Size, rows, size = len(stored), append(rows, w), size+len(stored)
		progress.Note(ctx)
	}
	return rows, len(rows) == r.cfg.BatchSize || size >= maxBatchBytes, result.Err()
}

// numbers and keys make one parameter of a list, so that a statement's text is always the same.
func (r *Relay) numbers(all []int64) string {
	var text []byte
	for _, n := range all {
		text = append(strconv.AppendInt(text, n, 10), ',')
	}
	return r.list(string(text))
}

func (r *Relay) keys(all []string) string {
	var text []byte
	for _, key := range all {
		text = append(hex.AppendEncode(append(text, '"'), []byte(key)), '"', ',')
	}
	return r.list(string(text))
}

func (r *Relay) list(items string) string {
	return fmt.Sprintf(r.box.schema.Pick("{%s}", "[%s]"), strings.TrimSuffix(items, ","))
}

// check returns the reason why w cannot be sent, or nil.
func (w *row) check() error {
	switch {
	case w.unreadable != nil:
		return w.unreadable
	case w.Msg.Expired():
		return middleware.ErrExpired
	}
	return w.Msg.Validate()
}

func (w *row) failure(err error, policy redact.Policy) Failure {
	f := Failure{Seq: w.seq, ID: w.id, Topic: w.topic, Key: w.Key, State: Retrying, Attempts: w.attempts + 1}
	f.Cause = readable(event.ShortCause(policy.View(w.Msg).Text(err.Error())))
	switch {
	case errors.Is(err, middleware.ErrExpired):
		f.State = Expired
	case errors.Is(err, transport.ErrPermanent), errors.Is(err, transport.ErrUnsupported):
		f.State = Parked
	}
	return f
}

// record marks rows, trying until it works. What was confirmed is marked even while stopping, so that a clean
// handover repeats none of it.
func (r *Relay) record(ctx context.Context, t *leader.Term, sent []int64, failures []Failure) error {
	marking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { pace.Sleep(marking, t.Grace()/4); cancel() })()
	for pauses := pace.Backoff(); ; {
		err := r.mark(marking, t, sent, failures)
		if err == nil {
			r.report(failures)
			return nil
		}
		r.cfg.Logger.Warn("holdfast: outbox rows were not marked, and may be sent again", "rows", len(sent), "error", err)
		if errors.Is(err, leader.ErrLost) || !pace.Sleep(ctx, pauses.NextBackOff()) {
			return err
		}
	}
}

// mark can be repeated.
func (r *Relay) mark(ctx context.Context, t *leader.Term, sent []int64, failures []Failure) error {
	table := r.box.schema
	markFailed := table.SQL(`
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
		_, err := tx.ExecContext(ctx, table.SQL(`UPDATE {table} SET state = 'sent', done_at = {now} WHERE seq `+
			table.Pick(`= ANY($1::text::bigint[])`, `IN (SELECT value FROM json_each($1))`)), r.numbers(sent))
		return err
	})
}
