package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// row is a row that the relay has read. Its Seq is the order of reading, and its Msg is nil if it is unreadable.
type row struct {
	window.Event
	seq        int64
	id, topic  string
	attempts   int
	unreadable error
	key        *key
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

func (r *Relay) failure(w *row, err error) Failure {
	f := Failure{Seq: w.seq, ID: w.id, Topic: w.topic, Key: w.Key, State: Retrying, Attempts: w.attempts + 1}
	if errors.Is(err, transport.ErrUnsupported) && isDelayed(w.Msg) {
		err = fmt.Errorf("%w; the outbox cannot keep it either: %s", err, r.box.delayed.Advice())
	}
	f.Cause = sqlstore.Readable(event.ShortCause(r.cfg.Redact.View(w.Msg).Text(err.Error())))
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
	return r.fenced(ctx, t, func(ctx context.Context, tx sqlstore.OpenTx) error {
		for _, f := range failures {
			delay := r.cfg.RetryDelay << min(max(f.Attempts-1, 0), 5)
			if _, err := table.Exec(ctx, tx, `
				UPDATE {table} SET state = $1, attempts = $2, last_error = $3, retry_at = {now+$4},
					done_at = CASE WHEN $1 = 'expired' THEN {now} END
				WHERE seq = $5 AND done_at IS NULL`, string(f.State), f.Attempts, f.Cause, delay.Milliseconds(), f.Seq); err != nil {
				return err
			}
		}
		if len(sent) == 0 {
			return nil
		}
		params := table.Params()
		statement := `UPDATE {table} SET state = 'sent', done_at = {now} WHERE ` + params.In("seq", sent)
		_, err := table.Exec(ctx, tx, statement, params.Values...)
		return err
	})
}
