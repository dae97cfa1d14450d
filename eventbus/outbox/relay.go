package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/core/inside"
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
	// BatchSize is the most rows read at once, up to 1,000. A batch also ends at 16 MiB. The relay has up to
	// four batches unconfirmed, and up to ten not yet marked as sent. Unset is 256.
	BatchSize int

	// Poll is how often an idle relay looks for rows. Unset is 100 ms.
	Poll time.Duration

	// Listener, if set, wakes the relay when rows are committed, so that they need not wait for Poll. Package
	// pgx has one. It needs [Config.Notify], in the relay's outbox and in each that writes to the table.
	Listener Listener

	// UnorderedWithoutKey lets rows with no key be sent in any order. Without it they count as one key: each
	// waits behind one that has failed and, on RabbitMQ, for the confirm of the one before it.
	UnorderedWithoutKey bool

	// SendTimeout is how long unconfirmed rows may make no progress before that counts as a failure. Unset is
	// 10 seconds.
	SendTimeout time.Duration

	// RetryDelay is the wait after a row's first failure. It doubles with each one, up to 32 times as long.
	// Unset is 500 ms.
	RetryDelay time.Duration

	// Keep is how long finished rows stay in the table. Unset is 24 hours.
	Keep time.Duration

	// Lease sets up the lease of [Outbox.Serve]. Every relay of one table must run under the same lease. Unset, it is
	// named for the table, and is in the table "holdfast_lease" of the same schema.
	Lease leader.Config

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

	advised      sync.Once   // of UnorderedWithoutKey
	toldOfClosed atomic.Bool // the table of delayed events
}

// NewRelay returns a relay from box to a bus or a bare transport. It does no I/O.
func NewRelay(box *Outbox, to transport.Publisher, cfg RelayConfig) (*Relay, error) {
	if box == nil || to == nil {
		return nil, errors.New("outbox: a relay needs an outbox and a publisher, and one is nil")
	}
	if cfg.Listener != nil && !box.cfg.Notify {
		return nil, errors.New("outbox: the relay has a Listener, but its outbox lacks the setting Notify, so it would never be woken; set Config.Notify")
	}
	if bus, ok := to.(*eventbus.Bus); ok && bus != nil && inside.Of(bus).Payload != nil && box.cfg.Payload == nil {
		return nil, errors.New("outbox: the bus has a Payload and the outbox has none, so the table would hold what the bus encrypts; set Config.Payload to the bus's")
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

// Run is a [leader.Job], for a relay that shares a lease with other work: give it to [leader.Lease.Run]. The lease must be in the outbox's database, and every
// relay of one table must run under the same one.
//
// It works through outages of the broker and the database. It fails only with [ErrSchema],
// [leader.ErrLost], or the [transport.ErrClosed] of its publisher.
func (r *Relay) Run(ctx context.Context, t *leader.Term) error {
	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	woken := make(chan struct{}, 1)
	if r.cfg.Listener != nil {
		helpers.Go(func() { r.listen(ctx, woken) })
	}
	schedule := sync.OnceFunc(func() { helpers.Go(func() { r.schedule(ctx, t, woken) }) })
	for pauses := pace.Backoff(); ; {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		err := r.box.Check(call)
		if cancel(); err == nil {
			schedule()
			err = newPump(r, t, woken, pauses.Reset).run(ctx)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, ErrSchema), errors.Is(err, leader.ErrLost), errors.Is(err, transport.ErrClosed):
			return fmt.Errorf("outbox: relay: %w", err)
		}
		r.cfg.Logger.Warn("holdfast: the outbox relay cannot use the database", "error", err)
		pace.Sleep(ctx, pauses.NextBackOff())
	}
}

// fenced runs the relay's writes.
func (r *Relay) fenced(ctx context.Context, t *leader.Term, write func(context.Context, sqlstore.OpenTx) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return sqlstore.InTx(ctx, r.box.db, sql.LevelReadCommitted, func(tx sqlstore.OpenTx) error {
		if err := t.Fence(ctx, tx); err != nil {
			return err
		}
		return write(ctx, tx)
	})
}

// prune deletes a share of the old rows, and reports whether there may be more.
func (r *Relay) prune(ctx context.Context, t *leader.Term) (bool, error) {
	var n int64
	err := r.fenced(ctx, t, func(ctx context.Context, tx sqlstore.OpenTx) (err error) {
		n, err = r.box.schema.RemoveFirst(ctx, tx, "seq", `done_at < {now+$1}`, `ORDER BY done_at LIMIT $2`, -r.cfg.Keep.Milliseconds(), pruneRows)
		return err
	})
	return n == pruneRows, err
}
