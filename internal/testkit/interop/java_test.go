package interop

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport/kafka"
)

type codec struct {
	name    string // Java's
	setting kafka.Compression
}

// codecs are by their numbers in the protocol.
var codecs = []codec{{"none", ""}, {"gzip", kafka.Gzip}, {"snappy", kafka.Snappy}, {"lz4", kafka.LZ4}, {"zstd", kafka.Zstd}}

// The subtests share one JVM, and so run one at a time.
func TestJavaClient(t *testing.T) {
	t.Parallel()
	java := startJava(t)
	for _, c := range codecs {
		t.Run("ReadsHoldfastsRecords/"+c.name, func(t *testing.T) { javaReadsHoldfast(t, java, c) })
		t.Run("WritesRecordsThatHoldfastReads/"+c.name, func(t *testing.T) { holdfastReadsJava(t, java, c) })
		t.Run("AgreesOnWhatTransactionsCommitted/"+c.name, func(t *testing.T) { bothReadOnlyWhatIsCommitted(t, java, c) })
	}
	// A power of two hides a mistake in the hash's sign.
	for _, partitions := range []int{6, 7} {
		t.Run(fmt.Sprint("PutsKeysInTheSamePartitions/", partitions), func(t *testing.T) { keysAgree(t, java, partitions) })
	}
}

// noise returns the same n bytes each time. No codec shrinks them.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}

// samples have a value that spans several of snappy's and lz4's blocks, some of which do not compress.
func samples() []record {
	return []record{
		{key: []byte("a"), value: bytes.Repeat([]byte("plain "), 100), headers: map[string]string{"tenant": "acme"}},
		{key: []byte("заказ-注文-🧾"), value: []byte("größer"), headers: map[string]string{"città": "Zürich ✓", "empty": ""}},
		{key: nil, value: []byte{0, 0xff, 0xfe, '\n'}},
		{key: []byte("empty"), value: []byte{}},
		{key: []byte("large"), value: append(bytes.Repeat([]byte("0123456789"), 15_000), noise(150_000)...)},
		{key: []byte("a"), value: []byte("last")},
	}
}

var happened = time.Date(2024, 2, 29, 12, 30, 15, 123456789, time.UTC)

func javaReadsHoldfast(t *testing.T, java *program, c codec) {
	r := newRig(t, java, kafka.Config{Partitions: 1, Compression: c.setting})
	want := samples()
	var msgs []*eventbus.Message
	for i, s := range want {
		id := fmt.Sprint("id-", i)
		msgs = append(msgs, &eventbus.Message{ID: id, Key: string(s.key), Body: s.value, Headers: s.headers, Time: happened, ContentType: "text/plain"})
		want[i].headers = map[string]string{
			"ce_specversion": "1.0", "ce_id": id, "ce_type": topic, "ce_source": "shop",
			"ce_time": "2024-02-29T12:30:15.123456789Z", "content-type": "text/plain",
		}
		maps.Copy(want[i].headers, s.headers)
	}
	r.publish(msgs...)

	for i, got := range r.javaReads(len(want)) {
		check.Equal(t, fmt.Sprint("record ", i), got.String(), want[min(i, len(want)-1)].String())
	}
	check.Equal(t, "the stored compression", r.storedCodec(), c.name)
}

func holdfastReadsJava(t *testing.T, java *program, c codec) {
	r := newRig(t, java, kafka.Config{Partitions: 1})
	delivered, _ := r.subscribe(group)
	plain := append(samples(), record{key: []byte("tombstone")})
	cloudEvent := record{value: []byte("{}"), headers: map[string]string{
		"ce_specversion": "1.0", "ce_id": "from-java", "ce_type": topic, "ce_source": "billing",
		"ce_time": "2024-02-29T13:30:15.123456789+01:00", "content-type": "application/json",
	}}
	r.producer("p", "compression.type="+c.name).send(append(plain, cloudEvent)...)

	got := awaitBody(t, delivered, "{}")
	if len(got) != len(plain)+1 {
		t.Fatalf("Holdfast delivered %d events of %d", len(got), len(plain)+1)
	}
	// An event tells null from empty only for the value, and by a header.
	plain[len(plain)-1].headers = map[string]string{kafka.TombstoneHeader: "true"}
	blur := func(key, value string, headers map[string]string) string {
		return record{key: []byte(key), value: []byte(value), headers: headers}.String()
	}
	for i, want := range plain {
		check.Equal(t, fmt.Sprint("event ", i), blur(got[i].Key, string(got[i].Body), got[i].Headers), blur(string(want.key), string(want.value), want.headers))
		check.Equal(t, "its ID", got[i].ID, fmt.Sprintf("%s/0/%d", r.kafkaTopic, i))
	}
	last := got[len(plain)]
	check.List(t, "the CloudEvent", []string{last.ID, last.Topic, last.Source, last.ContentType}, "from-java", topic, "billing", "application/json")
	check.Equal(t, "its time", last.Time.UTC(), happened)
	check.Equal(t, "the stored compression", r.storedCodec(), c.name)
}

