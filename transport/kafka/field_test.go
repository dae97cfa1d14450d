package kafka_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
)

// These tests are of slow and thin links.

var full = flag.Bool("full", false, "run the tests of links and of memory at the sizes that the manual gives figures for")

func size[T any](scaled, whole T) T {
	if *full {
		return whole
	}
	return scaled
}

func (r *rig) atMost(what string, got, limit int) {
	r.Helper()
	if r.Logf("%s: %d", what, got); got > limit {
		r.Errorf("%s: %d, want at most %d", what, got, limit)
	}
}

// fill writes n records of one batch each to a Kafka topic, and to each of its partitions in turn.
func (r *rig) fill(topic string, n, bytes int, opts ...kgo.Opt) {
	r.Helper()
	client := r.client(append([]kgo.Opt{
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(16 << 20), kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}, opts...)...)
	defer client.Close()
	partitions, body := r.partitions(topic), make([]byte, bytes)
	for i := range n {
		check.OK(r, client.ProduceSync(r.ctx, &kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: body}).FirstErr())
	}
}

// Each event takes longer to cross than any timeout on its way.
func TestLargeEventsCrossAThinLinkOnceInEachDirection(t *testing.T) {
	const bytes = 900_000
	r, link, n := newRig(t), field.Thin, size(1, 5)
	link.Link.BitsPerSecond = size(400_000, 1_000_000)
	r.cfg.Partitions, r.cfg.DiscoveryInterval = 1, 0
	r.create(r.topic("out"), 1)
	r.under(field.Loopback)
	check.OK(t, r.subscribe(ordered("g", "n")).Close(r.ctx))
	r.place(0, "held")
	r.fill(r.topic("n"), n, bytes)

	r.under(link)
	c := r.subscribe(ordered("g", "n"))
	held := r.hold(c, "held")
	joins, began := r.count(kmsg.JoinGroup), time.Now()
	var log check.Log
	bus, closeBus, err := eventbus.Provide(r.open(), eventbus.Config{Logger: log.Logger(), Buffer: buffer.Config{SendTimeout: size(10*time.Second, 0)}})
	check.OK(t, err)
	defer closeBus()
	check.OK(t, bus.Publish(r.ctx, events("out", "k", slices.Repeat([]string{strings.Repeat("x", bytes)}, n)...)...))
	check.OK(t, bus.Flush(r.ctx))
	t.Log("confirmed after", time.Since(began))
	for range n {
		check.Equal(t, "the size", len(r.expectAny(c).Body), bytes)
	}
	t.Log("consumed after", time.Since(began))
	r.ack(held)
	r.atMost("bytes up", r.wire.BytesUp(), n*bytes*5/4)
	r.atMost("bytes down", r.wire.BytesDown(), n*bytes*3/2) // the fetch that brought "held" had the start of the next
	check.Equal(t, "joins", joins(), 0)
	check.Equal(t, "warnings", log.Count("WARN")+log.Count("ERROR"), 0)
	check.List(t, "problems", r.problems.All())
}

// A real link queues a probe behind the records that fill it.
func TestALateProbeIsNoOutageWhileRecordsMove(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(1, "n")}})
	r.idleGroup("n")
	r.fill("n", 1, 800_000)
	r.under(field.Thin)
	c, cluster := r.join(r.open(), "g", "n"), r.fake.Cluster()
	r.eventually("the event is on its way", func() bool { return r.wire.BytesDown() > 50_000 })
	crossing, crossed := context.WithCancel(r.ctx)
	defer crossed()
	cluster.ControlKey(int16(kmsg.Metadata), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.SleepControl(func() { <-crossing.Done() })
		return nil, nil, false
	})
	connections := r.Links[0].Accepted()
	r.eventually("it has crossed", func() bool { return r.wire.BytesDown() > 750_000 || r.Links[0].Accepted() > connections+1 })
	crossed()
	r.ack(r.receive(c))
	r.atMost("bytes down", r.wire.BytesDown(), 900_000)
}

