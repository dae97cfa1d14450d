package buffer_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestErrorsAloneRevealAnOutageAndItsEnd(t *testing.T) {
	for name, failure := range map[string]error{"unavailable": errDown, "unknown outcome": errUnknown, "no class": io.EOF} {
		t.Run(name, func(t *testing.T) {
			run(t, buffer.Config{MaxAge: buffer.Forever}, func(t *testing.T, r *rig) {
				r.accept("a1")
				r.set(failing(failure))
				r.accept("a2")
				r.accept("b1")
				pass(time.Hour)
				if n := len(r.batches.All()); n < 1400 || n > 2500 {
					t.Errorf("%d attempts in an hour; want one about every 2 s", n)
				}
				r.set(working)
				r.accept("a3") // the broker is back, but the buffer does not know yet
				pass(longestPause)
				r.wantStored("a1", "a2", "b1", "a3")
				r.set(failing(transport.ErrQuota))
				check.Is(t, r.publish("a4"), transport.ErrQuota)
			})
		})
	}
}

func TestNotifyWakesTheSenderAtOnce(t *testing.T) {
	run(t, buffer.Config{}, func(_ *testing.T, r *rig) {
		r.goDown()
		r.accept("a1")
		pass(time.Minute)
		r.set(working)
		r.connect()
		r.wantStored("a1")
	})
}

func TestABatchIsSentAgainAfterSendTimeout(t *testing.T) {
	run(t, buffer.Config{Async: true}, func(_ *testing.T, r *rig) {
		r.connect()
		r.set(silent)
		r.accept("a1")
		r.set(working)
		pass(30*time.Second - 1)
		r.wantStored()
		pass(time.Second)
		r.wantStored("a1")
	})
}

func TestWhateverIsWaitingGoesAsOneBoundedBatch(t *testing.T) {
	run(t, buffer.Config{Size: new(2000), Async: true}, func(t *testing.T, r *rig) {
		r.connect()
		r.set(slow(time.Millisecond, working))
		for _, id := range series("a", 1030) {
			r.accept(id)
		}
		r.comeBack()
		check.OK(t, r.Publish(t.Context(), sized("b1", 2<<20), sized("b2", 2<<20), sized("b3", 10)))
		r.comeBack()
		check.List(t, "batches", r.batches.All(), 1, 1024, 5, 2, 1)
	})
}

func TestALinkThatKeepsBreakingInMidBatchKeepsTheWholeOrder(t *testing.T) {
	run(t, buffer.Config{Async: true}, func(t *testing.T, r *rig) {
		r.connect()
		r.set(slow(time.Millisecond, func(_ context.Context, msgs ...*transport.Message) error {
			errs := slices.Repeat([]error{errUnknown}, len(msgs))
			errs[0] = nil
			return transport.JoinOutcomes(errs)
		}))
		r.accept("a1", "b1", "c1", "a2", "b2")
		check.OK(t, r.Flush(t.Context()))
		r.wantStored("a1", "b1", "c1", "a2", "b2")
	})
}

func TestAFailingEventHoldsBackOnlyItsKey(t *testing.T) {
	run(t, buffer.Config{Size: new(4)}, func(t *testing.T, r *rig) {
		r.connect()
		r.set(failingOnly("a", errDown))
		check.OK(t, r.publish("a1", "b", "a2"))
		pass(time.Minute) // with nothing else to send, a1's failures must not pass for an outage
		if n := len(r.batches.All()); n > 50 {
			t.Errorf("%d attempts in a minute; want a back-off", n)
		}
		others := series("b", 10)
		r.accept(others...)
		r.wantStored(append([]string{"b"}, others...)...)
		r.comeBack()
		r.wantStored(slices.Concat([]string{"b"}, others, []string{"a1", "a2"})...)
		r.wantDrops()
	})
}

func TestAFailingKeyThatFillsABatchDoesNotStarveOthers(t *testing.T) {
	run(t, buffer.Config{Size: new(2000), Async: true}, func(_ *testing.T, r *rig) {
		r.connect()
		r.set(failingOnly("a", errDown))
		r.accept(append(series("a", 1500), "b1")...)
		pass(longestPause)
		r.wantStored("b1")
	})
}

func TestAFinalErrorFailsOnlyTheEventThatItHit(t *testing.T) {
	whole := func(err error) behaviour {
		return func(ctx context.Context, msgs ...*transport.Message) error {
			if failingOnly("a2", err)(ctx, msgs...) != nil {
				return err
			}
			return nil
		}
	}
	for name, c := range map[string]struct {
		broker behaviour
		drop   string
	}{
		"quota":                     {failingOnly("a2", transport.ErrQuota), "a2 quota maybe"},
		"refusal":                   {failingOnly("a2", transport.ErrPermanent), "a2 refused"},
		"refusal of the batch":      {whole(transport.ErrPermanent), "a2 refused"},
		"unsupported for the batch": {whole(transport.ErrUnsupported), "a2 refused"},
		"miscounted outcomes":       {whole(&transport.BatchError{Errs: []error{transport.ErrPermanent}}), "a2 refused"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, buffer.Config{Async: true}, func(_ *testing.T, r *rig) {
				r.connect()
				r.set(c.broker)
				r.accept("a1", "a2", "a3")
				r.accept("a4")
				r.wantStored("a1", "a3", "a4")
				r.wantDrops(c.drop)
			})
		})
	}
}

func TestARefusedLoginDuringAnOutageIsNoEventsFault(t *testing.T) {
	run(t, buffer.Config{}, func(t *testing.T, r *rig) {
		r.goDown()
		r.set(failing(errors.Join(errDown, transport.ErrPermanent)))
		r.accept("a1", "a2")
		pass(5 * time.Minute)
		r.wantDrops("a1 expired", "a2 expired")
		check.Equal(t, "smallest batch", slices.Min(r.batches.All()), 2)
	})
}

func TestAPanickingPublisherHoldsBackOnlyTheKeyThatItPanicsOn(t *testing.T) {
	run(t, buffer.Config{Async: true}, func(t *testing.T, r *rig) {
		r.connect()
		r.set(func(ctx context.Context, msgs ...*transport.Message) error {
			if failingOnly("a1", errDown)(ctx, msgs...) != nil {
				panic("poison")
			}
			return nil
		})
		r.accept("a1", "b1", "a2", "b2")
		pass(time.Minute)
		r.wantStored("b1", "b2")
		check.Contains(t, r.log.String(), "publisher panicked", "poison", "sender_test.go")
		r.comeBack()
		r.wantStored("b1", "b2", "a1", "a2")
	})
}
