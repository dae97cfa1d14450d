package buffer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestByDefaultAThousandEventsAreHeldAndTheOldestGoes(t *testing.T) {
	run(t, buffer.Config{}, func(_ *testing.T, r *rig) {
		r.goDown()
		ids := series("a", 1002)
		r.accept(ids...)
		r.comeBack()
		r.wantDrops("a0 overflow", "a1 overflow")
		r.wantStored(ids[2:]...)
	})
}

func TestByDefault64MiBAreHeld(t *testing.T) {
	run(t, buffer.Config{}, func(t *testing.T, r *rig) {
		r.goDown()
		check.OK(t, r.Publish(t.Context(), sized("a1", 10), sized("a2", 64<<20-10)))
		r.wantDrops()
		r.accept("a3")
		r.wantDrops("a1 overflow")
	})
}

func TestRejectFailsTheNewEventsOnly(t *testing.T) {
	run(t, buffer.Config{MaxBytes: 100, WhenFull: buffer.Reject}, func(t *testing.T, r *rig) {
		r.goDown()
		errs := transport.Outcomes(r.Publish(t.Context(), sized("a1", 60), sized("a2", 60), sized("a3", 10)), 3)
		check.OK(t, errs[0])
		for _, err := range errs[1:] { // a3 fits, but would overtake a2
			check.Is(t, err, buffer.ErrFull, transport.ErrUnavailable, transport.ErrNotSent)
			check.Names(t, err, "connection refused")
		}
		r.comeBack()
		r.wantStored("a1")
		r.wantDrops()
	})
}

func TestBlockWaitsForRoomInOrderOrUntilTheDeadline(t *testing.T) {
	run(t, buffer.Config{Size: new(1), WhenFull: buffer.Block}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1")
		timeOut := func() {
			err := takes(t, time.Minute, func() error { return r.Publish(r.within(time.Minute), events("x")...) })
			check.Is(t, err, context.DeadlineExceeded, transport.ErrNotSent)
		}
		timeOut()
		second, third := r.start(t.Context(), "a2", "a3"), r.start(t.Context(), "a4")
		timeOut()
		check.Is(t, second(), errWaiting)
		r.comeBack()
		check.OK(t, errors.Join(second(), third()))
		r.wantStored("a1", "a2", "a3", "a4")
		r.wantDrops()
	})
}

func TestWhileConnectedAFullBufferWaitsUnderEveryPolicy(t *testing.T) {
	for _, policy := range []buffer.Overflow{buffer.DropOldest, buffer.Reject, buffer.Block} {
		run(t, buffer.Config{Size: new(2), WhenFull: policy}, func(t *testing.T, r *rig) {
			r.connect()
			r.set(slow(5*time.Second, working))
			ids := series("a", 7)
			check.OK(t, r.publish(ids...))
			r.comeBack()
			r.wantStored(ids...)
			r.wantDrops()
		})
	}
}

func TestACallerWaitingForRoomFollowsThePolicyOnceTheBrokerGoes(t *testing.T) {
	run(t, buffer.Config{Size: new(1), Async: true}, func(t *testing.T, r *rig) {
		r.connect()
		r.set(silent)
		r.accept("a1")
		waiting := r.start(t.Context(), "a2")
		check.Is(t, waiting(), errWaiting)
		r.goDown()
		check.OK(t, waiting())
		r.wantDrops("a1 overflow maybe")
	})
}

func TestConfirmedOnlyIsNeverEvictedAndEvictsNothing(t *testing.T) {
	run(t, buffer.Config{Size: new(2)}, func(t *testing.T, r *rig) {
		r.goDown()
		confirmed := r.start(buffer.Confirmed(t.Context()), "a1")
		r.accept("a2", "a3")
		check.Is(t, r.start(buffer.Confirmed(t.Context()), "a4")(), buffer.ErrFull)
		r.comeBack()
		check.OK(t, confirmed())
		r.wantStored("a1", "a3")
		r.wantDrops("a2 overflow")
	})
}

func TestNothingIsDroppedForAnEventThatStillWouldNotFit(t *testing.T) {
	run(t, buffer.Config{MaxBytes: 100}, func(t *testing.T, r *rig) {
		r.goDown()
		start(func() error { return r.Publish(buffer.Confirmed(t.Context()), sized("a1", 60)) })
		r.accept("a2")
		check.Is(t, r.Publish(t.Context(), sized("a3", 60)), buffer.ErrFull)
		r.wantDrops()
	})
}
