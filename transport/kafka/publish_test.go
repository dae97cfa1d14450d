package kafka_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

var produceKey = []kmsg.Key{kmsg.Produce}

func TestKeysArePartitionedAsJavaDoesIt(t *testing.T) {
	hashes := map[string]int32{ // Java's Utils.murmur2
		"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536,
		"a-little-bit-longer-string": -1486304829, "abc": 479470107, "": 275646681,
	}
	r := newRig(t)
	r.cfg.Partitions = 31
	tr := r.open()
	for key := range hashes {
		check.OK(t, tr.Publish(r.ctx, events("n", key, "a", "b")...))
	}
	for _, got := range r.read(r.topic("n"), 2*len(hashes)) {
		check.Equal(t, "partition of "+string(got.Key), got.Partition, hashes[string(got.Key)]&0x7fffffff%31)
	}
}

func TestEachCompressionIsWrittenAndRead(t *testing.T) {
	r := newRig(t)
	body := strings.Repeat("squeeze ", 10_000)
	for i, kind := range []kafka.Compression{"", kafka.Gzip, kafka.Snappy, kafka.LZ4, kafka.Zstd} {
		r.cfg.Compression = kind
		tr, topic := r.open(), "n"+string(kind)
		c := r.join(tr, "", topic)
		r.send(tr, topic, body, "")
		r.expect(c, body, "")
		got := r.read(r.topic(topic), 1)[0]
		check.Equal(t, "codec", got.Attrs.CompressionType(), uint8(i))
		check.Equal(t, "the body is whole", string(got.Value) == body, true)
	}
}

func TestAFailureStopsItsKeyOnEveryTopicAndNoOtherKey(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	tr := r.open()
	first, second := r.join(tr, "", "first"), r.join(tr, "", "second")
	for _, body := range []string{"one batch holds both", strings.Repeat("two batches", 30_000)} {
		r.fake.Cluster().Fault(kfake.Fault{Keys: produceKey, Topic: "first", Err: kerr.NotEnoughReplicas})
		msgs := slices.Concat(events("first", "k", body, body), events("second", "k", "overtook"), events("second", "other", "free"))
		errs := transport.Outcomes(tr.Publish(r.ctx, msgs...), len(msgs))
		for _, err := range errs[:3] {
			check.Is(t, err, transport.ErrUnavailable, transport.ErrNotSent)
		}
		check.OK(t, errs[3])
		r.expect(second, "free")
		r.send(tr, "first", "next")
		r.send(tr, "second", "next")
		r.expect(first, "next")
		r.expect(second, "next")
	}
}

func TestARecordThatTheBrokerFindsTooLargeFailsAlone(t *testing.T) {
	r := newRig(t)
	r.create(r.topic("n"), 1, "max.message.bytes=2000")
	tr := r.open()
	c := r.join(tr, "", "n")
	errs := transport.Outcomes(tr.Publish(r.ctx, events("n", "k", "a", strings.Repeat("x", 3000), "b")...), 3)
	check.List(t, "neighbours", []error{errs[0], errs[2]}, nil, nil)
	check.Is(t, errs[1], transport.ErrPermanent)
	r.expect(c, "a", "b")
}

func TestACompactedTopicRefusesOnlyTheEventWithNoKeyAndSaysWhy(t *testing.T) {
	r := onKafka(t)
	r.create(r.topic("n"), 1, "cleanup.policy=compact")
	errs := transport.Outcomes(r.open().Publish(r.ctx, append(events("n", "", "a"), events("n", "k", "b")...)...), 2)
	check.Is(t, errs[0], transport.ErrPermanent)
	check.Names(t, errs[0], "without key")
	check.OK(t, errs[1])
}

func TestTheLargestBodyCanBePublishedAndDeadLettered(t *testing.T) {
	r := newRig(t)
	r.cfg.MaxBodyBytes = 2 << 20
	tr, body := r.open(), make([]byte, 2<<20)
	_, _ = rand.Read(body)
	c := r.join(tr, "g", "n")
	r.send(tr, "n", string(body))
	check.OK(t, r.receive(c).Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter, Cause: "no"}))
	check.Names(t, tr.Publish(r.ctx, events("n", "k", string(body)+"!")...), "MaxBodyBytes")
}

func TestAQuotaFailsWhatItHitsAndThenPasses(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	tr := r.open()
	r.fake.Cluster().Fault(
		kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.ThrottlingQuotaExceeded},
		kfake.Fault{Keys: produceKey, Err: kerr.PolicyViolation},
	)
	for range 2 {
		check.Is(t, tr.Publish(r.ctx, events("n", "k", "a")...), transport.ErrQuota, transport.ErrNotSent)
	}
	r.send(tr, "n", "b")
	check.Equal(t, "first stored", string(r.read("n", 1)[0].Value), "b")
}

