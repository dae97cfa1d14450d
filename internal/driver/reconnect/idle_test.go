package reconnect_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// pass moves the bubble's clock on.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) use(t *testing.T) error {
	defer r.Hold()()
	_, err := r.Current(t.Context())
	return err
}

func TestAnUnusedSessionEndsAndTheNextUseWaitsForAnother(t *testing.T) {
	run(t, time.Second, func(t *testing.T, r *rig) {
		r.IdleTimeout = time.Minute
		for range 3 {
			check.OK(t, r.use(t))
			pass(time.Minute - 1)
		}
		check.List(t, "states", r.states.All(), transport.Idle, transport.Connected)
		pass(1)
		check.List(t, "states", r.states.All(), transport.Idle, transport.Connected, transport.Idle)
		pass(time.Hour)
		check.Equal(t, "attempts", r.attempts.Load(), 1)
		check.OK(t, r.use(t))
		check.Equal(t, "attempts", r.attempts.Load(), 2)
	})
}

func TestAHoldOrAPromisedUseKeepsTheSession(t *testing.T) {
	run(t, 0, func(t *testing.T, r *rig) {
		r.IdleTimeout = time.Minute
		release := r.Hold()
		check.OK(t, r.use(t))
		pass(time.Hour)
		r.UseUntil(time.Now().Add(time.Hour))
		release()
		release()
		pass(time.Hour + time.Minute - 1)
		check.List(t, "states", r.states.All(), transport.Idle, transport.Connected)
		pass(1)
		check.List(t, "states", r.states.All(), transport.Idle, transport.Connected, transport.Idle)
	})
}

func TestABrokerThatWentAwayDuringIdlenessIsAnOutageOnlyOnceNeeded(t *testing.T) {
	run(t, 0, func(t *testing.T, r *rig) {
		r.IdleTimeout = time.Minute
		check.OK(t, r.use(t))
		r.refusing.Store(true)
		pass(time.Hour)
		check.Is(t, r.use(t), transport.ErrUnavailable, errRefused)
		r.refusing.Store(false)
		pass(time.Hour)
		check.List(t, "states", r.states.All(), transport.Idle, transport.Connected, transport.Idle, transport.Down, transport.Connected, transport.Idle)
	})
}
