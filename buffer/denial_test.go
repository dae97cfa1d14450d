package buffer_test

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestAHeldEventWaitsForAMissingRightAndACallerIsRefused(t *testing.T) {
	run(t, buffer.Config{MaxAge: buffer.Forever}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1", "a2", "b1")
		r.set(failingOnly("a", event.NotSent(event.ErrDenied)))
		pass(time.Minute)
		r.accept("c1")
		pass(longestPause)
		r.wantStored("b1", "c1")
		r.comeBack()
		r.wantStored("b1", "c1", "a1", "a2")
		r.wantDrops()

		r.set(failing(event.ErrDenied))
		check.Is(t, r.publish("a3"), transport.ErrPermanent)
		check.OK(t, r.Backlog().Outage)
	})
}

func TestADeniedEventIsDroppedRatherThanSentLateOrLeftInTheWay(t *testing.T) {
	denial := event.NotSent(event.ErrDenied)
	for name, broker := range map[string]behaviour{
		"its key went on": failingOnly("a1", denial),
		"it fails its whole batch": func(_ context.Context, msgs ...*transport.Message) error {
			if msgs[0].ID == "a1" {
				return denial
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, buffer.Config{MaxAge: buffer.Forever}, func(_ *testing.T, r *rig) {
				r.goDown()
				r.accept("a1", "a2")
				r.set(broker)
				pass(longestPause)
				r.wantStored("a2")
				r.wantDrops("a1 refused")
			})
		})
	}
}

func TestDeniedEventsAreKeptForAQuarterOfAnHourAndCrowdOutNoOthers(t *testing.T) {
	denying := failingOnly("a", event.NotSent(event.ErrDenied))
	run(t, buffer.Config{MaxAge: buffer.Forever, Async: true}, func(_ *testing.T, r *rig) {
		r.connect()
		r.set(denying)
		r.accept("a1")
		pass(14 * time.Minute)
		r.wantDrops()
		pass(2 * time.Minute)
		r.accept("a2")
		r.wantDrops("a1 refused", "a2 refused")
		pass(time.Hour)
		r.accept("a3")
		r.comeBack()
		r.wantStored("a3")
	})
	run(t, buffer.Config{Size: new(4), Async: true}, func(_ *testing.T, r *rig) {
		r.connect()
		r.set(denying)
		r.accept("a1", "a2", "a3")
		pass(time.Minute)
		r.wantDrops()
		r.accept("b1")
		pass(time.Minute)
		r.wantDrops("a1 refused")
	})
}
