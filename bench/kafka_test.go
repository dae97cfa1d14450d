package bench

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// These are Holdfast's.
const (
	partitions     = 6
	fetchBytes     = 4 << 20 // and both take 1 MiB from a partition
	commitInterval = 500 * time.Millisecond
)

// startKafka starts Apache Kafka, and warms it up.
func startKafka(b *testing.B, nodes int) site {
	cluster := kafkatest.Start(b, kafkatest.Options{Nodes: nodes, Optimized: true, Config: "log.segment.delete.delay.ms=0\n"})
	s := site{
		url: cluster.URLs()[0],
		field: []contender{
			holdfast(func(t *trial) transport.Transport {
				createTopic(t, cluster, t.name+"__topic."+topic)
				tr, err := kafka.New(kafka.Config{URLs: []string{t.url}, Namespace: t.name})
				t.must(err)
				return tr
			}),
			{bare, func(t *trial, l load) client { return newBareKafka(t, l, cluster) }},
		},
		behind: func(b *testing.B, w *faultnet.Wire) string {
			links := cluster.Links(b)
			links.Over(w)
			return links.URLs()[0]
		},
	}
	for _, who := range s.at(s.url) {
		runTrial(b, func(t *trial) sample { return warmUp(t, who) })
	}
	return s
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

func newFranz(t *trial, url string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.TrimPrefix(url, "kafka://")))...)
	t.must(err)
	t.atEnd(client.Close)
	return client
}

// createTopic also deletes it when the trial ends, or later trials would run while the system writes it to disk.
func createTopic(t *trial, cluster *kafkatest.Cluster, name string) {
	admin := newFranz(t, cluster.URLs()[0])
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: int16(len(cluster.Nodes))}}
	created, err := create.RequestWith(t.ctx, admin)
	t.must(err)
	if created.Topics[0].ErrorCode == kerr.TopicAlreadyExists.Code { // the trial's second client
		return
	}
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

// bareKafka is franz-go. Its producer is idempotent. On loopback it sends a call's records together as soon as it
// has them all, and over a network it lingers for none. Its consumer is a group's member that reads committed
// records, and commits what it has handled.
type bareKafka struct {
	t        *trial
	load     load
	producer *kgo.Client
	failure  atomic.Pointer[error]
}

func newBareKafka(t *trial, l load, cluster *kafkatest.Cluster) *bareKafka {
	createTopic(t, cluster, t.name)
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(t.name),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)), // Java's hash
		kgo.MetadataMinAge(10 * time.Millisecond),            // a new topic's first records may come before its leader is ready
	}
	if l.far {
		options = append(options, kgo.ProducerLinger(0), kgo.MaxBufferedRecords(window))
	} else {
		options = append(options, kgo.ManualFlushing())
	}
	return &bareKafka{t: t, load: l, producer: newFranz(t, t.url, options...)}
}

var version, kind, source = []byte("1.0"), []byte(topic), []byte(service)

func (c *bareKafka) record(n int) *kgo.Record {
	r := &kgo.Record{Value: c.load.body(n), Headers: []kgo.RecordHeader{
		{Key: "ce_specversion", Value: version},
		{Key: "ce_id", Value: []byte(uuid.NewString())},
		{Key: "ce_type", Value: kind},
		{Key: "ce_source", Value: source},
		{Key: "ce_time", Value: []byte(time.Now().UTC().Format(time.RFC3339Nano))},
	}}
	r.Key = []byte(c.load.key(n)) // an empty one keeps events with no key in one partition, and so in order
	return r
}

func (c *bareKafka) send(ctx context.Context, first, n int) error {
	if c.load.far && !c.load.async && n == 1 {
		return c.producer.ProduceSync(ctx, c.record(first)).FirstErr()
	}
	confirmed := func(_ *kgo.Record, err error) {
		if err != nil {
			c.failure.Store(new(err))
		}
	}
	for i := first; i < first+n; i++ {
		c.producer.Produce(ctx, c.record(i), confirmed)
	}
	if c.load.async {
		return nil
	}
	return c.flush(ctx)
}

func (c *bareKafka) flush(ctx context.Context) error {
	err := c.producer.Flush(ctx)
	return *cmp.Or(c.failure.Load(), &err)
}

func (c *bareKafka) consume(handle func([]byte)) {
	consumer := newFranz(c.t, c.t.url,
		kgo.ConsumerGroup(c.t.name),
		kgo.ConsumeTopics(c.t.name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(fetchBytes),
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
