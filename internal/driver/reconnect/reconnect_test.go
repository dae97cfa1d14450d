package reconnect_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/observe"
	"github.com/holdfast/holdfast/internal/driver/reconnect"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errRefused, errLost = errors.New("refused"), errors.New("lost")

// session runs until it is sent a cause.
type session chan error

func (s session) Run(ctx context.Context) error {
	select {
	case err := <-s:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

type rig struct {
	*reconnect.Loop[session]
	refusing atomic.Bool
	attempts atomic.Int64
	states   check.Record[transport.State]
}

// run calls test in a bubble, with a loop whose attempts each take dial.
func run(t *testing.T, dial time.Duration, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, hub := &rig{}, &observe.Hub{}
		hub.Observe(transport.Observer{Status: func(s transport.Status) { r.states.Add(s.State) }})
		r.Loop = reconnect.New(hub, func(ctx context.Context) (session, error) {
			r.attempts.Add(1)
			if !pace.Sleep(ctx, dial) || r.refusing.Load() {
				return nil, errRefused
			}
			return make(session), nil
		})
		defer func() { check.OK(t, r.Close(t.Context())) }()
		test(t, r)
	})
}

func TestNothingIsDialledBeforeFirstUse(t *testing.T) {
	run(t, 0, func(t *testing.T, r *rig) {
		time.Sleep(time.Minute)
		check.OK(t, r.Close(t.Context()))
		_, err := r.Current(t.Context())
		check.Is(t, err, transport.ErrClosed)
		check.Equal(t, "attempts", r.attempts.Load(), 0)
	})
}

func TestBeforeTheFirstSessionEachCallGetsAFreshAttempt(t *testing.T) {
	run(t, time.Second, func(t *testing.T, r *rig) {
		r.refusing.Store(true)
		_, err := r.Current(t.Context())
		check.Is(t, err, errRefused, transport.ErrUnavailable)
		r.refusing.Store(false)
		began := time.Now()
		_, err = r.Current(t.Context())
		check.OK(t, err)
		check.Equal(t, "time taken", time.Since(began), time.Second)
	})
}

func TestItKeepsTryingThroughALongOutage(t *testing.T) {
	run(t, 0, func(t *testing.T, r *rig) {
		first, err := r.Connect(t.Context())
		check.OK(t, err)
		r.refusing.Store(true)
		first <- errLost
		synctest.Wait()
		_, err = r.Current(t.Context())
		check.Is(t, err, errLost, transport.ErrUnavailable)

		time.AfterFunc(time.Hour, func() { r.refusing.Store(false) })
		second, err := r.Await(t.Context())
		check.OK(t, err)
		check.Equal(t, "a new session", second != first, true)
		if n := r.attempts.Load(); n < 1400 || n > 2500 {
			t.Errorf("%d attempts in an hour; want one about every 2 s", n)
		}
		synctest.Wait()
		check.List(t, "states", r.states.All(), transport.Idle, transport.Connected, transport.Down, transport.Connected)
	})
}

func TestOnlyASessionThatLastsResetsTheBackOff(t *testing.T) {
	run(t, 0, func(t *testing.T, r *rig) {
		gapAfter := func(life time.Duration) time.Duration {
			s, err := r.Await(t.Context())
			check.OK(t, err)
			time.Sleep(life)
			s <- errLost
			synctest.Wait()
			began := time.Now()
			_, err = r.Await(t.Context())
			check.OK(t, err)
			return time.Since(began)
		}
		for range 10 {
			gapAfter(0)
		}
		check.Equal(t, "slow after a short session", gapAfter(0) > time.Second, true)
		check.Equal(t, "quick after a long one", gapAfter(time.Minute) < 100*time.Millisecond, true)
	})
}

func TestWaitingEndsAtTheDeadlineOrAtClose(t *testing.T) {
	for _, wait := range []func(*rig, context.Context) (session, error){(*rig).Current, (*rig).Connect, (*rig).Await} {
		run(t, time.Hour, func(t *testing.T, r *rig) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			began := time.Now()
			_, err := wait(r, ctx)
			check.Is(t, err, context.DeadlineExceeded, transport.ErrUnavailable)
			time.AfterFunc(time.Second, func() { _ = r.Close(ctx) })
			_, err = wait(r, t.Context())
			check.Is(t, err, transport.ErrClosed)
			check.Equal(t, "time taken", time.Since(began), 2*time.Second)
		})
	}
}
