package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// VersionGateConfig sets up a [VersionGate].
type VersionGateConfig struct {
	// Store knows each key's last handled version. It is required, and all replicas must share it.
	Store VersionStore

	// Delay is how long an early event is postponed each time. Unset is 1 second.
	Delay time.Duration

	// GiveUpAfter is how long an early event waits for its predecessor before it is dead-lettered. Unset
	// is 10 minutes.
	GiveUpAfter time.Duration
}

// VersionGate passes each key's events to the handler in the order of their Version, however they arrive. The
// one after the last handled version is handled, starting from 1. An older one is acknowledged and counted. A
// later one is postponed through the broker, since its predecessor may be queued behind it.
type VersionGate struct {
	cfg     VersionGateConfig
	running keyLocks
	stale   atomic.Int64
}

// NewVersionGate returns a gate. Its Handle method is the middleware.
func NewVersionGate(cfg VersionGateConfig) (*VersionGate, error) {
	if cfg.Store == nil {
		return nil, errors.New("version gate: Store is nil; set it to an inbox, a VersionColumn or a MemoryVersions")
	}
	if cfg.Delay < 0 || cfg.GiveUpAfter < 0 {
		return nil, fmt.Errorf("version gate: Delay is %v and GiveUpAfter is %v; neither can be negative", cfg.Delay, cfg.GiveUpAfter)
	}
	cfg.Delay, cfg.GiveUpAfter = cmp.Or(cfg.Delay, time.Second), cmp.Or(cfg.GiveUpAfter, 10*time.Minute)
	return &VersionGate{cfg: cfg}, nil
}

// Stale counts the events that were skipped as older than their key's last version.
func (g *VersionGate) Stale() int64 { return g.stale.Load() }

// Handle is a [Handle]. An event with no Version passes through.
func (g *VersionGate) Handle(next transport.Handler) transport.Handler {
	return func(ctx context.Context, m *transport.Message) error {
		if m.Version == 0 {
			return next(ctx, m)
		}
		if m.Key == "" {
			return Permanent(fmt.Errorf("version gate: the event has Version %d but no Key; publish it with a Key", m.Version))
		}
		d := DeliveryFrom(ctx)
		unlock, err := g.running.lock(ctx, scoped{d.Group, m.Key})
		if err != nil {
			return err
		}
		defer unlock()
		last, err := g.cfg.Store.Last(ctx, d.Group, m.Key)
		switch {
		case err != nil:
			return fmt.Errorf("version gate: read the version of key %q: %w", m.Key, err)
		case m.Version <= last:
			g.stale.Add(1)
			return nil
		case m.Version > last+1:
			return g.putOff(ctx, d, fmt.Errorf("version %d of key %q is missing, which version %d must follow", last+1, m.Key, m.Version))
		}
		if err := next(ctx, m); err != nil {
			return err
		}
		if err := g.cfg.Store.Advance(ctx, d.Group, m.Key, m.Version); err != nil {
			return fmt.Errorf("version gate: record version %d of key %q: %w", m.Version, m.Key, err)
		}
		return nil
	}
}

func (g *VersionGate) putOff(ctx context.Context, d Delivery, gap error) error {
	if !d.PostponedAt.IsZero() && time.Since(d.PostponedAt) >= g.cfg.GiveUpAfter {
		return Permanent(fmt.Errorf("version gate: gave up after %v: %w", g.cfg.GiveUpAfter, gap))
	}
	return Postpone(ctx, gap, g.cfg.Delay)
}
