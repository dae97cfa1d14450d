package amqp_test

import (
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/internal/testkit/windowtest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestWindow(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{Config: "max_message_size = 2048\n"})
	windowtest.Run(t, func(t *testing.T) windowtest.Broker {
		t.Parallel()
		r := newRig(t, node)
		direct := *r
		direct.cfg.URLs = []string{node.URL()}
		return windowtest.Broker{
			Open: func() transport.Transport { return r.open() }, OpenDirect: func() transport.Transport { return direct.open() },
			Links: []*faultnet.Proxy{r.proxy}, Refuse: func(m *transport.Message) { m.Body = make([]byte, 4096) },
		}
	})
}

func TestAFullQueueRefusesEachOfManyCallersInFewRoundTrips(t *testing.T) {
	r := shared(t).under(field.Far)
	r.cfg.Queues = map[string]amqp.Queue{"g": {Type: amqp.Classic, MaxLength: 1}}
	r.must(r.join(r.open()).Close(r.ctx()))
	bus := r.bus(eventbus.Config{})
	r.send(bus, "fills it")
	before, errs := r.wire.RoundTrips(), make([]error, 200)
	var callers sync.WaitGroup
	for i := range errs {
		callers.Go(func() { errs[i] = bus.Publish(eventbus.Confirmed(r.ctx()), &transport.Message{Topic: "n"}) })
		<-time.After(100 * time.Microsecond) // so that each has a call of its own
	}
	callers.Wait()
	for _, err := range errs {
		check.Is(t, err, transport.ErrQuota)
	}
	if trips := r.wire.RoundTrips() - before; trips > len(errs)/2 {
		t.Errorf("%d refusals took %d round trips", len(errs), trips)
	}
}
