package amqp

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestAGroupThatIsSlowToComeBackDelaysABatchOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gs gates
		g, began := gs.add(func(topic string) bool { return topic == "wanted" }), time.Now()
		for range 3 {
			check.Is(t, gs.pass(t.Context(), "wanted"), transport.ErrUnavailable)
			check.OK(t, gs.pass(t.Context(), "other"))
		}
		check.Equal(t, "the wait", time.Since(began), gatePatience)
		g.settle(nil)
		check.OK(t, gs.pass(t.Context(), "wanted"))
	})
}

func TestANackedEventThatWasOvertakenIsNotSentAgain(t *testing.T) {
	msgs := []*transport.Message{{Key: "a"}, {Key: "b"}, {Key: "a"}, {Key: "a"}}
	check.List(t, "indexes", resendable(msgs, []error{errNacked, errNacked, nil, errNacked}), 3, 1)
}
