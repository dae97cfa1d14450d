package kafka_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// wantOldest waits for the backlog of "g", and then asks once.
func (r *rig) wantOldest(backlog int64, want time.Time) {
	r.Helper()
	admin := r.operator()
	check.Eventually(r, fmt.Sprint("the backlog is ", backlog), func() bool {
		status, err := admin.Inspect(r.ctx, "g")
		return err == nil && status.Backlog == backlog
	})
	got, err := admin.(oversee.Dater).Oldest(r.ctx, "g")
	check.OK(r, err)
	check.Equal(r, "the oldest", got.UTC(), want.UTC())
}

func minutesAgo(n time.Duration) time.Time {
	return time.Now().Add(-n * time.Minute).Truncate(time.Second)
}

func TestTheOldestEventIsTheFirstUncommittedOfAnyPartition(t *testing.T) {
	for name, inOrder := range map[string]bool{"unordered": false, "ordered": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create(r.topic("n"), 2)
			_, err := r.operator().(oversee.Dater).Oldest(r.ctx, "g")
			check.Is(t, err, transport.ErrNoGroup)
			sub := ordered("g", "n")
			sub.Ordered = inOrder
			check.OK(t, r.subscribe(sub).Close(r.ctx))
			r.wantOldest(0, time.Time{})

			a, b, c := minutesAgo(30), minutesAgo(20), minutesAgo(10)
			large := []byte(strings.Repeat("x", 100<<10))
			check.OK(t, r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression())).ProduceSync(r.ctx,
				&kgo.Record{Topic: r.topic("n"), Partition: 1, Key: []byte("a"), Timestamp: a, Value: large},
				&kgo.Record{Topic: r.topic("n"), Partition: 0, Key: []byte("b"), Timestamp: b, Value: large},
				&kgo.Record{Topic: r.topic("n"), Partition: 1, Key: []byte("c"), Timestamp: c, Value: large},
			).FirstErr())
			r.wantOldest(3, a)
			member, held := r.subscribe(sub), map[string]*transport.Delivery{}
			for range 3 {
				d := r.receive(member)
				held[d.Message.Key] = d
			}
			r.ack(held["a"])
			r.wantOldest(2, b)
			r.ack(held["b"])
			r.wantOldest(1, c)
			r.kill(held["c"])
			r.wantOldest(0, time.Time{})

			r.mustSweep(transport.Replay)
			r.wantOldest(1, r.read(r.own(replayTopic), 1)[0].Timestamp)
		})
	}
}

func TestTheOldestEventIsNotInAnAbortedOrOpenTransaction(t *testing.T) {
	r := newRig(t)
	r.create(r.topic("n"), 1)
	check.OK(t, r.join(r.open(), "g", "n").Close(r.ctx))
	producer := r.client(kgo.TransactionalID(r.own("tx")))
	begin := func(at time.Time) {
		check.OK(t, producer.BeginTransaction())
		check.OK(t, producer.ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Timestamp: at}).FirstErr())
	}
	begin(minutesAgo(20))
	check.OK(t, producer.EndTransaction(r.ctx, kgo.TryAbort))
	committed := minutesAgo(10)
	begin(committed)
	r.wantOldest(3, time.Time{})
	check.OK(t, producer.EndTransaction(r.ctx, kgo.TryCommit))
	dater := r.operator().(oversee.Dater)
	check.Eventually(t, "the committed record is the oldest", func() bool {
		got, err := dater.Oldest(r.ctx, "g")
		return err == nil && got.Equal(committed)
	})
}
