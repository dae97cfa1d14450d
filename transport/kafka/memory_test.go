package kafka_test

import (
	"context"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// counted has the rig's new connections counted, and slows nothing.
func (r *rig) counted() {
	r.wire = faultnet.NewWire(faultnet.Shape{})
	r.Over(r.wire)
}

// logPeakMemory says, at the test's end, how much memory the process has had from now on. The figure is of
// use only if the test runs alone.
func (r *rig) logPeakMemory() {
	if !*full {
		return
	}
	r.ctx = r.Context()                     // it takes minutes on a small machine
	r.cfg.URLs = kafkatest.Shared(r).URLs() // the proxies' buffers are in this process too
	debug.FreeOSMemory()
	ctx, stop := context.WithCancel(context.Background())
	var peak uint64
	done := start(func() error {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			peak = max(peak, m.Sys-m.HeapReleased)
		}
		return nil
	})
	r.Cleanup(func() { stop(); <-done; r.Logf("at most %d MiB", peak>>20) })
}

func (r *rig) wantNoDelivery(c transport.Consumer) {
	r.Helper()
	r.awaitBeats(3)
	brief, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
	defer cancel()
	_, err := c.Receive(brief)
	check.Is(r, err, context.DeadlineExceeded)
}

func TestPrefetchBytesBoundsWhatIsDeliveredAndWhatIsFetched(t *testing.T) {
	for name, inOrder := range map[string]bool{"ordered": true, "unordered": false} {
		t.Run(name, func(t *testing.T) {
			r, n, bytes := onKafka(t), size(24, 100), size(400_000, 10_000_000)
			sub := transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 100, Ordered: inOrder, PrefetchBytes: size(1_400_000, 0)}
			r.create(r.topic("n"), 12, "max.message.bytes=11000000", "compression.type=uncompressed")
			check.OK(t, r.subscribe(sub).Close(r.ctx))
			r.fill(r.topic("n"), n, bytes, kgo.ProducerBatchCompression(kgo.SnappyCompression()))
			r.counted()
			r.logPeakMemory()
			c := r.subscribe(sub)
			held := make([]*transport.Delivery, size(4, 1))
			for i := range held {
				held[i] = r.receive(c)
			}
			if !*full {
				r.wantNoDelivery(c)
				r.atMost("events fetched", r.wire.BytesDown()/bytes, 7) // each of the two polls may have been out
			}
			for range n - len(held) {
				r.ack(held[0])
				held = append(slices.Delete(held, 0, 1), r.receive(c))
			}
		})
	}
}

func TestCompressedEventsAreDecodedOnlyAsThereIsRoom(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.SeedTopics(12, "n")}})
	r.idleGroup("n")
	r.fill("n", 24, 2_000_000, kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	c := r.subscribe(transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 100, PrefetchBytes: 12_000_000})
	held := []*transport.Delivery{r.receive(c), r.receive(c)}
	r.wantNoDelivery(c)
	r.atMost("bytes that are decoded, each counted four times", kafka.DecodedBytes(c), 20_000_000)
	for range 22 {
		r.ack(held[0])
		held = append(slices.Delete(held, 0, 1), r.receive(c))
	}
}

func TestRetriesThatAreNotDueLeaveRoomForOtherEvents(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	tr, body := r.open(), strings.Repeat("x", 2000)
	c, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 10, PrefetchBytes: 1000})
	check.OK(t, err)
	r.send(tr, "n", body)
	check.OK(t, r.receive(c).Settle(r.ctx, transport.Settlement{Action: transport.Retry, Delay: time.Hour}))
	r.eventually("the retry is being fetched", func() bool {
		return slices.ContainsFunc(r.sent.All(), func(sent kafkatest.Request) bool {
			_, asked := fetchOffset(sent.Request, r.own("retry.3600000ms.g"))
			return asked
		})
	})
	r.awaitBeats(2)
	for range 2 {
		r.send(tr, "n", "next")
		r.expect(c, "next")
	}
}

func TestAnEphemeralSubscriptionsRetriesAreBoundedInBytes(t *testing.T) {
	r := newRig(t)
	r.create(r.topic("n"), 1)
	tr, body := r.open(), strings.Repeat("x", 2000)
	c, err := tr.Subscribe(r.ctx, transport.Subscription{Ephemeral: true, Topics: []string{"n"}, Prefetch: 10, PrefetchBytes: 1000})
	check.OK(t, err)
	r.send(tr, "n", body, body)
	retry := transport.Settlement{Action: transport.Retry, Delay: time.Hour}
	check.OK(t, r.receive(c).Settle(r.ctx, retry))
	err = r.receive(c).Settle(r.ctx, retry)
	check.Is(t, err, transport.ErrQuota)
	check.Names(t, err, "PrefetchBytes")
}

func TestASweepHoldsOnlyAFewDeadLetters(t *testing.T) {
	const bytes = 1_000_000
	r, n := onKafka(t), size(12, 500)
	r.create(r.own(deadTopic), 1, "max.message.bytes=2000000", "compression.type=uncompressed")
	r.idleGroup("n")
	r.fill(r.own(deadTopic), n, bytes, kgo.ProducerBatchCompression(kgo.SnappyCompression()))
	r.counted()
	r.logPeakMemory()
	var first, shown, done, markers int
	check.OK(t, r.open().Capabilities().Admin.Sweep(r.ctx, transport.Sweep{Group: "g", Done: func(n int) { done, markers = done+n, markers+1 }, Decide: func(transport.Dead) (transport.Fate, bool) {
		if shown++; shown == 1 {
			first = r.wire.BytesDown()
		}
		// Each marker costs a fetch of the newest letter, to check that the topic is the same.
		if ahead := (r.wire.BytesDown()-first)/bytes - shown - markers; ahead > 2 || shown-done > 6 {
			t.Errorf("at letter %d, %d more are fetched and %d are not yet replayed", shown, ahead, shown-done)
		}
		return transport.Replay, true
	}}))
	check.Equal(t, "replays", done, n)
}

// This test is not parallel. Under the race detector its copies of 66 MiB stop the whole process for seconds,
// which would end the short leases of other tests' members.
func TestABatchThatDecompressesWithoutBoundStopsOnlyItsPartition(t *testing.T) {
	r := serialRig(t)
	r.cfg.Partitions = 1
	tr := r.open()
	stuck, other := r.join(tr, "g", "n"), r.join(tr, "other", "m")
	client := r.client(kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(80<<20))
	check.OK(t, client.ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Value: make([]byte, 66<<20)}).FirstErr())
	r.awaitProblem("a higher PrefetchBytes")
	r.send(tr, "m", "a")
	r.expect(other, "a")
	check.OK(t, stuck.Close(r.ctx))
	c := r.subscribe(transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1, PrefetchBytes: 70 << 20})
	check.Equal(t, "the size", len(r.expectAny(c).Body), 66<<20)
}
