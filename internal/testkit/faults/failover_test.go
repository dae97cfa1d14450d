//go:build unix

package faults

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/impatient"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// passiveWays are how a node that is not in service treats a client.
var passiveWays = map[string]func(*faultnet.Proxy){
	"closes at once": (*faultnet.Proxy).Cut,
	"says nothing":   (*faultnet.Proxy).Silence,
}

func TestAClientMovesPastAPassiveNode(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (addr string, url func(addr string) string){
		"RabbitMQ": func(t *testing.T) (string, func(string) string) {
			n := rabbittest.Start(t, rabbittest.Options{})
			return n.Addr(), n.URLVia
		},
		"NATS": func(t *testing.T) (string, func(string) string) {
			return natstest.Start(t).Addr(), func(addr string) string { return "nats://" + addr }
		},
		"Kafka": func(t *testing.T) (string, func(string) string) {
			return kafkatest.Any(t).Addrs()[0], func(addr string) string { return "kafka://" + addr }
		},
	} {
		t.Run(name, func(t *testing.T) {
			active, url := start(t)
			t.Run("refuses", func(t *testing.T) {
				roundTrips(t, url(faultnet.DeadAddr(t)), url(active))(t.Context())
			})
			for way, turnPassive := range passiveWays {
				t.Run(way, func(t *testing.T) {
					first := faultnet.New(t, active)
					turnPassive(first)
					roundTrips(t, url(first.Addr()), url(active))(t.Context())
					if name != "Kafka" && first.Accepted() == 0 { // a Kafka client asks all at once, and the first answer ends it
						t.Error("the first node was never tried")
					}
				})
				t.Run(way+" after serving", func(t *testing.T) {
					first := faultnet.New(t, active)
					roundTrip := roundTrips(t, url(first.Addr()), url(active))
					roundTrip(t.Context())
					turnPassive(first)
					roundTrip(t.Context())
				})
			}
		})
	}
}

// roundTrips subscribes, and returns a function that publishes an event and waits for it. Connect has
// one attempt, so the bus must move on by itself.
func roundTrips(t *testing.T, urls ...string) func(context.Context) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	broker, err := impatient.Transport(urls, kafkatest.Namespace(), 0)
	check.OK(t, err)
	bus, err := eventbus.New(broker, eventbus.Config{Service: "failover", Logger: quiet})
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, bus.Close(context.Background())) })
	check.OK(t, bus.Connect(ctx))

	ping, handled := eventbus.NewTopic[int]("ping"), make(chan int, 100)
	_, err = ping.Subscribe(ctx, bus, func(_ context.Context, n int) error {
		handled <- n
		return nil
	})
	check.OK(t, err)
	sent := 0
	return func(ctx context.Context) {
		t.Helper()
		sent++
		check.OK(t, ping.Publish(ctx, bus, sent))
		for timeout, got := time.After(patience), 0; got != sent; {
			select {
			case got = <-handled:
			case <-timeout:
				t.Fatalf("event %d never arrived: %+v", sent, bus.Stats())
			}
		}
	}
}
