package interop

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport/kafka"
)

// record is a Kafka record as Java has it. A nil key or value is null.
type record struct {
	key, value []byte
	headers    map[string]string
	partition  string // of one that was read
}

// String is short whatever the value's size, and differs for records that differ.
func (r record) String() string {
	value := fmt.Sprintf("%q", r.value)
	if len(r.value) > 40 {
		value = fmt.Sprintf("%d bytes with the hash %.6x", len(r.value), sha256.Sum256(r.value))
	}
	return fmt.Sprintf("key %q (null: %t), value %s (null: %t), headers %q", r.key, r.key == nil, value, r.value == nil, r.headers)
}

func toField(b []byte) string {
	if b == nil {
		return "null"
	}
	return hex.EncodeToString(b)
}

func fromField(t *testing.T, field string) []byte {
	t.Helper()
	if field == "null" {
		return nil
	}
	b, err := hex.DecodeString(field)
	check.OK(t, err)
	return b
}

// startJava runs testdata/Client.java, which the JVM compiles against the broker's own jars.
func startJava(t *testing.T) *program {
	t.Helper()
	return startProgram(t, "Java", exec.Command("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-Xlog:disable", "-Djava.io.tmpdir="+t.TempDir(), "-cp", filepath.Join(kafkatest.Jars(t), "*"),
		"testdata/Client.java", kafkatest.Shared(t).Nodes[0].Addr()))
}

// rig is a new topic that Holdfast and Java both use.
type rig struct {
	t          *testing.T
	java       *program
	bus        *eventbus.Bus
	kafkaTopic string
}

func newRig(t *testing.T, java *program, cfg kafka.Config) *rig {
	t.Helper()
	cfg.URLs, cfg.Namespace = kafkatest.Shared(t).URLs(), kafkatest.Namespace()
	tr, err := kafka.New(cfg)
	check.OK(t, err)
	bus, closeBus, err := eventbus.Provide(tr, eventbus.Config{Service: "shop", Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))})
	check.OK(t, err)
	t.Cleanup(closeBus)
	return &rig{t: t, java: java, bus: bus, kafkaTopic: cfg.Namespace + "__topic." + topic}
}

func (r *rig) publish(msgs ...*eventbus.Message) {
	r.t.Helper()
	for _, m := range msgs {
		m.Topic = topic
	}
	check.OK(r.t, r.bus.Publish(eventbus.Confirmed(bounded(r.t)), msgs...))
}

// subscribe collects a group's events. It creates the topic, as publish does and Java must not.
func (r *rig) subscribe(group string) (*check.Record[*eventbus.Message], *eventbus.Consumer) {
	r.t.Helper()
	var got check.Record[*eventbus.Message]
	c, err := r.bus.Subscribe(bounded(r.t), eventbus.Subscription{Group: group, Topics: []string{topic}}, func(_ context.Context, m *eventbus.Message) error {
		got.Add(m.Clone())
		return nil
	})
	check.OK(r.t, err)
	return &got, c
}

// producer is one of Java's.
type producer struct {
	rig  *rig
	name string
}

func (r *rig) producer(name string, settings ...string) producer {
	r.t.Helper()
	p := producer{r, name}
	p.do("open", settings...)
	r.t.Cleanup(func() { p.do("close") })
	return p
}

func (p producer) do(command string, args ...string) {
	p.rig.t.Helper()
	p.rig.java.do(p.rig.t, append([]string{command, p.name}, args...)...)
}

// send returns once the broker has the records, in one batch for each partition.
func (p producer) send(records ...record) {
	p.rig.t.Helper()
	for _, r := range records {
		fields := []string{p.rig.kafkaTopic, toField(r.key), toField(r.value)}
		for name, value := range r.headers {
			fields = append(fields, hex.EncodeToString([]byte(name)), hex.EncodeToString([]byte(value)))
		}
		p.do("send", fields...)
	}
	p.do("flush")
}

// javaReads returns the first n records, or a few more, that a read_committed consumer gets.
func (r *rig) javaReads(n int) (records []record) {
	r.t.Helper()
	for _, fields := range r.java.do(r.t, "read", r.kafkaTopic, strconv.Itoa(n)) {
		got := record{partition: fields[0], key: fromField(r.t, fields[1]), value: fromField(r.t, fields[2]), headers: map[string]string{}}
		for i := 3; i < len(fields); i += 2 {
			got.headers[string(fromField(r.t, fields[i]))] = string(fromField(r.t, fields[i+1]))
		}
		records = append(records, got)
	}
	if len(records) < n {
		r.t.Fatalf("Java read %d of %d records: %v", len(records), n, records)
	}
	return records
}

// storedCodec returns the compression of the topic's first batch. Neither client tells it.
func (r *rig) storedCodec() string {
	r.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(kafkatest.Shared(r.t).Nodes[0].Addr()), kgo.ConsumeTopics(r.kafkaTopic))
	check.OK(r.t, err)
	defer client.Close()
	fetches := client.PollRecords(bounded(r.t), 1)
	check.OK(r.t, fetches.Err())
	return codecs[fetches.Records()[0].Attrs.CompressionType()].name
}
