package buffer_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestBeforeTheFirstConnectionPublishReturnsItsError(t *testing.T) {
	for name, cfg := range map[string]buffer.Config{"default": {}, "async": {Async: true}, "more than fits": {Size: new(1)}} {
		t.Run(name, func(t *testing.T) {
			run(t, cfg, func(t *testing.T, r *rig) {
				r.set(slow(5*time.Second, failing(errDown)))
				r.Notify(transport.Status{State: transport.Down, Err: errDown})
				err := takes(t, 5*time.Second, func() error { return r.publish("a1", "a2") })
				for _, err := range transport.Outcomes(err, 2) {
					check.Is(t, err, errDown)
				}
				check.Equal(t, "stats", r.Stats(), buffer.Stats{})
				r.set(working)
				r.accept("a3")
				r.wantStored("a3")
			})
		})
	}
}

func TestFromStartHoldsBeforeTheFirstConnection(t *testing.T) {
	run(t, buffer.Config{FromStart: true}, func(_ *testing.T, r *rig) {
		r.set(failing(errDown))
		r.accept("a1")
		r.comeBack()
		r.wantStored("a1")
	})
}

func TestConnectedPublishWaitsForTheBrokersAnswer(t *testing.T) {
	for _, answer := range []error{nil, transport.ErrQuota, transport.ErrPermanent, transport.ErrUnsupported, transport.ErrClosed} {
		t.Run(fmt.Sprint(answer), func(t *testing.T) {
			run(t, buffer.Config{}, func(t *testing.T, r *rig) {
				r.connect()
				r.set(slow(999*time.Millisecond, failing(answer)))
				check.Is(t, takes(t, 999*time.Millisecond, func() error { return r.publish("a1") }), answer)
				pass(time.Minute)
				check.List(t, "batches", r.batches.All(), 1)
				r.wantDrops()
				r.set(working)
				check.OK(t, r.publish("a2"))
			})
		})
	}
}

func TestPublishReturnsHeldOnceTheOldestEventIsOverdue(t *testing.T) {
	for set, wait := range map[time.Duration]time.Duration{0: time.Second, 5 * time.Second: 5 * time.Second} {
		run(t, buffer.Config{Wait: set}, func(t *testing.T, r *rig) {
			r.connect()
			r.set(slow(10*time.Second, working))
			first := r.start(t.Context(), "a1")
			pass(wait / 4)
			check.OK(t, takes(t, wait*3/4, func() error { return r.publish("a2") }))
			check.OK(t, first())
			r.accept("a3")
			check.Equal(t, "held", r.Stats().Held, 3)
			r.comeBack()
			r.wantStored("a1", "a2", "a3")
		})
	}
}

func TestAnOutageReleasesCallersAndHoldsNewEventsAtOnce(t *testing.T) {
	for _, state := range []transport.State{transport.Down, transport.Blocked} {
		run(t, buffer.Config{}, func(t *testing.T, r *rig) {
			r.connect()
			r.set(silent)
			waiting := r.start(t.Context(), "a1")
			check.Is(t, waiting(), errWaiting)
			check.Equal(t, "stats", r.Stats(), buffer.Stats{Waiting: 1, Bytes: 4})
			r.Notify(transport.Status{State: state})
			check.OK(t, waiting())
			r.accept("a2")
			check.Equal(t, "stats", r.Stats(), buffer.Stats{Accepted: 2, Held: 2, Bytes: 8})
		})
	}
}

func TestAsyncReturnsOnceQueuedAndTheBrokerHasBeenReached(t *testing.T) {
	run(t, buffer.Config{Async: true}, func(t *testing.T, r *rig) {
		r.set(slow(500*time.Millisecond, working))
		first := r.start(t.Context(), "a1")
		check.Is(t, first(), errWaiting)
		r.connect()
		check.OK(t, first())
		r.accept("a2")
		r.wantStored()
		r.comeBack()
		r.wantStored("a1", "a2")
	})
}

func TestSizeZeroReturnsTheBrokersAnswerAndHoldsNothing(t *testing.T) {
	run(t, buffer.Config{Size: new(0)}, func(t *testing.T, r *rig) {
		r.accept("a1")
		r.goDown()
		check.Is(t, r.publish("a2"), errDown)
		r.comeBack()
		check.OK(t, r.Close(t.Context()))
		check.Is(t, r.publish("a3"), transport.ErrClosed)
		r.wantStored("a1")
		check.Equal(t, "stats", r.Stats(), buffer.Stats{Accepted: 1, Confirmed: 1})
	})
}

