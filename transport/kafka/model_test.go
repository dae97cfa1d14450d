package kafka_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// foreignRecord is anything that Kafka lets another client write.
type foreignRecord struct {
	kmsg.Record
	timestamp   int64
	compression protocol.Attributes
}

func foreignRecords() *rapid.Generator[foreignRecord] {
	text := func(all ...string) *rapid.Generator[[]byte] {
		return rapid.Map(rapid.SampledFrom(all), func(s string) []byte { return []byte(s) })
	}
	part := rapid.OneOf(rapid.Just[[]byte](nil), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 20), text(
		"7", "-1", "0", "true", "1.0", "0.3", "a%41 ü", "2999-01-01T00:00:00+02:00", "9999-12-31T23:59:59-10:00", strings.Repeat("long", 300),
	))
	name := rapid.SampledFrom([]string{
		"", "a", "a", "a~1", "A", "ü", strings.Repeat("n", 300), "__TypeId__", "content-type", "Content-Type", "original-key", "original-time",
		"ce_id", "CE_ID", "ce_type", "ce_time", "ce_source", "ce_specversion", "ce_subject", "ce_datacontenttype", "ce_expirytime", "ce_entityversion",
		"ce_partitionkey", "ce_correlationid", "ce_causationid", "ce_replyto", "holdfast-topic", "holdfast-retries", "holdfast-due",
		"holdfast-cause", "holdfast-marker", "holdfast-partition", "holdfast-moved-from", "holdfast-colour",
	})
	header := rapid.Custom(func(t *rapid.T) kmsg.Header {
		return kmsg.Header{Key: name.Draw(t, "name"), Value: part.Draw(t, "value")}
	})
	return rapid.Custom(func(t *rapid.T) foreignRecord {
		return foreignRecord{
			kmsg.Record{Key: part.Draw(t, "key"), Value: part.Draw(t, "value"), Headers: rapid.SliceOfN(header, 0, 12).Draw(t, "headers")},
			rapid.SampledFrom([]int64{-1, 0, 1, 1700000000, 1700000000123, 1700000000123456, math.MaxInt64}).Draw(t, "timestamp"),
			rapid.SampledFrom([]protocol.Attributes{0, protocol.Gzip, protocol.Snappy, protocol.Lz4, protocol.Zstd}).Draw(t, "compression"),
		}
	})
}

// writeRaw makes the batch itself, since clients cannot give every timestamp.
func (r *rig) writeRaw(client *kgo.Client, topic string, f foreignRecord) {
	r.Helper()
	f.Length = int32(len(f.AppendTo(nil)) - 1)
	records := f.AppendTo(nil)
	if codec := f.compression.Compression().Codec(); codec != nil {
		var out bytes.Buffer
		w := codec.NewWriter(&out)
		_, err := w.Write(records)
		check.OK(r, errors.Join(err, w.Close()))
		records = out.Bytes()
	}
	batch := (&kmsg.RecordBatch{
		Length: int32(49 + len(records)), PartitionLeaderEpoch: -1, Magic: 2, Attributes: int16(f.compression), FirstTimestamp: f.timestamp,
		MaxTimestamp: f.timestamp, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: records,
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: ask[*kmsg.MetadataResponse](r, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).Topics[0].TopicID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}}
	answer, err := client.SeedBrokers()[0].Request(r.ctx, request)
	check.OK(r, err)
	check.OK(r, kerr.ErrorForCode(answer.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode))
}

// lacks returns something of the sender's that m has in no field and no header.
func (f foreignRecord) lacks(m *transport.Message) string {
	texts := slices.AppendSeq([]string{"", "1.0", m.ID, m.Key, m.Source, m.ContentType, m.CorrelationID, m.CausationID, m.ReplyTo}, maps.Values(m.Headers))
	has := func(value string) bool {
		at, err := time.Parse(time.RFC3339, value)
		return slices.Contains(texts, value) || m.Version > 0 && value == fmt.Sprint(m.Version) || err == nil && (at.Equal(m.Time) || at.Equal(m.ExpiresAt))
	}
	for _, h := range f.Headers {
		if !has(string(h.Value)) {
			return "the header " + h.Key
		}
	}
	dated := slices.ContainsFunc(f.Headers, func(h kmsg.Header) bool { return h.Key == "ce_time" })
	switch {
	case !bytes.Equal(m.Body, f.Value) || (f.Value == nil) != (m.Headers[kafka.TombstoneHeader] == "true"):
		return "the value"
	case !has(string(f.Key)):
		return "the key"
	case f.timestamp != -1 && !dated && m.Time.UnixMilli() != f.timestamp && !has(fmt.Sprint(f.timestamp)):
		return "the timestamp"
	}
	return ""
}

// isIn reports whether a copy begins with the sender's record, nulls and repeats included. A header that would pass for
// the copy's own is escaped there.
func (f foreignRecord) isIn(copied *kgo.Record) bool {
	same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	return same(copied.Key, f.Key) && same(copied.Value, f.Value) && len(copied.Headers) > len(f.Headers) &&
		slices.EqualFunc(copied.Headers[:len(f.Headers)], f.Headers, func(got kgo.RecordHeader, want kmsg.Header) bool {
			return got.Key == want.Key && same(got.Value, want.Value) || got.Key == "holdfast-escaped-"+want.Key
		})
}

