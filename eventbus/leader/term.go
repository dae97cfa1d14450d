package leader

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// Term is one unbroken period in which a replica leads. It is safe for concurrent use.
type Term struct {
	lease *Lease
	token int64
	until atomic.Pointer[time.Time] // when jobs must stop, unless a renewal succeeds first
	held  context.Context           // outlasts the jobs' context in a clean stop
	lose  context.CancelCauseFunc
}

var errLate = fmt.Errorf("%w: it was not renewed in time", ErrLost)

// Token returns the fencing token, which is higher than that of every earlier term. A store other than
// the lease's database can refuse a write whose token is lower than one it has seen.
func (t *Term) Token() int64 { return t.token }

// Grace returns [Config.Grace].
func (t *Term) Grace() time.Duration { return t.lease.cfg.Grace }

// Err returns [ErrLost] once the term is over. It reads the clock, so after a pause it knows sooner than
// a job's context does. It does no I/O.
func (t *Term) Err() error {
	if time.Until(*t.until.Load()) <= 0 {
		t.lose(errLate)
	}
	return context.Cause(t.held)
}

// Fence returns [ErrLost] unless the database has this term as the current one; the caller then rolls tx
// back. After nil, no replica takes over until tx has ended. tx must be in the lease's database.
//
// A tx whose snapshot is older than the last renewal may be refused although the term continues. That error
// is a transport.ErrUnavailable but not ErrLost, and a new transaction passes.
//
// tx cannot delay a takeover for ever: its session is ended when the lease runs out, and on PostgreSQL also
// when tx has been idle for [Config.TTL]. On SQLite, tx holds the database's write lock, which nothing can
// take from it and which renewals need too. On MySQL, fence before any savepoint: a rollback past the fence
// hides tx from the takeover, which then waits for it.
func (t *Term) Fence(ctx context.Context, tx Tx) error {
	if err := sqlstore.CheckTx(tx); err != nil {
		return fmt.Errorf("leader: fence: %w", err)
	}
	if err := t.lease.store.Excused(ctx, func() error { return t.fence(ctx, tx) }); err != nil {
		return fmt.Errorf("leader: fence token %d of lease %q: %w", t.token, t.lease.cfg.Name, err)
	}
	return nil
}

var errOldSnapshot = sqlstore.Unavailable(errors.New("the transaction's snapshot is older than the lease's last renewal; fence at the start of a new transaction"))

func (t *Term) fence(ctx context.Context, tx Tx) error {
	s := t.lease.store
	if s.Dialect == MySQL && t.Err() != nil { // its fence sees a takeover, but not the time
		return ErrLost
	}
	held, err := s.fence(ctx, tx, t.token)
	if err != nil || held {
		return err
	}
	if s.Dialect == PostgreSQL { // the others show a writer the latest row
		// If the pool has no second connection, the next renewal tells.
		call, cancel := context.WithTimeout(ctx, min(t.lease.cfg.patience(), time.Second))
		defer cancel()
		if held, err := s.holds(call, t.token); held {
			return errOldSnapshot
		} else if err != nil && t.Err() == nil {
			return ErrLost
		}
	}
	t.lose(ErrLost)
	return ErrLost
}

// keep renews the lease until ctx ends or the term does. A timer ends the term, so that it does not
// depend on the driver ever returning.
func (t *Term) keep(ctx context.Context) {
	cfg := t.lease.cfg
	late := time.AfterFunc(time.Until(*t.until.Load()), func() { t.lose(errLate) })
	defer late.Stop()
	ticks := time.NewTicker(cfg.tenure() / 5)
	defer ticks.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		until := time.Now().Add(cfg.tenure())
		call, cancel := context.WithTimeout(ctx, cfg.patience())
		held, err := t.lease.store.renew(call, t.token)
		cancel()
		switch {
		case ctx.Err() != nil || t.Err() != nil:
			return
		case err != nil:
			cfg.Logger.Warn("holdfast: could not renew the lease", "token", t.token, "error", err)
		case !held:
			t.lose(ErrLost)
		default:
			t.until.Store(&until)
			late.Reset(time.Until(until))
		}
	}
}
