package amqp_test

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/transporttest"
)

func TestConformance(t *testing.T) {
	for _, queueType := range []amqp.QueueType{amqp.Quorum, amqp.Classic} {
		t.Run(string(queueType), func(t *testing.T) {
			// After the outage tests, a 3.10 node has stalled for seconds under the others, so they get one each.
			battered, calm := rabbittest.Start(t, rabbittest.Options{}), rabbittest.Start(t, rabbittest.Options{})
			transporttest.Run(t, func(t *testing.T) transporttest.Broker {
				node := calm
				if strings.Contains(t.Name(), "RidesOut") || strings.Contains(t.Name(), "Restart") {
					node = battered
				}
				r := newRig(t, node)
				r.cfg.QueueType = queueType
				return r.broker()
			})
		})
	}
}
