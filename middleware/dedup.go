package middleware

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// DedupConfig bounds what a [Dedup] remembers. Past either bound it forgets the oldest.
type DedupConfig struct {
	// Size is how many events it remembers. Unset is 100,000.
	Size int

	// Window is how long it remembers each. Unset is an hour.
	Window time.Duration
}

// Dedup acknowledges, without running the handler, an event whose ID its group has handled already. Only
// success marks an event as seen. It remembers in this process alone, so a duplicate that goes to another
// replica is handled again. A replayed dead letter is let through once.
type Dedup struct {
	cfg        DedupConfig
	running    keyLocks
	duplicates atomic.Int64

	mu     sync.Mutex
	seen   map[scoped]struct{}
	oldest []sighting
}

type sighting struct {
	id scoped
	at time.Time
}

// NewDedup returns a Dedup that has seen nothing. Its Handle method is the middleware.
func NewDedup(cfg DedupConfig) (*Dedup, error) {
	if cfg.Size < 0 || cfg.Window < 0 {
		return nil, fmt.Errorf("dedup: Size is %d and Window is %v; neither can be negative", cfg.Size, cfg.Window)
	}
	cfg.Size, cfg.Window = cmp.Or(cfg.Size, 100_000), cmp.Or(cfg.Window, time.Hour)
	return &Dedup{cfg: cfg, seen: map[scoped]struct{}{}}, nil
}

// Duplicates counts the events that were skipped.
func (d *Dedup) Duplicates() int64 { return d.duplicates.Load() }

// Handle is a [Handle]. A duplicate of an event that is being handled waits for its outcome. Events with no
// ID, and those of ephemeral subscriptions, which have no group to tell them apart, pass through.
func (d *Dedup) Handle(next transport.Handler) transport.Handler {
	return func(ctx context.Context, m *transport.Message) error {
		delivery := DeliveryFrom(ctx)
		if m.ID == "" || delivery.Ephemeral {
			return next(ctx, m)
		}
		id := scoped{delivery.Group, m.ID}
		if !delivery.DeadAt.IsZero() { // a replay is new, but the duplicate of one is not
			id = scoped{delivery.Group, m.ID + "\xff" + delivery.DeadAt.UTC().Format(time.RFC3339Nano)}
		}
		unlock, err := d.running.lock(ctx, id)
		if err != nil {
			return err
		}
		defer unlock()
		if d.has(id) {
			d.duplicates.Add(1)
			return nil
		}
		if err := next(ctx, m); err != nil {
			return err
		}
		d.add(id)
		return nil
	}
}

func (d *Dedup) has(id scoped) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.oldest) > 0 && time.Since(d.oldest[0].at) >= d.cfg.Window {
		d.forgetOldest()
	}
	_, seen := d.seen[id]
	return seen
}

func (d *Dedup) add(id scoped) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.oldest) == d.cfg.Size {
		d.forgetOldest()
	}
	d.seen[id] = struct{}{}
	d.oldest = append(d.oldest, sighting{id, time.Now()})
}

func (d *Dedup) forgetOldest() {
	delete(d.seen, d.oldest[0].id)
	d.oldest[0], d.oldest = sighting{}, d.oldest[1:]
}
