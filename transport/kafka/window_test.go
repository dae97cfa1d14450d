package kafka_test

import (
	"errors"
	"testing"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/windowtest"
	"github.com/holdfast/holdfast/transport"
)

func TestWindow(t *testing.T) {
	t.Parallel()
	windowtest.Run(t, func(t *testing.T) windowtest.Broker {
		r := onKafka(t)
		r.cfg.MaxBodyBytes = 4 << 20
		direct := rigOn(t, kafkatest.Any(t), r.cfg.Namespace)
		return windowtest.Broker{
			Open: func() transport.Transport { return r.open() }, OpenDirect: func() transport.Transport { return direct.open() },
			Links: r.Links, Refuse: func(m *transport.Message) { m.Body = make([]byte, 1100<<10) }, Dependent: true,
		}
	})
}

func TestASlowLeaderDelaysNoConfirmOfAnother(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{Brokers: 2})
	r.cfg.Partitions, r.cfg.Replicas = 2, 1
	tr := r.open()
	r.spread(tr, "n")
	for partition := range int32(2) {
		check.OK(t, r.fake.Cluster().MoveTopicPartition("n", partition, partition))
	}
	r.spread(tr, "n")
	bus, err := eventbus.New(tr, eventbus.Config{Buffer: buffer.Config{Async: true}})
	check.OK(t, errors.Join(err, bus.Connect(r.ctx)))
	defer bus.Close(r.ctx)

	release := r.Links[1].Delay()
	defer release()
	for i := range int64(3) {
		check.OK(t, bus.Publish(r.ctx, append(events("n", "abc", "slow"), events("n", "21", "quick")...)...))
		r.eventually("the quick key is confirmed", func() bool { return bus.Stats().Confirmed > i })
	}
	check.Equal(t, "events of the slow key that are held", bus.Stats().Held, 3)
}
