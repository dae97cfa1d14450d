package kafka_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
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

func TestCallsThatWaitForAPartitionShareABatchButNotARefusal(t *testing.T) {
	r, wire := onKafka(t), faultnet.NewWire(faultnet.Shape{RoundTrip: 100 * time.Millisecond})
	r.create(r.topic("n"), 1, "max.message.bytes=20000")
	for _, link := range r.Links {
		link.Over(wire)
	}
	tr := r.open()
	r.send(tr, "n", "connects")
	publish := func(large int) []error {
		errs := make([]error, 100)
		var callers sync.WaitGroup
		for i := range errs {
			callers.Go(func() {
				errs[i] = tr.Publish(r.ctx, &transport.Message{Topic: "n", Body: make([]byte, map[bool]int{true: 30_000}[i == large])})
			})
			<-time.After(100 * time.Microsecond)
		}
		callers.Wait()
		return errs
	}
	before := wire.RoundTrips()
	check.OK(t, errors.Join(publish(-1)...))
	if trips := wire.RoundTrips() - before; trips > 12 {
		t.Errorf("100 calls took %d round trips", trips)
	}
	errs := publish(50)
	check.Is(t, errs[50], transport.ErrPermanent)
	check.OK(t, errors.Join(slices.Delete(errs, 50, 51)...))
}
