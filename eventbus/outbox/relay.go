package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

const (
	callTimeout = 30 * time.Second // of a statement, so that a silent connection is given up
	pruneEvery  = time.Minute
	pruneRows   = 5000 // in one statement
	century     = 100 * 365 * 24 * time.Hour
)

// RelayConfig sets up a [Relay]. The zero value is the safe default.
type RelayConfig struct {
	// BatchSize is the most rows read at once, up to 1,000. A batch also ends at 16 MiB. Unset is 256.
	BatchSize int

	// Poll is how often an idle relay looks for rows. Unset is 100 ms.
	Poll time.Duration

	// SendTimeout is how long unconfirmed rows may make no progress before that counts as a failure. Unset is
	// 10 seconds.
	SendTimeout time.Duration

	// RetryDelay is the wait after a row's first failure. It doubles with each one, up to 32 times as long.
	// Unset is 500 ms.
	RetryDelay time.Duration

	// Keep is how long finished rows stay in the table. Unset is 24 hours.
	Keep time.Duration

	// OnFailure is called for each failed attempt, once that is recorded. The relay waits for it.
	OnFailure func(Failure)

	// Redact says what to hide in the causes of failures, which are stored and logged.
	Redact redact.Policy

	// Logger is [slog.Default] when unset.
	Logger *slog.Logger
}

// Relay sends an outbox's committed rows.
type Relay struct {
	box *Outbox
	to  transport.Publisher
	cfg RelayConfig
}

// NewRelay returns a relay from box to a bus or a bare transport. It does no I/O.
func NewRelay(box *Outbox, to transport.Publisher, cfg RelayConfig) (*Relay, error) {
	if box == nil || to == nil {
		return nil, errors.New("outbox: a relay needs an outbox and a publisher, and one is nil")
	}
	cfg.BatchSize = cmp.Or(cfg.BatchSize, 256)
	cfg.Poll = cmp.Or(cfg.Poll, 100*time.Millisecond)
	cfg.SendTimeout = cmp.Or(cfg.SendTimeout, 10*time.Second)
	cfg.RetryDelay = cmp.Or(cfg.RetryDelay, 500*time.Millisecond)
	cfg.Keep = cmp.Or(cfg.Keep, 24*time.Hour)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if err := errors.Join(
		cfg.Redact.Validate(),
		within("BatchSize", cfg.BatchSize, 1, maxEvents),
		within("Poll", cfg.Poll, time.Millisecond, time.Hour),
		within("SendTimeout", cfg.SendTimeout, time.Millisecond, time.Hour),
		within("RetryDelay", cfg.RetryDelay, time.Millisecond, time.Hour),
		within("Keep", cfg.Keep, time.Millisecond, century),
	); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	return &Relay{box: box, to: to, cfg: cfg}, nil
}

// Run is a [leader.Job]: give it to [leader.Lease.Run]. The lease must be in the outbox's database, and every
// relay of one table must run under the same one.
//
// It works through outages of the broker and the database. It fails only with [ErrSchema],
// [leader.ErrLost], or the [transport.ErrClosed] of its publisher.
func (r *Relay) Run(ctx context.Context, t *leader.Term) error {
	var pruned time.Time
	checked := false
	for pauses := pace.Backoff(); ctx.Err() == nil; {
		var err error
		busy := false
		if !checked {
			call, cancel := context.WithTimeout(ctx, callTimeout)
			err = r.box.Check(call)
			cancel()
		}
		if err == nil {
			busy, err = r.relayBatch(ctx, t)
		}
		if err == nil && time.Since(pruned) >= min(pruneEvery, r.cfg.Keep) {
			var more bool
			if more, err = r.prune(ctx, t); !more {
				pruned = time.Now()
			}
		}
		checked = err == nil

		switch {
		case ctx.Err() != nil:
		case errors.Is(err, ErrSchema), errors.Is(err, leader.ErrLost), errors.Is(err, transport.ErrClosed):
			return fmt.Errorf("outbox: relay: %w", err)
		case err != nil:
			r.cfg.Logger.Warn("holdfast: the outbox relay cannot use the database", "error", err)
			pace.Sleep(ctx, pauses.NextBackOff())
		case !busy:
			pace.Sleep(ctx, r.cfg.Poll)
			fallthrough
		default:
			pauses.Reset()
		}
	}
	return nil
}

// relayBatch reports whether there was anything to send.
func (r *Relay) relayBatch(ctx context.Context, t *leader.Term) (bool, error) {
	rows, err := r.read(ctx)
	if err != nil || len(rows) == 0 {
		return false, err
	}
	sent, failures, sendErr := r.send(ctx, t, rows)
	if len(sent)+len(failures) == 0 {
		return true, sendErr
	}

	// What was confirmed is marked even while stopping, so that a clean handover repeats none of it.
	marking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { pace.Sleep(marking, t.Grace()/2); cancel() })()
	for pauses := pace.Backoff(); ; {
		if err = r.mark(marking, t, sent, failures); err == nil {
			break
		}
		r.cfg.Logger.Warn("holdfast: outbox rows were not marked, and may be sent again", "rows", len(sent), "error", err)
		if errors.Is(err, leader.ErrLost) || !pace.Sleep(ctx, pauses.NextBackOff()) {
			return true, err
		}
	}
	r.report(failures)
	return true, sendErr
}

// fenced runs the relay's writes.
func (r *Relay) fenced(ctx context.Context, t *leader.Term, write func(context.Context, *sql.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return sqlstore.InTx(ctx, r.box.db, nil, func(tx *sql.Tx) error {
		if err := t.Fence(ctx, tx); err != nil {
			return err
		}
		return write(ctx, tx)
	})
}

// prune deletes a share of the old rows, and reports whether there may be more.
func (r *Relay) prune(ctx context.Context, t *leader.Term) (bool, error) {
	var n int64
	err := r.fenced(ctx, t, func(ctx context.Context, tx *sql.Tx) (err error) {
		n, err = sqlstore.Count(ctx, tx, r.box.schema.SQL(
			`DELETE FROM {table} WHERE seq IN (SELECT seq FROM {table} WHERE done_at < {now+$1} LIMIT $2)`),
			-r.cfg.Keep.Milliseconds(), pruneRows)
		return err
	})
	return n == pruneRows, err
}
