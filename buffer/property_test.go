package buffer_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// Run with -rapid.seed=0 for new cases, and -rapid.checks for more of them.
func TestEveryEventHasOneFateAndKeepsItsOrder(t *testing.T) {
	check.Seed(t, 500)
	buffer.SetLoaded(t, 2)
	for name, mode := range map[string]struct{ outagesOnly, stored bool }{
		"any fault": {}, "outages only": {outagesOnly: true}, "any fault, stored": {stored: true}, "outages only, stored": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				rapid.SyncTest(t, func(t *rapid.T) { simulate(t, mode.outagesOnly, mode.stored, false) })
			})
		})
	}
}

func TestAFaultAtAnyPlaceInTheWindowLeavesOneFateAndTheOrder(t *testing.T) {
	check.Seed(t, 800)
	buffer.SetLoaded(t, 6)
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) { simulate(t, false, rapid.Bool().Draw(t, "stored"), true) })
	})
}

type simulation struct {
	ledger
	buf         *buffer.Buffer
	outagesOnly bool
	notifies    bool
	windowed    bool
}

func simulate(t *rapid.T, outagesOnly, stored, windowed bool) {
	s := &simulation{outagesOnly: outagesOnly, windowed: windowed, notifies: rapid.Bool().Draw(t, "notifies")}
	cfg := buffer.Config{
		Size:      new(rapid.IntRange(1, 12).Draw(t, "Size")),
		MaxBytes:  oneOf(t, "MaxBytes", 1000, 100),
		MaxAge:    oneOf(t, "MaxAge", time.Minute, 3*time.Second, buffer.Forever),
		WhenFull:  oneOf(t, "WhenFull", buffer.DropOldest, buffer.Reject, buffer.Block),
		Async:     rapid.Bool().Draw(t, "Async"),
		FromStart: rapid.Bool().Draw(t, "FromStart"),
		OnDrop:    s.onDrop, Logger: slog.New(slog.DiscardHandler),
	}
	store := newShelf()
	if stored {
		store.latency, cfg.Store = oneOf(t, "sync", 0, 3*time.Millisecond, 50*time.Millisecond), store
	}
	var err error
	var broker transport.Publisher = &s.ledger
	if windowed {
		broker = s.model(oneOf(t, "order", window.Unkept, window.Kept, window.Dependent))
		s.faults.latency = 5 * time.Millisecond
	}
	if s.buf, err = buffer.New(broker, cfg); err != nil {
		t.Fatal(err)
	}
	defer s.close(0)

	steps := []func(*rapid.T){s.publish, s.publish, s.publish, s.moveClock, s.moveClock, s.switchBroker, s.disturb}
	for range rapid.IntRange(10, 50).Draw(t, "steps") {
		steps[rapid.IntRange(0, len(steps)-1).Draw(t, "step")](t)
		synctest.Wait()
		stats := s.buf.Stats()
		s.audit(t, stats)
		if stats.Held+stats.Waiting > int64(*cfg.Size) || stats.Bytes > int64(cfg.MaxBytes) {
			t.Fatalf("out of bounds: %+v", stats)
		}
	}

	if rapid.Bool().Draw(t, "recovers") {
		s.locked(func() { s.faults = faults{} })
		pass(time.Duration(5+len(s.events)) * time.Minute)
		if stats := s.buf.Stats(); stats.Held+stats.Waiting > 0 {
			t.Fatalf("long after the last fault: %+v", stats)
		}
	}
	s.close(time.Second)
	pass(time.Second)
	s.audit(t, s.buf.Stats())
	s.auditOrder(t, outagesOnly)
	for _, a := range s.events {
		held := a.result == nil && !a.acked && len(a.drops) == 0
		if kept := slices.Contains(store.ids(), strconv.Itoa(a.index)); !a.returned || held != kept {
			t.Fatalf("after Close, event %d is in the store: %t; %+v", a.index, kept, *a)
		}
		if len(a.drops) > 0 && a.drops[0].Reason == buffer.Overflowed && cfg.WhenFull != buffer.DropOldest {
			t.Fatalf("event %d was evicted against the policy", a.index)
		}
	}
}

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func (s *simulation) publish(t *rapid.T) {
	confirmedOnly := oneOf(t, "confirmed-only", false, false, false, true)
	msgs := make([]*transport.Message, rapid.IntRange(1, 5).Draw(t, "events"))
	for i := range msgs {
		m := &transport.Message{ID: strconv.Itoa(len(s.events)), Topic: "t", Key: oneOf(t, "key", "a", "b", "c")}
		m.Body = make([]byte, oneOf(t, "body", 0, 10, 50))
		if lifetime := oneOf(t, "lifetime", 0, 0, 0, time.Second); lifetime > 0 {
			m.ExpiresAt = time.Now().Add(lifetime)
		}
		a := &account{index: len(s.events), key: m.Key, size: m.Size(), confirmedOnly: confirmedOnly}
		a.poison = !s.outagesOnly && rapid.IntRange(0, 9).Draw(t, "poison") == 9
		if s.windowed && rapid.IntRange(0, 3).Draw(t, "faulty") == 3 {
			a.mishaps = rapid.SliceOfN(rapid.SampledFrom(mishaps), 1, 2).Draw(t, "mishaps")
		}
		s.locked(func() { msgs[i], s.events = m, append(s.events, a) })
	}
	ctx, cancel := context.WithTimeout(context.Background(), oneOf(t, "timeout", time.Hour, 2*time.Second, 100*time.Millisecond))
	if confirmedOnly {
		ctx = buffer.Confirmed(ctx)
	}
	go func() {
		defer cancel()
		for i, err := range transport.Outcomes(s.buf.Publish(ctx, msgs...), len(msgs)) {
			s.locked(func() {
				a := s.account(msgs[i])
				a.returned, a.result = true, err
			})
		}
	}()
}

func (*simulation) moveClock(t *rapid.T) {
	time.Sleep(oneOf(t, "time", 10*time.Millisecond, 300*time.Millisecond, 2*time.Second, 40*time.Second))
}

func (s *simulation) switchBroker(*rapid.T) {
	status := transport.Status{State: transport.Connected}
	s.locked(func() {
		if s.faults.down = !s.faults.down; s.faults.down {
			status = transport.Status{State: transport.Down, Err: errDown}
		}
	})
	if s.notifies {
		s.buf.Notify(status)
	}
}

func (s *simulation) disturb(t *rapid.T) {
	f := faults{latency: oneOf(t, "latency", 0, 5*time.Millisecond, 1500*time.Millisecond, time.Hour)}
	for range rapid.IntRange(0, 4).Draw(t, "cuts") {
		f.cuts = append(f.cuts, cut{rapid.IntRange(0, 2).Draw(t, "confirmed"), rapid.IntRange(0, 2).Draw(t, "unconfirmed")})
	}
	if !s.outagesOnly {
		f.badKey, f.fullKey = oneOf(t, "bad key", "", "a", "b"), oneOf(t, "full key", "", "", "b", "c")
	}
	s.locked(func() { f.down, s.faults = s.faults.down, f })
}

func (s *simulation) close(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = s.buf.Close(ctx) // the ledger hears of the drops
	synctest.Wait()
}
