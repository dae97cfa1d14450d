// Package bustest tests handlers with no broker and no sleeps.
//
// [New] returns a real bus over the memory transport. [Bus.Wait] works off all that was published, skipping
// the delays. [Published] and [DeadLettered] then say what happened, and [Faults] make the broker misbehave.
package bustest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/driver/limits"
)

// T is the part of [testing.TB] that a [Bus] uses.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Config sets up a [Bus]. The zero value is a well-behaved broker.
type Config struct {
	// Bus configures the bus. An unset Service is "test". With no Logger, the start of the log is printed
	// if the test fails.
	Bus eventbus.Config

	// Broker, if set, makes the bus refuse what that broker would.
	Broker Broker

	Faults Faults

	// Patience is how long [Bus.Wait] lets handlers run with none finishing. Unset is 30 seconds, or 24
	// hours of a [testing/synctest] bubble's clock.
	Patience time.Duration

	// MaxEvents is how many events may be published during one Wait before that counts as a loop. Unset is 10,000.
	MaxEvents int
}

func (c Config) validate() error {
	if c.Patience < 0 || c.MaxEvents < 0 {
		return fmt.Errorf("the Patience is %v and MaxEvents is %d; neither can be negative", c.Patience, c.MaxEvents)
	}
	return cmp.Or(c.Broker.validate(), c.Faults.validate())
}

// Bus is an [eventbus.Bus] in a test. Its own methods may end the test, so call them on the test's goroutine.
type Bus struct {
	*eventbus.Bus

	t      T
	cfg    Config
	broker *broker
	relays []*relay
}

// New returns a connected bus that is closed when the test ends. For a [testing/synctest] bubble, call it inside.
func New(t T, cfg Config) *Bus {
	t.Helper()
	b, err := open(t, cfg)
	if err != nil {
		t.Fatalf("bustest: %v", err)
	}
	return b
}

func open(t T, cfg Config) (*Bus, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.Faults.Seed = cmp.Or(cfg.Faults.Seed, 1+rand.Uint64N(1e9))
	cfg.MaxEvents = cmp.Or(cfg.MaxEvents, 10_000)
	if inBubble() {
		cfg.Patience = cmp.Or(cfg.Patience, 24*time.Hour)
	}
	cfg.Patience = cmp.Or(cfg.Patience, 30*time.Second)

	broker, err := newBroker(cfg.Faults, limits.Of(string(cfg.Broker)))
	if err != nil {
		return nil, err
	}
	log := &logStart{}
	cfg.Bus.Service = cmp.Or(cfg.Bus.Service, "test")
	cfg.Bus.Logger = cmp.Or(cfg.Bus.Logger, slog.New(slog.NewTextHandler(log, nil)))
	cfg.Bus.Watchers = slices.Concat([]eventbus.Watcher{broker}, cfg.Bus.Watchers)
	bus, err := eventbus.New(broker, cfg.Bus)
	if err != nil {
		return nil, broker.blame(err)
	}
	b := &Bus{Bus: bus, t: t, cfg: cfg, broker: broker}
	t.Cleanup(func() { b.finish(log) })
	return b, bus.Connect(context.Background())
}

func (b *Bus) finish(log *logStart) {
	defer func() {
		if !b.t.Failed() {
			return
		}
		if f := b.cfg.Faults; f != (Faults{Seed: f.Seed}) {
			b.t.Logf("bustest: for the same faults again, set Faults.Seed to %d", f.Seed)
		}
		if l := b.broker.limits; l != nil {
			b.t.Logf("bustest: the bus had the limits of %s at its default settings", l.Name)
		}
		if text := log.String(); text != "" {
			b.t.Logf("bustest: the bus's log:\n%s", text)
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), b.cfg.Patience)
	defer cancel()
	if b.t.Failed() {
		cancel() // a handler may be waiting for a step that the test never reached
	}
	if err := b.Close(ctx); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		b.t.Fatalf("bustest: the bus did not close in %v: %v", b.cfg.Patience, err)
	}
}