func TestNoCreateTopicsNamesWhatIsMissing(t *testing.T) {
	r := newRig(t)
	r.cfg.NoCreateTopics = true
	tr := r.open()
	for _, name := range []string{r.own("groups"), r.own("dead.g")} {
		_, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1})
		check.Names(t, err, name, "NoCreateTopics")
		r.create(name, 1)
	}
	c := r.join(tr, "g", "n")
	err := tr.Publish(r.ctx, events("n", "k", "a")...)
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, `topic "`+r.topic("n"), "NoCreateTopics")

	r.create(r.topic("n"), 2)
	r.send(tr, "n", "b")
	d := r.receive(c)
	retry := transport.Settlement{Action: transport.Retry, Retries: 1}
	check.Names(t, d.Settle(r.ctx, retry), r.own("retry.10ms.g"))
	r.create(r.own("retry.10ms.g"), 1)
	check.OK(t, d.Settle(r.ctx, retry))
	r.expect(c, "b")
}

func TestLeadersAndCoordinatorsMoveWithoutAGap(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{Brokers: 3})
	r.cfg.URLs = r.cfg.URLs[:1]
	tr := r.open()
	c := r.join(tr, "g", "n")
	for i := range 9 {
		r.send(tr, "n", strconv.Itoa(i))
		r.expect(c, strconv.Itoa(i))
		for p := range int32(6) {
			check.OK(t, r.fake.Cluster().MoveTopicPartition("n", p, int32(i%3)))
		}
		r.fake.Cluster().RehashCoordinators()
	}
	check.OK(t, c.Close(r.ctx))
	r.send(tr, "n", "last")
	r.expect(r.join(tr, "g", "n"), "last")
}

func TestTheLossOfTheOnlyNamedBrokerIsNoOutage(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{Brokers: 2})
	r.cfg.URLs, r.cfg.Partitions = r.cfg.URLs[:1], 1
	tr := r.open()
	c := r.join(tr, "", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")
	check.OK(t, r.fake.Cluster().MoveTopicPartition("n", 0, 1))
	r.Links[0].Cut()
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, events("n", "k", "b")...) == nil })
	r.expect(c, "b")
}

func TestAnEventsOwnTimeDoesNotDriveRetention(t *testing.T) {
	r := newRig(t)
	m := &transport.Message{Topic: "n"}
	m.Time = m.Time.AddDate(2000, 0, 0)
	check.OK(t, r.open().Publish(r.ctx, m))
	got := r.read(r.topic("n"), 1)[0]
	check.Equal(t, "the record is newer than its event", got.Timestamp.After(m.Time), true)
	check.Equal(t, "an empty body is a tombstone", got.Value == nil, false)
}

func TestAPlainRecordHasTheBrokersTimeOnATopicWithLogAppendTime(t *testing.T) {
	r := onKafka(t)
	r.create(r.topic("n"), 1, "message.timestamp.type=LogAppendTime")
	c := r.join(r.open(), "", "n")
	check.OK(t, r.client().ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Value: []byte("a"), Timestamp: noon}).FirstErr())
	got, stored := r.expect(c, "a").Time, r.read(r.topic("n"), 1)[0].Timestamp
	check.Equal(t, "the broker replaced the time", stored.Equal(noon), false)
	check.Equal(t, "the event's time", got.UTC(), stored.UTC())
}

func TestAByteRateQuotaSlowsBothEndsAndIsNoFault(t *testing.T) {
	r := onKafka(t)
	if kafkatest.Shared(t).Major() < 3 {
		t.Skip("this Kafka has no request that sets a quota")
	}
	answer := ask[*kmsg.AlterClientQuotasResponse](r, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: &r.cfg.Namespace}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: 100_000}, {Key: "consumer_byte_rate", Value: 70_000}},
	}}})
	check.OK(t, kerr.ErrorForCode(answer.Entries[0].ErrorCode))
	tr := r.producing()
	c := r.join(tr, "g", "n")
	bodies := make([]string, 8) // a broker lets ten seconds' worth pass at once
	for i := range bodies {
		bodies[i] = fmt.Sprintf("%-200000d", i)
	}
	sending := start(func() error { return tr.Publish(r.ctx, events("n", "k", bodies...)...) })
	r.expect(c, bodies...)
	check.OK(t, <-sending)
	r.send(tr, "n", "last")
	r.expect(c, "last")
	check.List(t, "problems", r.problems.All())
}
