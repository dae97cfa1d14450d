package kafka_test

import (
	"context"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(kafkatest.Around(m)) }

// server returns a subtest's own links, and the way to restart what is behind them.
func server(t *testing.T) (kafkatest.Links, transporttest.Fault) {
	restarts := strings.HasSuffix(t.Name(), "Restart")
	switch {
	case !kafkatest.Wanted():
		fake := kafkatest.StartFake(t, kafkatest.FakeOptions{Durable: restarts})
		return fake.Links, fake.Stop
	case restarts:
		own := kafkatest.Start(t, kafkatest.Options{})
		return own.Links(t), func() func() { return own.Crash(t) }
	}
	return kafkatest.Any(t), nil
}

func TestConformance(t *testing.T) {
	transporttest.Run(t, func(t *testing.T) transporttest.Broker {
		links, restart := server(t)
		field.Chosen(t).Apply(links...)
		cfg := kafka.Config{URLs: links.URLs(), Namespace: kafkatest.Namespace(), Families: []kafka.Family{{Pattern: "deploy.*", Topic: "deploys"}}}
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
			Objects: func() []string { return (&rig{T: t, Links: links, ctx: t.Context(), cfg: cfg}).objects() },
			Cut:     links.Cut, Silence: links.Silence, Restart: restart,
		}
	})
}
