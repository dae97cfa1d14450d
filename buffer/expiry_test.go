package buffer_test

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestHeldEventsExpireOnTimeWhileDisconnected(t *testing.T) {
	for set, age := range map[time.Duration]time.Duration{0: 5 * time.Minute, time.Hour: time.Hour} {
		run(t, buffer.Config{MaxAge: set}, func(_ *testing.T, r *rig) {
			r.goDown()
			r.accept("a1")
			pass(time.Minute)
			r.accept("a2")
			pass(age - time.Minute - 1)
			r.wantDrops()
			pass(1)
			r.wantDrops("a1 expired")
			pass(time.Minute)
			r.wantDrops("a1 expired", "a2 expired")
			r.comeBack()
			r.wantStored()
		})
	}
}

func TestAnEventExpiresInFlightAndKeepsThatFate(t *testing.T) {
	run(t, buffer.Config{MaxAge: 5 * time.Second, Async: true}, func(t *testing.T, r *rig) {
		r.connect()
		r.set(slow(10*time.Second, working))
		r.accept("a1")
		r.accept("a2")
		pass(5 * time.Second)
		r.wantDrops("a1 expired maybe", "a2 expired")
		pass(time.Minute)
		r.wantStored("a1")
		check.Equal(t, "stats", r.Stats(), buffer.Stats{Accepted: 2, Dropped: 2})
	})
}

func TestAnEventsOwnLifetimeEndsItWhereverItIsInTheQueue(t *testing.T) {
	run(t, buffer.Config{Async: true}, func(t *testing.T, r *rig) {
		r.connect()
		r.set(slow(20*time.Second, working))
		r.accept("a1")
		msgs := events("a2", "a3", "a4")
		msgs[0].ExpiresAt, msgs[1].ExpiresAt = time.Now().Add(9*time.Second), time.Now().Add(3*time.Second)
		check.OK(t, r.Publish(t.Context(), msgs...))
		pass(3 * time.Second)
		r.wantDrops("a3 expired")
		pass(6 * time.Second)
		r.wantDrops("a3 expired", "a2 expired")
		r.comeBack()
		r.wantStored("a1", "a4")
	})
}

func TestMaxAgeEndsAConfirmedOnlyPublishWithAnError(t *testing.T) {
	run(t, buffer.Config{}, func(t *testing.T, r *rig) {
		r.goDown()
		err := takes(t, 5*time.Minute, func() error { return r.Publish(buffer.Confirmed(t.Context()), events("a1")...) })
		check.Is(t, err, transport.ErrUnavailable, transport.ErrNotSent)
		check.Names(t, err, "MaxAge", "connection refused")
		r.wantDrops()
	})
}

// Two timers that are due when they are set crash the race detector in a bubble, so the buffer must set none.
// See pace.AfterFunc.
func TestAnEventThatIsOverAlreadyIsDroppedBesideATestsOwnTimers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var over atomic.Bool
		defer over.Store(true)
		go func() {
			for !over.Load() {
				time.AfterFunc(0, func() {})
			}
		}()
		for range 2000 {
			b, err := buffer.New(behaviour(silent), buffer.Config{Async: true, FromStart: true, Logger: slog.New(slog.DiscardHandler)})
			check.OK(t, err)
			check.OK(t, b.Publish(t.Context(), &transport.Message{Topic: "t", ExpiresAt: time.Now()}))
			_ = b.Close(t.Context()) // it reports the drop, unless that came first
			check.Equal(t, "stats", b.Stats(), buffer.Stats{Accepted: 1, Dropped: 1})
		}
	})
}