func TestAnyRecordIsHandledRetriedForwardedDeadLetteredAndReplayedWhole(t *testing.T) {
	r, total := onKafka(t), size(150, 3000)
	r.cfg.Partitions = 1
	settings := []string{"retention.ms=-1"}
	if kafkatest.Shared(t).Major() >= 4 {
		settings = append(settings, "message.timestamp.after.max.ms="+fmt.Sprint(int64(math.MaxInt64)))
	}
	r.create(r.topic("n"), 1, settings...)
	sent := make([]foreignRecord, total)
	for i := range sent {
		sent[i] = foreignRecords().Example(i)
		sent[i].Headers = append(sent[i].Headers, kmsg.Header{Key: "case", Value: []byte(strconv.Itoa(i))})
	}
	var mu sync.Mutex
	stages := map[string]map[int]bool{}
	see := func(stage string, m *transport.Message) {
		i, _ := strconv.Atoi(m.Headers["case"])
		if lost := sent[i].lacks(m); lost != "" {
			t.Errorf("%s, case %d lacks %q:\n got %+.60q\nsent %+.60q", stage, i, lost, fmt.Sprint(m), fmt.Sprint(sent[i]))
		}
		mu.Lock()
		defer mu.Unlock()
		if stages[stage] == nil {
			stages[stage] = map[int]bool{}
		}
		stages[stage][i] = true
	}
	await := func(stage string) {
		r.eventually("all are "+stage, func() bool { mu.Lock(); defer mu.Unlock(); return len(stages[stage]) == total || t.Failed() })
	}

	bus := r.bus()
	_, err := bus.Subscribe(r.ctx, eventbus.Subscription{Group: "next", Topics: []string{"out"}}, func(_ context.Context, m *transport.Message) error {
		see("forwarded", m)
		return nil
	})
	check.OK(t, err)
	var replaying sync.Map
	retry := eventbus.RetryPolicy{Retries: new(1), Delays: []time.Duration{10 * time.Millisecond}}
	_, err = bus.Subscribe(r.ctx, eventbus.Subscription{Group: "g", Topics: []string{"n"}, Concurrency: 16, Retry: retry}, func(ctx context.Context, m *transport.Message) error {
		d := eventbus.DeliveryFrom(ctx)
		if _, listed := replaying.Load(m.Headers["case"]); listed {
			see("replayed", m)
			return nil
		}
		if see(fmt.Sprint("at attempt ", d.Attempt), m); d.Attempt == 1 {
			forward := m.Clone()
			forward.Topic = "out"
			if err := bus.Publish(ctx, forward); err != nil {
				t.Errorf("forward case %s: %v", m.Headers["case"], err)
			}
		}
		return errors.New("no")
	})
	check.OK(t, err)
	client := r.client()
	for _, f := range sent {
		r.writeRaw(client, r.topic("n"), f)
	}
	await("at attempt 2")
	await("forwarded")
	for _, dead := range r.read(r.own(deadTopic), total) {
		i, _ := strconv.Atoi(string(dead.Headers[slices.IndexFunc(dead.Headers, func(h kgo.RecordHeader) bool { return h.Key == "case" })].Value))
		check.Equal(t, fmt.Sprint("the dead letter has all of case ", i), sent[i].isIn(dead), true)
	}
	for dead, err := range bus.Group("g").Dead(r.ctx, eventbus.DeadFilter{}) {
		check.OK(t, err)
		_, err = json.Marshal(dead)
		check.OK(t, err)
		check.List(t, "its state", []any{dead.Message.Topic, dead.Attempts, dead.Cause}, "n", 2, "no")
		see("listed", dead.Message)
		replaying.Store(dead.Message.Headers["case"], true)
	}
	await("listed")
	_, err = bus.Group("g").Replay(r.ctx, eventbus.DeadFilter{All: true})
	check.OK(t, err)
	await("replayed")
}

func TestANullValueIsNilAndAnEmptyOneIsNot(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	bus, values := r.bus(), check.Record[*int]{}
	_, err := bus.SubscribeRoutes(r.ctx, eventbus.Subscription{Group: "g"}, eventbus.NewTopic[*int]("n").Route(func(_ context.Context, v *int) error {
		values.Add(v)
		return nil
	}))
	check.OK(t, err)
	check.OK(t, r.client().ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Value: []byte{}}, &kgo.Record{Topic: r.topic("n"), Key: []byte("k")}).FirstErr())
	r.eventually("both are settled", func() bool { return len(values.All()) > 0 && r.status().Dead == 1 })
	check.List(t, "values", values.All(), nil)

	check.OK(t, bus.Publish(r.ctx, &transport.Message{Topic: "out"}, &transport.Message{Topic: "out", Headers: map[string]string{kafka.TombstoneHeader: "true"}}))
	out := r.read(r.topic("out"), 2)
	check.List(t, "which values are null", []bool{out[0].Value == nil, out[1].Value == nil}, false, true)
}

func TestATombstoneStaysOneThroughARetryAndAReplay(t *testing.T) {
	r := newRig(t)
	c := r.join(r.open(), "g", "n")
	check.OK(t, r.client().ProduceSync(r.ctx, &kgo.Record{Topic: r.topic("n"), Key: []byte("k")}).FirstErr())
	first := r.receive(c)
	r.postpone(first)
	retry := r.receive(c)
	r.kill(retry)
	r.mustSweep(transport.Replay)
	check.List(t, "tombstones", []bool{first.Tombstone, retry.Tombstone, r.receive(c).Tombstone}, true, true, true)
}
