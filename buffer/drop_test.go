package buffer_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestADropReachesTheCallbackAndTheLog(t *testing.T) {
	run(t, buffer.Config{Size: new(1)}, func(t *testing.T, r *rig) {
		r.goDown()
		check.OK(t, r.Publish(t.Context(), &transport.Message{ID: "a1", Topic: "user.created", Body: []byte("private")}, sized("a2", 10)))
		r.wantDrops("a1 overflow")
		d := r.drops.All()[0]
		check.Is(t, d.Err, buffer.ErrFull)
		check.Equal(t, "body", string(d.Message.Body), "private")
		check.Contains(t, r.log.String(), "level=WARN", "reason=overflow", "topic=user.created", "id=a1", "may_have_arrived=false", "connection refused")
		check.Equal(t, "bodies logged", r.log.Count("private"), 0)
	})
}

func TestWithNoLoggerDropsGoToTheDefaultOne(t *testing.T) {
	var log check.Log
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(log.Logger())
	b, err := buffer.New(failing(transport.ErrQuota), buffer.Config{Async: true, FromStart: true})
	check.OK(t, err)
	check.OK(t, b.Publish(t.Context(), events("a1")...))
	_ = b.Close(t.Context()) // whether it waited for the event is a race
	check.Contains(t, log.String(), "event dropped", "reason=quota")
}

func TestASlowOnDropHoldsUpNeitherCallersNorTheSender(t *testing.T) {
	run(t, buffer.Config{Size: new(1), OnDrop: func(buffer.Drop) { time.Sleep(time.Hour) }}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1", "a2", "a3")
		r.set(working)
		r.connect()
		r.wantStored("a3")
		check.OK(t, takes(t, 2*time.Hour, func() error { return r.Flush(t.Context()) }))
		r.wantDrops("a1 overflow", "a2 overflow")
	})
}

func TestAStuckOnDropBoundsItsBacklogByRefusingEvents(t *testing.T) {
	var stuck chan struct{}
	run(t, buffer.Config{MaxBytes: 100, OnDrop: func(buffer.Drop) { <-stuck }}, func(t *testing.T, r *rig) {
		stuck = make(chan struct{})
		r.goDown()
		check.OK(t, r.Publish(t.Context(), sized("a1", 100), sized("a2", 100), sized("a3", 100)))
		err := takes(t, time.Second, func() error { return r.publish("a4") })
		check.Is(t, err, buffer.ErrFull, transport.ErrNotSent)
		check.Names(t, err, "OnDrop")
		close(stuck)
		r.accept("a5")
		r.wantDrops("a1 overflow", "a2 overflow", "a3 overflow")
	})
}

func TestOnDropMayPublish(t *testing.T) {
	var onDrop func(buffer.Drop)
	run(t, buffer.Config{Async: true, OnDrop: func(d buffer.Drop) { onDrop(d) }}, func(t *testing.T, r *rig) {
		onDrop = func(d buffer.Drop) {
			check.Is(t, r.Publish(buffer.Confirmed(t.Context()), events("lost-"+d.Message.ID)...), nil)
		}
		r.connect()
		r.set(failingOnly("a", transport.ErrPermanent))
		r.accept("a1", "a2")
		r.wantStored("lost-a1", "lost-a2")
	})
}

func TestAPanickingOnDropIsLoggedAndCalledAgain(t *testing.T) {
	run(t, buffer.Config{Size: new(1), OnDrop: func(buffer.Drop) { panic("boom") }}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1", "a2", "a3")
		r.comeBack()
		r.wantDrops("a1 overflow", "a2 overflow")
		r.wantStored("a3")
		check.Equal(t, "panics logged", r.log.Count("panic=boom"), 2)
	})
}