// alone is for a test that counts bytes, to which other tests' topics would add.
func alone(t *testing.T) *rig {
	if !*full {
		return scripted(t, kafkatest.FakeOptions{})
	}
	r := rigOn(t, kafkatest.Start(t, kafkatest.Options{}).Links(t), "")
	r.ctx = t.Context() // its set-up takes minutes
	return r
}

func TestManySubscriptionsCostFewRoundTripsAndBytes(t *testing.T) {
	r := alone(t).under(field.Far)
	groups, each := size(10, 100), 11 // an ordered group has only one
	r.cfg.Partitions, r.cfg.DiscoveryInterval = 1, 0
	tr := r.open()
	bus, closeBus, err := eventbus.Provide(tr, eventbus.Config{Logger: new(check.Log).Logger()})
	check.OK(t, err)
	defer closeBus()

	var topics, firsts []string
	var handled sync.Map // by body
	var receivers sync.WaitGroup
	defer receivers.Wait()
	receiving, stop := context.WithCancel(r.ctx)
	defer stop()
	began, subscribed := time.Now(), make(chan error, groups)
	for i := range groups {
		sub := transport.Subscription{Group: fmt.Sprint("g", i), Prefetch: 100, Ordered: i%10 == 9}
		for j := 0; j == 0 || j < each && !sub.Ordered; j++ {
			sub.Topics = append(sub.Topics, fmt.Sprint("n", i, ".", j))
		}
		topics, firsts = append(topics, sub.Topics...), append(firsts, sub.Topics[0])
		receivers.Go(func() {
			c, err := tr.Subscribe(r.ctx, sub)
			if subscribed <- err; err != nil {
				return
			}
			for d, err := c.Receive(receiving); err == nil; d, err = c.Receive(receiving) {
				handled.Store(string(d.Message.Body), true)
				_ = d.Settle(receiving, transport.Settlement{Action: transport.Ack}) // if this fails, it comes again
			}
		})
	}
	for range groups {
		check.OK(t, <-subscribed)
	}
	t.Logf("%d subscriptions to %d topics took %v", groups, len(topics), time.Since(began))
	var published atomic.Int64
	publish := func(topics ...string) {
		var msgs []*transport.Message
		for _, topic := range topics {
			msgs = append(msgs, events(topic, topic, fmt.Sprint(published.Add(1)))...)
		}
		check.OK(t, bus.Publish(r.ctx, msgs...))
	}
	awaitHandled := func(upTo int64) {
		for i := range upTo {
			r.eventually("each event is handled", func() bool { _, ok := handled.Load(fmt.Sprint(i + 1)); return ok })
		}
	}
	for some := range slices.Chunk(topics, 500) {
		publish(some...)
	}
	awaitHandled(published.Load())

	// At rest, what crosses for each heartbeat does not grow with the topics.
	r.awaitBeats(4 * groups)
	before, began := r.wire.BytesUp()+r.wire.BytesDown(), time.Now()
	r.awaitBeats(8 * groups)
	idle := r.wire.BytesUp() + r.wire.BytesDown() - before
	t.Logf("at rest: %.0f bytes a second", float64(idle)/time.Since(began).Seconds())
	r.atMost("bytes at rest, for each heartbeat", idle/(8*groups), 600)

	restore := r.Cut()
	r.eventually("the cut is noticed", func() bool { return bus.Health().Condition != eventbus.Healthy })
	streaming, stopStream := context.WithCancel(r.ctx)
	var stream sync.WaitGroup
	defer stream.Wait()
	defer stopStream()
	if *full {
		stream.Go(func() {
			var calls sync.WaitGroup
			defer calls.Wait()
			for i, tick := 0, time.Tick(10*time.Millisecond); streaming.Err() == nil; i++ {
				<-tick
				calls.Go(func() { publish(topics[i*7%len(topics)]) })
			}
		})
		<-time.After(5 * time.Second) // the cut fills half of the default buffer
	} else {
		publish(topics...)
	}
	backlog, asked, began := published.Load(), r.count(kmsg.Metadata, kmsg.ListOffsets), time.Now()
	trips, before := r.wire.RoundTrips(), r.wire.BytesUp()+r.wire.BytesDown()
	restore()
	r.eventually("the transport has connected", func() bool { return bus.Stats().Status.State == transport.Connected })
	t.Log("connected after", time.Since(began))
	check.OK(t, bus.Flush(r.ctx))
	t.Logf("%d held events were confirmed after %v", backlog-int64(len(topics)), time.Since(began))
	r.atMost("round trips until publishing is back", r.wire.RoundTrips()-trips, size(70, 125))
	publish(firsts...)
	awaitHandled(published.Load())
	t.Log("every group had caught up after", time.Since(began))
	t.Logf("that took %d round trips and %d bytes", r.wire.RoundTrips()-trips, r.wire.BytesUp()+r.wire.BytesDown()-before)
	r.atMost("round trips until consuming is back", r.wire.RoundTrips()-trips, size(150, 375))
	r.atMost("questions about topics", asked(), len(topics)/2)
	stopStream()
	stream.Wait()
	awaitHandled(published.Load())
	check.Equal(t, "dropped", bus.Stats().Dropped, 0)
}

