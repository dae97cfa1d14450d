package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/transport"
)

// DelaySchema is [Outbox.Schema] for the tables that hold delayed events and record that a relay is running,
// which have versions of their own. Without them the relay hands a delayed event to the broker at once.
func (o *Outbox) DelaySchema() []string { return o.delayed.Scripts() }

// Cancel deletes the delayed event with the given ID, if tx commits. It returns false if there is none, as when it has
// come due and is on its way.
func (o *Outbox) Cancel(ctx context.Context, tx Tx, id string) (bool, error) {
	n, err := o.cancel(ctx, tx, "ID", id, func() (int64, error) { return o.delayed.Cancel(ctx, tx, id) })
	return n > 0, err
}

// CancelKey is [Outbox.Cancel] for all of a topic's delayed events that have the given key. It returns how many there were.
func (o *Outbox) CancelKey(ctx context.Context, tx Tx, topic, key string) (int, error) {
	if err := (&transport.Message{Topic: topic}).Validate(); err != nil {
		return 0, fmt.Errorf("outbox: cancel: %w", err)
	}
	return o.cancel(ctx, tx, "key", key, func() (int64, error) { return o.delayed.CancelKey(ctx, tx, topic, key) })
}

func (o *Outbox) cancel(ctx context.Context, tx Tx, field, value string, remove func() (int64, error)) (int, error) {
	var n int64
	err := sqlstore.CheckTx(tx)
	if err == nil && value == "" {
		err = fmt.Errorf("%w: the %s is empty", transport.ErrPermanent, field)
	}
	if err == nil {
		err = o.delayed.Need(ctx, tx)
	}
	if err == nil {
		err = o.schema.Excused(ctx, func() (err error) {
			if err = o.lockCancelling(ctx, tx); err == nil {
				n, err = remove()
			}
			return err
		})
	}
	if err != nil {
		return 0, fmt.Errorf("outbox: cancel: %w", err)
	}
	return int(n), nil
}

func isDelayed(m *transport.Message) bool {
	return m != nil && !m.DeliverAt.IsZero() && time.Until(m.DeliverAt) > 0
}

// maxLateness bounds how often the scheduler looks, when a Listener lets Poll be long.
const maxLateness = 250 * time.Millisecond

// maxProbeWait bounds how long a relay takes to notice a new table of delayed events.
const maxProbeWait = 8 * time.Second

// schedule moves delayed events to the outbox's table as they come due, and shows that the relay is alive, until ctx ends.
func (r *Relay) schedule(ctx context.Context, t *leader.Term, woken chan<- struct{}) {
	ctx, stop := context.WithCancel(ctx)
	var beats sync.WaitGroup
	defer beats.Wait()
	defer stop()
	startBeats := sync.OnceFunc(func() {
		beats.Go(func() { // apart, so that a look that fails or hangs does not hide the relay
			r.repeat(ctx, "holdfast: the outbox relay cannot show that it is running", func() (time.Duration, error) { return beatEvery, r.box.beat(ctx) })
		})
	})
	probes := backoff.ExponentialBackOff{InitialInterval: time.Second, MaxInterval: maxProbeWait, Multiplier: 2}
	r.repeat(ctx, "holdfast: the outbox relay cannot look for delayed events that are due", func() (time.Duration, error) {
		if usable, err := r.probeDelayed(ctx); !usable {
			return probes.NextBackOff(), err
		}
		startBeats()
		return r.releaseDue(ctx, t, woken)
	})
}

// repeat calls step, and waits as long as it says, until ctx or the term ends. It backs off from errors, and logs one a minute.
func (r *Relay) repeat(ctx context.Context, warning string, step func() (time.Duration, error)) {
	var warned time.Time
	for pauses := pace.Backoff(); ; {
		wait, err := step()
		switch {
		case ctx.Err() != nil || errors.Is(err, leader.ErrLost):
			return
		case err == nil:
			pauses.Reset()
		case time.Since(warned) > time.Minute:
			warned = time.Now()
			r.cfg.Logger.Warn(warning, "error", err)
			fallthrough
		default:
			wait = pauses.NextBackOff()
		}
		if !pace.Sleep(ctx, wait) {
			return
		}
	}
}

// probeDelayed reports whether the table of delayed events is usable. Once it is, the database is not asked again.
func (r *Relay) probeDelayed(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	table := r.box.delayed
	usable, err := table.Usable(ctx, r.box.db)
	if !usable && err == nil && !r.toldOfClosed.Load() && table.Closed(ctx, r.box.db) && !r.toldOfClosed.Swap(true) {
		r.cfg.Logger.Warn("holdfast: the outbox relay may not use the table of delayed events, so any that other accounts store there will not be sent; "+
			"grant it SELECT, INSERT, UPDATE and DELETE", "table", table.String())
	}
	return usable, err
}

// releaseDue moves one batch, and returns how long to wait before the next.
func (r *Relay) releaseDue(ctx context.Context, t *leader.Term, woken chan<- struct{}) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	table, idle := r.box.delayed, min(r.cfg.Poll, maxLateness)
	if due, err := table.AnyDue(ctx, r.box.db); !due {
		return idle, err
	}
	var moved int
	var more bool
	err := r.fenced(ctx, t, func(ctx context.Context, tx sqlstore.OpenTx) (err error) {
		moved, more, err = table.ReleaseDue(ctx, tx, r.cfg.BatchSize, maxBatchBytes)
		return err
	})
	if moved > 0 {
		pace.Signal(woken)
	}
	if more {
		return 0, err
	}
	return idle, err
}

// setAside moves rows that are not due yet to the table of delayed events, and reports whether there were any. A writer
// of the first release, or one that could not use that table, has left them among the others.
func (r *Relay) setAside(ctx context.Context, t *leader.Term, rows []*row) (bool, error) {
	var seqs []int64
	var msgs []*transport.Message
	for _, w := range rows {
		if isDelayed(w.Msg) && w.check() == nil {
			seqs, msgs = append(seqs, w.seq), append(msgs, w.Msg)
		}
	}
	if len(seqs) == 0 {
		return false, nil
	}
	if usable, err := r.box.delayed.Usable(ctx, r.box.db); !usable {
		return false, err
	}
	return true, r.fenced(ctx, t, func(ctx context.Context, tx sqlstore.OpenTx) error {
		if err := r.box.schema.RemoveRows(ctx, tx, seqs); err != nil {
			return err
		}
		return r.box.delayed.Add(ctx, tx, msgs)
	})
}
