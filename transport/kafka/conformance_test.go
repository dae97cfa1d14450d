package kafka_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The subtests that break the link or stop the server always run on kfake: real brokers advertise their
// own addresses, which no proxy can stand in front of.
var needsFaults = []string{"RidesOut", "StaleAck", "LostConnections", "FirstConnectError", "EachGap", "SilentLink", "InterruptedReplay"}

func TestConformance(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, func(t *testing.T) transporttest.Broker {
		c := kafkatest.Start(t, kafkatest.Options{Durable: strings.HasSuffix(t.Name(), "Restart")})
		cfg := kafka.Config{URLs: c.URLs()}
		faulty := false
		for _, name := range needsFaults {
			faulty = faulty || strings.Contains(t.Name(), name)
		}
		if os.Getenv("HOLDFAST_TEST_KAFKA") != "" && !faulty {
			cfg = kafka.Config{URLs: kafkatest.URLs(t), Namespace: kafkatest.Namespace()}
		}
		open := func() *kafka.Transport {
			tr, err := kafka.New(cfg)
			check.OK(t, err)
			return tr
		}
		return transporttest.Broker{
			Open: func() transport.Transport { return open() },
			DeadLetters: func(group string) (dead []transport.Dead) {
				tr := open()
				defer tr.Close(context.Background())
				check.OK(t, tr.Capabilities().Admin.Sweep(t.Context(), transport.Sweep{Group: group, Decide: func(d transport.Dead) (transport.Fate, bool) {
					dead = append(dead, d)
					return transport.Keep, true
				}}))
				return dead
			},
			Cut: c.Cut, Silence: c.Silence, Restart: c.Stop,
		}
	})
}
