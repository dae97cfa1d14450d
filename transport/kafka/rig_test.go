package kafka_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// rig is one test's way to a cluster.
type rig struct {
	*testing.T
	kafkatest.Links
	fake *kafkatest.Fake // only for a scripted test
	ctx  context.Context // only a failing test sees it end
	cfg  kafka.Config
	wire *faultnet.Wire // nil on loopback

	sent     check.Record[kafkatest.Request] // by the transports
	problems check.Record[string]
}

// newRig is for a parallel test on Apache Kafka or, if there is none, on kfake.
func newRig(t *testing.T) *rig {
	t.Parallel()
	return serialRig(t)
}

// serialRig is newRig for a test that must run alone.
func serialRig(t *testing.T) *rig {
	return rigOn(t, kafkatest.Any(t), kafkatest.Namespace()).under(field.Chosen(t))
}

// onKafka is for a parallel test that kfake cannot serve.
func onKafka(t *testing.T) *rig {
	kafkatest.Jars(t)
	return newRig(t)
}

// scripted is for a parallel test that dictates a broker's answers. It has the default namespace.
func scripted(t *testing.T, o kafkatest.FakeOptions) *rig {
	t.Parallel()
	fake := kafkatest.StartFake(t, o)
	r := rigOn(t, fake.Links, "")
	r.fake = fake
	return r
}

func rigOn(t *testing.T, links kafkatest.Links, namespace string) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, Links: links, ctx: ctx, cfg: kafka.Config{URLs: links.URLs(), Namespace: namespace, DiscoveryInterval: 200 * time.Millisecond}}
	links.Watch(func(request kafkatest.Request) {
		if request.ClientID != "kgo" {
			r.sent.Add(request)
		}
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the observer heard:\n%s", strings.Join(r.problems.All(), "\n"))
		}
	})
	return r
}

// under gives the rig's new connections a profile's link.
func (r *rig) under(p field.Profile) *rig {
	r.wire = p.Apply(r.Links...)
	return r
}

func (r *rig) open() *kafka.Transport {
	r.Helper()
	t, err := kafka.New(r.cfg)
	check.OK(r, err)
	t.Observe(transport.Observer{Problem: func(err error) { r.problems.Add(err.Error()) }, Notice: r.problems.Add})
	r.Cleanup(func() { _ = t.Close(r.ctx) })
	return t
}

func (r *rig) bus() *eventbus.Bus {
	r.Helper()
	bus, closeBus, err := eventbus.Provide(r.open(), eventbus.Config{Logger: new(check.Log).Logger()})
	check.OK(r, err)
	r.Cleanup(closeBus)
	return bus
}

// openApart returns a transport with links of its own to the shared cluster, and the way to cut them.
func (r *rig) openApart() (t *kafka.Transport, cut func()) {
	links, urls := kafkatest.Shared(r).Links(r), r.cfg.URLs
	r.cfg.URLs = links.URLs()
	defer func() { r.cfg.URLs = urls }()
	return r.open(), func() { links.Cut() }
}

// count returns a function that counts the transports' requests of some kinds from now on.
func (r *rig) count(keys ...kmsg.Key) func() int {
	before := len(r.sent.All())
	return func() int {
		return len(slices.DeleteFunc(r.sent.All()[before:], func(sent kafkatest.Request) bool { return !slices.Contains(keys, kmsg.Key(sent.Key())) }))
	}
}

// fetchOffset returns where a request reads a topic's first partition from, if it is a fetch of that topic.
func fetchOffset(request kmsg.Request, topic string) (offset int64, asked bool) {
	if fetch, ok := request.(*kmsg.FetchRequest); ok {
		for _, t := range fetch.Topics {
			if t.Topic == topic {
				return t.Partitions[0].FetchOffset, true
			}
		}
	}
	return 0, false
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
	r.eventually("the observer hears "+strconv.Quote(text), func() bool { return strings.Contains(strings.Join(r.problems.All(), "\n"), text) })
}