// awaitBody returns all that was delivered, once that includes an event with the given body.
func awaitBody(t *testing.T, delivered *check.Record[*eventbus.Message], body string) []*eventbus.Message {
	t.Helper()
	check.Eventually(t, "the event "+strconv.Quote(body), func() bool {
		return slices.ContainsFunc(delivered.All(), func(m *eventbus.Message) bool { return string(m.Body) == body })
	})
	return delivered.All()
}

func bothReadOnlyWhatIsCommitted(t *testing.T, java *program, c codec) {
	r := newRig(t, java, kafka.Config{Partitions: 1, Compression: c.setting})
	// One group reads as the transactions end, and the other finds them all in its backlog.
	live, _ := r.subscribe("live")
	_, stopped := r.subscribe("late")
	check.OK(t, stopped.Stop(bounded(t)))
	a := r.producer("a", "compression.type="+c.name, "transactional.id=a."+r.kafkaTopic)
	b := r.producer("b", "compression.type="+c.name, "transactional.id=b."+r.kafkaTopic)
	named := func(key string) record { return record{key: []byte(key), value: []byte(key)} }
	large := func(key string) record { return record{key: []byte(key), value: noise(400_000)} }
	publish := func(key string) { r.publish(&eventbus.Message{Key: key, Body: []byte(key)}) }

	// The two overlap, and each aborts one transaction and commits the next.
	a.do("begin")
	a.send(named("aborted a1"), named("aborted a2"))
	b.do("begin")
	b.send(named("b1"), named("b2"))
	publish("h1")
	a.send(named("aborted a3"))
	b.send(named("b3"))
	a.do("abort")
	publish("h2")
	a.do("begin")
	a.send(named("a4"))
	b.do("commit")
	b.do("begin")
	b.send(named("aborted b4"))
	a.send(named("a5"))
	publish("h3")
	a.do("commit")
	// Some fetches begin inside this aborted transaction, and some hold nothing else.
	for range 4 {
		b.send(large("aborted b5"))
	}
	publish("h4")
	b.send(named("aborted b6"))
	b.do("abort")
	b.do("begin")
	b.send(named("b7"))
	b.do("commit")
	publish("end")

	want := []string{"b1", "b2", "h1", "b3", "h2", "a4", "a5", "h3", "h4", "b7", "end"}
	late, _ := r.subscribe("late")
	for name, delivered := range map[string]*check.Record[*eventbus.Message]{"live": live, "late": late} {
		var keys []string
		for _, m := range awaitBody(t, delivered, "end") {
			keys = append(keys, m.Key)
		}
		check.List(t, "what the group "+name+" got", keys, want...)
	}
	var keys []string
	for _, got := range r.javaReads(len(want)) {
		keys = append(keys, string(got.key))
	}
	check.List(t, "what Java read", keys, want...)
	check.Equal(t, "the stored compression", r.storedCodec(), c.name)
}

// manyKeys have every length modulo four, and bytes that are negative in Java at every place.
func manyKeys() (keys []string) {
	for i := range 100 {
		for _, stem := range []string{"", "order-", "é", "ключ", "注文", "🧾"} {
			keys = append(keys, stem+strconv.Itoa(i), strconv.Itoa(i)+"/"+stem)
		}
		keys = append(keys, strings.Repeat("ÿ", i+1))
	}
	return append(keys, strings.Repeat("k", 1024))
}

func keysAgree(t *testing.T, java *program, partitions int) {
	r := newRig(t, java, kafka.Config{Partitions: partitions})
	keys := manyKeys()
	var msgs []*eventbus.Message
	var records []record
	for _, key := range keys {
		msgs = append(msgs, &eventbus.Message{Key: key, Body: []byte("Holdfast")})
		records = append(records, record{key: []byte(key), value: []byte("Java")})
	}
	r.publish(msgs...)
	r.producer("p").send(records...)

	places, used := map[string]map[string]string{"Holdfast": {}, "Java": {}}, map[string]bool{}
	for _, got := range r.javaReads(2 * len(keys)) {
		places[string(got.value)][string(got.key)], used[got.partition] = got.partition, true
	}
	check.Equal(t, "the partitions in use", len(used), partitions)
	for _, key := range keys {
		if ours, theirs := places["Holdfast"][key], places["Java"][key]; ours != theirs || ours == "" {
			t.Fatalf("Holdfast put the key %q in partition %q, and Java in %q", key, ours, theirs)
		}
	}
}