func TestConfirmedOnlyWaitsThroughAnOutageInItsPlace(t *testing.T) {
	run(t, buffer.Config{Async: true}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1")
		confirmed := r.start(buffer.Confirmed(t.Context()), "a2")
		r.accept("a3")
		pass(4 * time.Minute)
		check.Is(t, confirmed(), errWaiting)
		r.comeBack()
		check.OK(t, confirmed())
		r.wantStored("a1", "a2", "a3")
	})
}

func TestAnEndedContextSaysWhetherTheEventMayArrive(t *testing.T) {
	for name, c := range map[string]struct {
		broker  behaviour
		timeout time.Duration
		may     bool
	}{
		"ended already":   {working, 0, false},
		"broker down":     {failing(errDown), time.Second, false},
		"in flight":       {silent, time.Second, true},
		"unknown outcome": {failing(errUnknown), time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, buffer.Config{}, func(t *testing.T, r *rig) {
				r.connect()
				r.set(c.broker)
				err := takes(t, c.timeout, func() error { return r.Publish(buffer.Confirmed(r.within(c.timeout)), events("a1")...) })
				check.Is(t, err, context.DeadlineExceeded, transport.ErrUnavailable)
				check.Equal(t, "may have arrived", transport.MayHaveArrived(err), c.may)
				r.set(working)
				pass(time.Minute)
				r.wantStored()
				r.wantDrops()
			})
		})
	}
}

func TestALastErrorDoesNotHideAnEarlierUnknownOutcome(t *testing.T) {
	for _, class := range []error{transport.ErrPermanent, transport.ErrQuota, transport.ErrClosed} {
		run(t, buffer.Config{}, func(t *testing.T, r *rig) {
			r.connect()
			r.set(failing(errUnknown))
			result := r.start(buffer.Confirmed(t.Context()), "a1")
			r.set(failing(&net.OpError{Op: "write", Err: errors.Join(class, transport.ErrNotSent)}))
			pass(longestPause)
			check.Is(t, result(), class)
			check.Equal(t, "may have arrived", transport.MayHaveArrived(result()), true)
			check.Equal(t, "is ErrNotSent", errors.Is(result(), transport.ErrNotSent), false)
			_, wrapped := errors.AsType[*net.OpError](result())
			check.Equal(t, "wraps the client's error", wrapped, true)
		})
	}
}

func TestTheCallerKeepsItsMessageAndMayReuseIt(t *testing.T) {
	run(t, buffer.Config{}, func(t *testing.T, r *rig) {
		r.goDown()
		m := &transport.Message{Topic: "t", Body: []byte("old"), Headers: map[string]string{"h": "old"}}
		check.OK(t, r.Publish(t.Context(), m))
		check.Equal(t, "caller's message is unstamped", m.ID == "" && m.Time.IsZero(), true)
		copy(m.Body, "new")
		m.Topic, m.Headers["h"] = "new", "new"
		r.comeBack()
		got := r.stored.All()[0]
		check.List(t, "stored", []string{got.Topic, string(got.Body), got.Headers["h"]}, "t", "old", "old")
		check.Equal(t, "stamped, with no lifetime", got.ID != "" && !got.Time.IsZero() && got.ExpiresAt.IsZero(), true)
	})
}

func TestAnInvalidEventFailsAloneEvenInAnOutage(t *testing.T) {
	run(t, buffer.Config{MaxBytes: 100}, func(t *testing.T, r *rig) {
		r.goDown()
		errs := transport.Outcomes(r.Publish(t.Context(), sized("a1", 10), nil, &transport.Message{}, sized("a2", 101), sized("a3", 10)), 5)
		for i, want := range []error{nil, transport.ErrPermanent, transport.ErrPermanent, transport.ErrPermanent, nil} {
			check.Is(t, errs[i], want)
		}
		check.Names(t, errs[3], "101 bytes", "MaxBytes is 100")
		r.comeBack()
		r.wantStored("a1", "a3")
	})
}
