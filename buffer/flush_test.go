package buffer_test

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestFlushWaitsForEarlierEventsOnly(t *testing.T) {
	run(t, buffer.Config{Async: true}, func(t *testing.T, r *rig) {
		r.connect()
		r.set(slow(time.Second, working))
		r.accept("a1")
		flushed := start(func() error { return r.Flush(t.Context()) })
		r.accept("a2")
		expiring := events("b1")[0]
		expiring.ExpiresAt = time.Now().Add(time.Millisecond)
		check.OK(t, r.Publish(t.Context(), expiring))
		pass(time.Second - 1)
		check.Is(t, flushed(), errWaiting)
		pass(1)
		check.OK(t, flushed())
		r.wantStored("a1")
		r.wantDrops("b1 expired")
	})
}

func TestFlushAndCloseFailIfAnEventThatTheyWaitedForIsDropped(t *testing.T) {
	for name, wait := range map[string]func(*buffer.Buffer, context.Context) error{"Flush": (*buffer.Buffer).Flush, "Close": (*buffer.Buffer).Close} {
		t.Run(name, func(t *testing.T) {
			run(t, buffer.Config{}, func(t *testing.T, r *rig) {
				r.goDown()
				r.accept("a1", "b1")
				r.set(failingOnly("a", transport.ErrQuota))
				check.Is(t, wait(r.Buffer, t.Context()), buffer.ErrDropped, transport.ErrQuota)
				check.Equal(t, "drops reported by then", len(r.drops.All()), 1)
				r.wantStored("b1")
				check.OK(t, r.Flush(t.Context()))
			})
		})
	}
}

func TestFlushLeavesEventsHeldAtItsDeadline(t *testing.T) {
	run(t, buffer.Config{}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1")
		err := takes(t, time.Minute, func() error { return r.Flush(r.within(time.Minute)) })
		check.Is(t, err, context.DeadlineExceeded)
		check.Names(t, err, "1 events still buffered", "connection refused")
		r.comeBack()
		r.wantStored("a1")
	})
}

func TestCloseRefusesNewEventsAndSendsHeldOnes(t *testing.T) {
	run(t, buffer.Config{Size: new(1), WhenFull: buffer.Block}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1")
		blocked := r.start(t.Context(), "a2")
		closed := start(func() error { return r.Close(t.Context()) })
		check.Is(t, blocked(), transport.ErrClosed, transport.ErrNotSent)
		check.Is(t, r.publish("a3"), transport.ErrClosed, transport.ErrNotSent)
		check.Is(t, r.Close(r.within(time.Minute)), context.DeadlineExceeded)
		check.Is(t, closed(), errWaiting)
		r.comeBack()
		check.OK(t, closed())
		r.wantStored("a1")
	})
}

func TestCloseDropsWhatIsLeftAtItsDeadlineWhateverThePublisherDoes(t *testing.T) {
	run(t, buffer.Config{Async: true}, func(t *testing.T, r *rig) {
		stuck := make(chan struct{})
		defer close(stuck)
		r.connect()
		r.set(func(context.Context, ...*transport.Message) error { <-stuck; return nil })
		r.accept("a1")
		r.accept("a2")
		confirmed := r.start(buffer.Confirmed(t.Context()), "a3")
		err := takes(t, time.Minute, func() error { return r.Close(r.within(time.Minute)) })
		check.Equal(t, "drops reported by then", len(r.drops.All()), 2)
		check.Is(t, err, buffer.ErrDropped, context.DeadlineExceeded)
		check.Is(t, confirmed(), transport.ErrClosed, transport.ErrNotSent)
		check.Is(t, r.Close(t.Context()), err)
		r.wantDrops("a1 closed maybe", "a2 closed")
	})
}

func TestCloseGivesASlowOnDropAQuarterOfASecond(t *testing.T) {
	run(t, buffer.Config{OnDrop: func(buffer.Drop) { time.Sleep(time.Hour) }}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1")
		check.Is(t, takes(t, 1250*time.Millisecond, func() error { return r.Close(r.within(time.Second)) }), buffer.ErrDropped)
		pass(time.Hour)
	})
}
