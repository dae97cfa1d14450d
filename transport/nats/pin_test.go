package nats

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestAPartitionIsNotYieldedBackWhileAnOlderEventMayBeRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder, other := newMembers("A", "", 1), newMembers("B", "", 1)
		meet := func() {
			for from, to := range map[*members]*members{holder: other, other: holder} {
				to.hear(present + from.self)
				to.hear(pinned + from.listPins())
				to.deal()
			}
		}
		pass := func(oldest bool) (moved bool) {
			holder.yield(0, []string{other.self}, oldest)
			meet()
			check.Equal(t, "they agree", holder.owns(0), !other.owns(0))
			if moved = other.owns(0); moved {
				holder, other = other, holder
			}
			return moved
		}
		if meet(); other.owns(0) {
			holder, other = other, holder
		}
		check.Equal(t, "it moves from the member that was dealt it", pass(false), true)
		check.Equal(t, "it moves back for a later event", pass(false), false)
		check.Equal(t, "it moves back for the oldest", pass(true), true)
		time.Sleep(pinPatience)
		meet()
		check.Equal(t, "it moves for a later event in the end", pass(false), true)
	})
}