func TestSubscribeAndPublishCostNoRequestForEachTopic(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions, r.cfg.DiscoveryInterval = 1, time.Hour
	var topics []string
	var msgs []*transport.Message
	for i := range 30 {
		topics, msgs = append(topics, fmt.Sprint("n", i)), append(msgs, events(fmt.Sprint("n", i), fmt.Sprint(i), "a")...)
	}
	creations, requests := r.count(kmsg.CreateTopics), r.count(kmsg.ListOffsets, kmsg.Produce)
	r.idleGroup(topics...)
	r.atMost("requests that create topics", creations(), 9) // three sets, and each finds that there is one broker
	r.atMost("requests for offsets, or with records", requests(), 15)

	before := len(r.sent.All())
	check.OK(t, r.open().Publish(r.ctx, msgs...))
	r.atMost("requests that name topics", len(slices.DeleteFunc(r.sent.All()[before:], func(sent kafkatest.Request) bool {
		about, ok := sent.Request.(*kmsg.MetadataRequest)
		return !ok || len(about.Topics) == 0 || *about.Topics[0].Topic == r.own("hold")
	})), 3)
}

func TestTheTopicOfGroupsIsReadOnceForAllOfATransportsGroups(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	r.idleGroup("n")
	tr := r.open()
	r.join(tr, "first", "n")
	before := len(r.sent.All())
	r.join(tr, "second", "n")
	for _, sent := range r.sent.All()[before:] {
		if offset, asked := fetchOffset(sent.Request, r.own("groups")); asked && offset == 0 {
			t.Fatal("it was read from its start again")
		}
	}
}

func TestAFetchNamesOnlyWhatChangedAndOutlivesItsSession(t *testing.T) {
	r := newRig(t)
	r.create(r.topic("n"), 10)
	tr := r.open()
	c := r.join(tr, "", "n")
	for range 2 {
		var poll *kmsg.FetchRequest
		before := len(r.sent.All())
		r.eventually("a long poll names no partition", func() bool {
			return slices.ContainsFunc(r.sent.All()[before:], func(sent kafkatest.Request) bool {
				poll, _ = sent.Request.(*kmsg.FetchRequest)
				return poll != nil && poll.MaxWaitMillis >= 1000 && poll.SessionEpoch > 0 && len(poll.Topics) == 0
			})
		})
		_, err := r.client().SeedBrokers()[0].Request(r.ctx, &kmsg.FetchRequest{ReplicaID: -1, SessionID: poll.SessionID, SessionEpoch: -1}) // closes it
		check.OK(t, err)
		for _, body := range []string{"a", "b", "c"} {
			r.send(tr, "n", body)
			r.expect(c, body)
		}
	}
	check.List(t, "problems", r.problems.All())
}
