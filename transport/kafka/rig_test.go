package kafka_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// rig is one parallel test with its own fake cluster.
type rig struct {
	*testing.T
	*kafkatest.Fake
	ctx context.Context // only a failing test sees it end
	cfg kafka.Config

	mu       sync.Mutex
	problems []string
}

func newRig(t *testing.T, o kafkatest.FakeOptions) *rig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), 45*time.Second)
	t.Cleanup(cancel)
	c := kafkatest.StartFake(t, o)
	return &rig{T: t, Fake: c, ctx: ctx, cfg: kafka.Config{URLs: c.URLs(), DiscoveryInterval: 200 * time.Millisecond}}
}

func (r *rig) open() *kafka.Transport {
	r.Helper()
	t, err := kafka.New(r.cfg)
	check.OK(r, err)
	t.Observe(transport.Observer{Problem: func(err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.problems = append(r.problems, err.Error())
	}})
	r.Cleanup(func() { _ = t.Close(r.ctx) })
	return t
}

// client returns a client that shares no code with the transport.
func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	r.Helper()
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.Addrs()...))...)
	check.OK(r, err)
	r.Cleanup(c.Close)
	return c
}

// read returns the first n records of a Kafka topic.
func (r *rig) read(topic string, n int) (records []*kgo.Record) {
	r.Helper()
	for c := r.client(kgo.ConsumeTopics(topic)); len(records) < n; {
		fetches := c.PollFetches(r.ctx)
		check.OK(r, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (r *rig) join(t *kafka.Transport, group string, topics ...string) transport.Consumer {
	r.Helper()
	c, err := t.Subscribe(r.ctx, transport.Subscription{Group: group, Topics: topics, Prefetch: 1000, Ephemeral: group == ""})
	check.OK(r, err)
	return c
}

func events(topic, key string, bodies ...string) (msgs []*transport.Message) {
	for _, body := range bodies {
		msgs = append(msgs, &transport.Message{Topic: topic, Key: key, Body: []byte(body)})
	}
	return msgs
}

func (r *rig) send(t *kafka.Transport, topic string, bodies ...string) {
	r.Helper()
	check.OK(r, t.Publish(r.ctx, events(topic, "k", bodies...)...))
}

// spread publishes one event to each partition of a topic that has two.
func (r *rig) spread(t *kafka.Transport, topic string) {
	r.Helper()
	check.OK(r, t.Publish(r.ctx, append(events(topic, "21", "0"), events(topic, "abc", "1")...)...))
}

func (r *rig) receive(c transport.Consumer) *transport.Delivery {
	r.Helper()
	d, err := c.Receive(r.ctx)
	check.OK(r, err)
	return d
}

func (r *rig) ack(d *transport.Delivery) {
	r.Helper()
	check.OK(r, d.Settle(r.ctx, transport.Settlement{Action: transport.Ack}))
}

// expect receives and acknowledges the given bodies, in order, and returns the last event.
func (r *rig) expect(c transport.Consumer, bodies ...string) (m *transport.Message) {
	r.Helper()
	for _, body := range bodies {
		d := r.receive(c)
		if m = d.Message; string(m.Body) != body {
			r.Fatalf("received %.40q on %s, want %.40q", m.Body, m.Topic, body)
		}
		r.ack(d)
	}
	return m
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for tick := time.Tick(5 * time.Millisecond); !done(); <-tick {
		if r.ctx.Err() != nil {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) awaitProblem(text string) {
	r.Helper()
	r.eventually("the observer hears "+strconv.Quote(text), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return strings.Contains(strings.Join(r.problems, "\n"), text)
	})
}
