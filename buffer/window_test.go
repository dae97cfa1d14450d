package buffer_test

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/windowtest"
	"github.com/holdfast/holdfast/transport"
)

const trip = 10 * time.Millisecond

// overWindow calls test in a bubble, with a buffer whose broker answers in a round trip, or an hour for key "s".
func overWindow(t *testing.T, promise window.Order, cfg buffer.Config, test func(*testing.T, *buffer.Buffer, *windowtest.Model)) {
	synctest.Test(t, func(t *testing.T) {
		broker := &windowtest.Model{Promise: promise, Stored: func(*transport.Message) {}, Decide: func(m *transport.Message) windowtest.Fate {
			if m.Key == "s" {
				return windowtest.Fate{Delay: time.Hour}
			}
			return windowtest.Fate{Delay: trip}
		}}
		cfg.FromStart, cfg.Logger = true, slog.New(slog.DiscardHandler)
		b, err := buffer.New(broker, cfg)
		check.OK(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer b.Close(ctx)
		defer cancel()
		check.OK(t, b.Publish(buffer.Confirmed(ctx), events("warm")...))
		test(t, b, broker)
	})
}

func TestACallerWaitsOneRoundTripWhateverIsInFlight(t *testing.T) {
	for _, promise := range []window.Order{window.Kept, window.Dependent} {
		overWindow(t, promise, buffer.Config{}, func(t *testing.T, b *buffer.Buffer, _ *windowtest.Model) {
			var callers sync.WaitGroup
			for _, id := range series("a", 30) {
				callers.Go(func() { check.OK(t, takes(t, trip, func() error { return b.Publish(t.Context(), events(id)...) })) })
				pass(time.Millisecond)
			}
			callers.Wait()
		})
	}
}

func TestASlowKeyDelaysNoOtherInTheWindow(t *testing.T) {
	for _, promise := range []window.Order{window.Unkept, window.Kept, window.Dependent} {
		overWindow(t, promise, buffer.Config{Size: new(10_000), Async: true}, func(t *testing.T, b *buffer.Buffer, _ *windowtest.Model) {
			check.OK(t, b.Publish(t.Context(), events(append([]string{"a0"}, series("s", 5000)...)...)...))
			check.OK(t, takes(t, trip, func() error { return b.Publish(buffer.Confirmed(t.Context()), events("b")...) }))
			pass(0)
			check.Equal(t, "held", b.Stats().Held, 5000)
		})
	}
}

func TestTheWindowIsBoundedInEventsAndBytes(t *testing.T) {
	for size, most := range map[int]int{0: 4096, 1 << 20: 16} {
		overWindow(t, window.Kept, buffer.Config{Size: new(10_000), Async: true}, func(t *testing.T, b *buffer.Buffer, broker *windowtest.Model) {
			for i := range 2 * most {
				check.OK(t, b.Publish(t.Context(), &transport.Message{Topic: "t", Key: strconv.Itoa(i), Body: make([]byte, size)}))
			}
			check.OK(t, takes(t, 2*trip, func() error { return b.Flush(t.Context()) }))
			check.Equal(t, "the most in flight", broker.MostInFlight(), most)
		})
	}
}
