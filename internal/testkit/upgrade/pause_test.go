package upgrade

import (
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
)

func TestTheFirstReleaseStartsOnAPausedGroupAndKnowsNothingOfThePause(t *testing.T) {
	t.Parallel()
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			d := deploy(t, b)
			tr, err := d.config.Broker.Open()
			check.OK(t, err)
			operator, err := eventbus.New(tr, eventbus.Config{})
			check.OK(t, err)
			defer operator.Close(t.Context())

			newer := d.start(current)
			newer.join(unordered)
			check.OK(t, operator.Group(unordered.Name).Pause(t.Context()))
			newer.stop()
			newer = d.start(current)
			newer.join(unordered)
			events := newer.publish(d.round(unordered, "key", acceptAll))
			newer.stop()
			check.Equal(t, "events that the paused member tried", len(d.having(events, by(newer))), 0)

			d.start(released).join(unordered)
			d.awaitAction(replica.Accept, events)
		})
	}
}
