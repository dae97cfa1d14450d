package bench

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// These are Holdfast's.
const (
	partitions     = 6
	commitInterval = 500 * time.Millisecond
)

// onKafka starts one node of Apache Kafka, which ends with b, and warms it up.
func onKafka(b *testing.B) []contender {
	cluster := kafkatest.Start(b, kafkatest.Options{Optimized: true, Config: "log.segment.delete.delay.ms=0\n"})
	field := []contender{
		holdfast(func(t *trial) transport.Transport {
			createTopic(t, cluster, t.name+"__topic."+topic)
			tr, err := kafka.New(kafka.Config{URLs: cluster.URLs(), Namespace: t.name})
			t.must(err)
			return tr
		}),
		{bare, func(t *trial, l load) client { return newBareKafka(t, l, cluster) }},
	}
	for _, who := range field {
		runTrial(b, func(t *trial) sample { return warmUp(t, who) })
	}
	return field
}

// warmUp has the JVM compile what a contender uses. It compiles by the count of calls, so small requests come first.
func warmUp(t *trial, who contender) sample {
	c := who.open(t, usual)
	var next atomic.Int64
	t.sendWhile(c, 1, 2*partitions, &next, during(*turn*10))
	t.sendWhile(c, 1, batch, &next, during(*turn*3))
	t.wantAll(c, int(next.Load()))
	return sample{}
}

func newFranz(t *trial, cluster *kafkatest.Cluster, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(cluster.Nodes[0].Addr()))...)
	t.must(err)
	t.atEnd(client.Close)
	return client
}

// createTopic also deletes it when the trial ends, or later trials would run while the system writes it to disk.
func createTopic(t *trial, cluster *kafkatest.Cluster, name string) {
	admin := newFranz(t, cluster)
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}}
	created, err := create.RequestWith(t.ctx, admin)
	t.must(err)
	t.must(kerr.ErrorForCode(created.Topics[0].ErrorCode))
	cluster.Leader(t, name, partitions-1)
	t.atEnd(func() {
		remove := kmsg.NewPtrDeleteTopicsRequest()
		remove.TopicNames, remove.Topics = []string{name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &name}} // by the broker's version
		removed, err := remove.RequestWith(t.Context(), admin)
		t.must(err)
		t.must(kerr.ErrorForCode(removed.Topics[0].ErrorCode))
	})
}

// bareKafka is franz-go. Its producer is idempotent, and sends a call's records together as soon as it has
// them all. Its consumer is a group's member that reads committed records, and commits what it has handled.
type bareKafka struct {
	t        *trial
	load     load
	cluster  *kafkatest.Cluster
	producer *kgo.Client
}

func newBareKafka(t *trial, l load, cluster *kafkatest.Cluster) *bareKafka {
	createTopic(t, cluster, t.name)
	return &bareKafka{t: t, load: l, cluster: cluster, producer: newFranz(t, cluster,
		kgo.DefaultProduceTopic(t.name),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)), // Java's hash
		kgo.ManualFlushing(),
		kgo.MetadataMinAge(10*time.Millisecond), // a new topic's first records may come before its leader is ready
	)}
}

func (c *bareKafka) send(ctx context.Context, first, n int) error {
	var failure atomic.Pointer[error]
	confirmed := func(_ *kgo.Record, err error) {
		if err != nil {
			failure.Store(new(err))
		}
	}
	version, kind, source := []byte("1.0"), []byte(topic), []byte(service)
	for i := first; i < first+n; i++ {
		c.producer.Produce(ctx, &kgo.Record{Key: []byte(c.load.key(i)), Value: c.load.body(i), Headers: []kgo.RecordHeader{
			{Key: "ce_specversion", Value: version},
			{Key: "ce_id", Value: []byte(uuid.NewString())},
			{Key: "ce_type", Value: kind},
			{Key: "ce_source", Value: source},
			{Key: "ce_time", Value: []byte(time.Now().UTC().Format(time.RFC3339Nano))},
		}}, confirmed)
	}
	err := c.producer.Flush(ctx)
	return *cmp.Or(failure.Load(), &err)
}

func (*bareKafka) flush(context.Context) error { return nil }

func (c *bareKafka) consume(handle func([]byte)) {
	consumer := newFranz(c.t, c.cluster,
		kgo.ConsumerGroup(c.t.name),
		kgo.ConsumeTopics(c.t.name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.AutoCommitInterval(commitInterval), // it commits a poll's records only after the next poll
	)
	ctx, stop := context.WithCancel(c.t.ctx)
	var running sync.WaitGroup
	c.t.atEnd(func() { stop(); running.Wait() })
	running.Go(func() {
		for {
			fetches := consumer.PollFetches(ctx)
			if ctx.Err() != nil {
				return
			}
			if err := fetches.Err(); err != nil {
				c.t.Error(err)
				return
			}
			fetches.EachRecord(func(r *kgo.Record) { handle(r.Value) })
		}
	})
}
