package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestCloseStopsIntakeLetsHandlersPublishFlushesAndDisconnects(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		peer := open(t, r.broker.peer(), eventbus.Config{})
		out := peer.subscribe(eventbus.Subscription{Group: "out", Topics: []string{"out", "held"}}, succeed)
		in := eventbus.Subscription{Topics: []string{"in.*"}}
		m := r.subscribe(in, func(ctx context.Context, m *eventbus.Message) error {
			err := errors.Join(work(5*time.Second)(ctx, m), r.relay(ctx, m))
			r.broker.blocked.Store(true)
			return errors.Join(err, r.Publish(t.Context(), &eventbus.Message{Topic: "held"}))
		})
		r.publish("in.1", "in.2")
		closed := start(func() error { return r.Close(t.Context()) })
		pass(10 * time.Second)
		check.Is(t, closed(), errWaiting)
		r.broker.blocked.Store(false)
		pass(3 * time.Second)

		check.OK(t, closed())
		check.List(t, "handled", m.topics(), "in.1")
		check.List(t, "published", out.topics(), "out", "held")
		check.List(t, "left for the group", peer.subscribe(in, succeed).topics(), "in.2")
		check.Equal(t, "state", r.Stats().Status.State, transport.Closed)
		check.Is(t, r.relay(t.Context(), nil), eventbus.ErrClosed)
		_, err := r.Subscribe(t.Context(), eventbus.Subscription{Group: "g", Topics: in.Topics}, succeed)
		check.Is(t, err, eventbus.ErrClosed)
	})
}

func TestCloseCancelsHandlersOnlyAtItsDeadlineAndAtNoCost(t *testing.T) {
	for name, c := range map[string]struct{ setting, deadline, want time.Duration }{
		"default":      {want: 30 * time.Second},
		"CloseTimeout": {setting: time.Second, want: time.Second},
		"deadline":     {setting: time.Second, deadline: time.Minute, want: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, eventbus.Config{CloseTimeout: c.setting}, func(t *testing.T, r *rig) {
				var cancelled check.Record[time.Duration]
				ctx, began := t.Context(), time.Now()
				r.subscribe(eventbus.Subscription{}, func(ctx context.Context, _ *eventbus.Message) error {
					<-ctx.Done()
					cancelled.Add(time.Since(began))
					time.Sleep(time.Hour) // Close must not wait for this
					return errBoom
				})
				r.publish("t")
				if c.deadline > 0 {
					ctx = within(t, c.deadline)
				}
				check.Is(t, r.Close(ctx), context.DeadlineExceeded)
				check.Equal(t, "time taken", time.Since(began), c.want)
				next := open(t, r.broker.peer(), eventbus.Config{}).subscribe(eventbus.Subscription{}, succeed)
				pass(2 * time.Hour)
				check.List(t, "cancelled", cancelled.All(), c.want)
				check.List(t, "the next member", next.attempts(), attempt{"t", 1, 0})
				r.wantSettled(settled{released: 1})
			})
		})
	}
}

func TestCloseKeepsItsDeadlineWhileAMorePatientStopIsRunning(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m := r.subscribe(eventbus.Subscription{}, work(time.Hour))
		r.publish("t")
		stopped, began := start(func() error { return m.Stop(within(t, time.Hour)) }), time.Now()
		check.Is(t, r.Close(within(t, time.Second)), context.DeadlineExceeded)
		check.Equal(t, "time taken", time.Since(began), time.Second)
		check.OK(t, stopped())
		r.wantSettled(settled{released: 1})
	})
}

func TestASubscribeThatCloseOvertakesStartsNoHandler(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.broker.joining = func() { check.OK(t, r.Close(t.Context())) }
		_, err := r.Subscribe(t.Context(), eventbus.Subscription{Group: "g", Topics: []string{"t"}}, succeed)
		check.Is(t, err, eventbus.ErrClosed)
	})
}

func TestPublishSubscribeStopAndCloseMayRace(t *testing.T) {
	for range 50 {
		run(t, eventbus.Config{Service: "s"}, func(t *testing.T, r *rig) {
			witness := open(t, r.broker.peer(), eventbus.Config{}).subscribe(eventbus.Subscription{}, succeed)
			var accepted atomic.Int64
			var racers sync.WaitGroup
			for i := range 8 {
				topic := fmt.Sprint("t", i)
				racers.Go(func() {
					c, err := r.Subscribe(t.Context(), eventbus.Subscription{Topics: []string{topic}, Concurrency: 2}, succeed)
					for n := 0; err == nil; n++ {
						if err = r.Publish(t.Context(), &eventbus.Message{Topic: topic}); err == nil {
							accepted.Add(1)
						}
						if n == i {
							check.Is(t, c.Stop(t.Context()), nil)
						}
						if n == 5 {
							check.Is(t, r.Close(t.Context()), nil)
						}
					}
					check.Is(t, err, eventbus.ErrClosed)
				})
			}
			racers.Wait()
			check.Equal(t, "delivered", int64(len(witness.attempts())), accepted.Load())
			check.Equal(t, "counts", r.Stats().Stats, buffer.Stats{Accepted: accepted.Load(), Confirmed: accepted.Load()})
		})
	}
}

func TestAStuckLogStopsNeitherTheTransportNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, stuck := io.Pipe()
		defer func() { check.OK(t, unread.Close()) }()
		b := newBroker(t, memory.Config{})
		bus, err := eventbus.New(b, eventbus.Config{Logger: slog.New(slog.NewTextHandler(stuck, nil))})
		check.OK(t, err)
		check.OK(t, bus.Connect(t.Context()))
		b.restart()
		check.Equal(t, "state", bus.Stats().Status.State, transport.Connected)
		check.OK(t, bus.Close(t.Context()))
	})
}
