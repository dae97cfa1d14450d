package contracts

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/transport"
)

// A trial asks something of a bus. One that has a size is tried on the broker at the greatest that bustest accepts, and
// at the next, so the two must agree to the byte.
type trial struct {
	name     string
	from, to int // the sizes
	try      func(ctx context.Context, bus *eventbus.Bus, n int) error
}

const (
	day         = 24 * time.Hour
	trialTopic  = "limits.event"
	unusedTopic = "limits.unused"
	trialTime   = 1_700_000_000

	// overEveryBody is more than any broker takes.
	overEveryBody = 17 << 20
)

var zeros = make([]byte, overEveryBody)

// publishing fixes the ID and the time, whose lengths count.
func publishing(name string, from, to int, edit func(m *eventbus.Message, n int)) trial {
	return trial{name, from, to, func(ctx context.Context, bus *eventbus.Bus, n int) error {
		m := &eventbus.Message{Topic: trialTopic, ID: "id", Time: time.Unix(trialTime, 0)}
		edit(m, n)
		return bus.Publish(eventbus.Confirmed(ctx), m)
	}}
}

func subscribing(name string, from, to int, edit func(s *eventbus.Subscription, n int)) trial {
	return trial{name, from, to, func(ctx context.Context, bus *eventbus.Bus, n int) error {
		s := eventbus.Subscription{Group: fmt.Sprint(strings.ReplaceAll(name, " ", "-"), n), Topics: []string{unusedTopic}, Retry: oneRetry}
		if edit(&s, n); s.Ordered && s.Topics[0] == unusedTopic { // on Kafka, the topic has to have the group's partitions
			s.Topics = []string{"limits." + s.Group}
		}
		c, err := bus.Subscribe(ctx, s, func(context.Context, *eventbus.Message) error { return nil })
		if err != nil {
			return err
		}
		return c.Stop(ctx)
	}}
}

func withHeader(name string) trial {
	return publishing("the header "+name, 0, 0, func(m *eventbus.Message, _ int) { m.Headers = map[string]string{name: "1"} })
}

var sizeTrials = []trial{
	publishing("a body", 0, overEveryBody, func(m *eventbus.Message, n int) { m.Body = zeros[:n] }),
	publishing("a body beside all else", 0, overEveryBody, func(m *eventbus.Message, n int) {
		m.Body, m.Key, m.ContentType, m.CorrelationID, m.Version = zeros[:n], "clé", "text/plain; charset=utf-8", "a b", 7
		m.DeliverAt, m.ExpiresAt = m.Time, time.Unix(2*trialTime, 0)
		m.Headers = map[string]string{"long": strings.Repeat("x", 60_000), "odd name": "é", "ce-type": "theirs", "ce_type": "theirs"}
	}),
	publishing("a header", 0, 70_000, func(m *eventbus.Message, n int) { m.Headers = map[string]string{"h": strings.Repeat("x", n)} }),
	publishing("a header to escape", 0, 35_000, func(m *eventbus.Message, n int) { m.Headers = map[string]string{"h": strings.Repeat("é", n)} }),
}

var otherTrials = []trial{
	publishing("a topic", 1, 256, func(m *eventbus.Message, n int) { m.Topic = strings.Repeat("t", n) }),
	publishing("a topic to escape", 1, 128, func(m *eventbus.Message, n int) { m.Topic = strings.Repeat("é", n) }),
	publishing("a topic with underscores", 1, 128, func(m *eventbus.Message, n int) { m.Topic = strings.Repeat("u_", n) }),
	publishing("a key", 0, 1025, func(m *eventbus.Message, n int) { m.Key = strings.Repeat("\x00", n) }),
	publishing("a priority", 0, 255, func(m *eventbus.Message, n int) { m.Priority = uint8(n) }),
	publishing("days of delay", 0, 4000, func(m *eventbus.Message, n int) { m.DeliverAt = time.Now().Add(time.Duration(n)*day - time.Hour) }),
	publishing("a made-up reply address", 0, 0, func(m *eventbus.Message, _ int) { m.Topic, m.ReplyTo = askedTopic, "somewhere" }),
	withHeader("CC"), withHeader("x-death"), withHeader("x-retry-count"), withHeader("holdfast-slot"), withHeader("x-holdfast-key"),
	withHeader("Nats-Expected-Stream"), withHeader("ce_id"),
	{"a request", 0, 0, request(func(int) int { return 10 })},
	{"a reply in steps of 4 KiB", 0, 512, request(func(n int) int { return n<<12 + 3<<10 })},

	subscribing("a group", 1, 256, func(s *eventbus.Subscription, n int) { s.Group = strings.Repeat("g", n) }),
	subscribing("a group to escape", 1, 256, func(s *eventbus.Subscription, n int) { s.Group = strings.Repeat("$", n) }),
	subscribing("a group that is not ASCII", 1, 128, func(s *eventbus.Subscription, n int) { s.Group = strings.Repeat("é", n) }),
	subscribing("a literal pattern", 1, 256, func(s *eventbus.Subscription, n int) { s.Topics = []string{strings.Repeat("p", n)} }),
	subscribing("a pattern with underscores", 1, 128, func(s *eventbus.Subscription, n int) { s.Topics = []string{strings.Repeat("p_", n)} }),
	subscribing("a long wildcard", 0, 0, func(s *eventbus.Subscription, _ int) { s.Topics = []string{strings.Repeat("é", 120) + ".*"} }),
	subscribing("many wildcards", 0, 0, func(s *eventbus.Subscription, _ int) { s.Topics = []string{"w.#.a.#.b.#.c.*"} }),
	subscribing("order over a wildcard", 0, 0, func(s *eventbus.Subscription, _ int) { s.Ordered, s.Partitions, s.Topics = true, 1, []string{"o.*"} }),
	subscribing("order over two topics", 0, 0, func(s *eventbus.Subscription, _ int) {
		s.Ordered, s.Partitions, s.Topics = true, 1, []string{"o.a", "o.b"}
	}),
	subscribing("order with a breaker", 0, 0, func(s *eventbus.Subscription, _ int) {
		s.Ordered, s.Partitions, s.Breaker = true, 1, &eventbus.Breaker{}
	}),
	subscribing("minutes of retry in place", 1, 8*24*60, func(s *eventbus.Subscription, n int) {
		s.Ordered, s.Partitions, s.Retry = true, 1, eventbus.RetryPolicy{Delays: []time.Duration{time.Duration(n) * time.Minute}}
	}),
	subscribing("days of retry delay", 1, 10, func(s *eventbus.Subscription, n int) {
		s.Retry = eventbus.RetryPolicy{Delays: []time.Duration{time.Duration(n) * day}}
	}),
	subscribing("a delivery limit", 0, 0, func(s *eventbus.Subscription, _ int) { s.DeliveryLimit = 3 }),
	subscribing("a start", 0, 0, func(s *eventbus.Subscription, _ int) { s.Start.Oldest = true }),
}

// natsTrials would take long elsewhere, or need a queue that another program has made.
var natsTrials = []trial{
	subscribing("partitions", 1, 64, func(s *eventbus.Subscription, n int) { s.Ordered, s.Partitions = true, n }),
	subscribing("read-only partitions", 1, 64, func(s *eventbus.Subscription, n int) {
		s.Ordered, s.Partitions, s.ReadOnly = true, n, &eventbus.ReadOnly{}
	}),
}

const askedTopic = "limits.asked"

// filler answers with a text of the size that it is asked for.
var filler = eventbus.NewFunction(eventbus.NewTopic[int](askedTopic), eventbus.NewTopic[string]("limits.answered"))

func request(replySize func(n int) int) func(context.Context, *eventbus.Bus, int) error {
	return func(ctx context.Context, bus *eventbus.Bus, n int) error {
		_, err := filler.Request(ctx, bus, replySize(n))
		return err
	}
}

func verdictOf(err error) string {
	_, remote := errors.AsType[*eventbus.RemoteError](err)
	switch {
	case err == nil:
		return "accepted"
	case remote:
		return "failed in the handler"
	case errors.Is(err, transport.ErrUnsupported):
		return "ErrUnsupported"
	case errors.Is(err, transport.ErrPermanent):
		return "ErrPermanent"
	}
	return err.Error()
}

// withDefaults opens the site's transport in the default namespace, whose length counts in names. No other test uses it.
func withDefaults(r *rig) (_ transport.Transport, trials []trial) {
	trials = append(trials, otherTrials...)
	sized := true
	switch s := r.site.(type) {
	case *rabbitSite:
		s.cfg.Namespace = ""
	case *natsSite:
		trials = append(trials, natsTrials...)
	case *kafkaSite:
		s.cfg.Namespace = ""
		sized = !strings.HasPrefix(s.cluster.Version(), "2.4.") // its message.max.bytes is lower
	}
	if sized {
		trials = append(trials, sizeTrials...)
	}
	tr, err := r.open(r.proxies())
	check.OK(r, err)
	return tr, trials
}

func TestBustestRefusesWhatItsBrokerRefuses(t *testing.T) {
	onEach(t, field.Profile{}, brokers, func(r *rig) {
		tr, trials := withDefaults(r)
		can := tr.Capabilities()
		checkSameCapabilities(r, can, limits.Of(can.System))

		cfg := eventbus.Config{Service: "test", Logger: slog.New(slog.DiscardHandler)}
		actual, err := eventbus.New(tr, cfg)
		check.OK(r, err)
		r.Cleanup(func() { check.OK(r, actual.Close(r.ctx)) })
		imitation := bustest.New(r, bustest.Config{Broker: bustest.Broker(can.System), Bus: cfg}).Bus
		for _, bus := range []*eventbus.Bus{actual, imitation} {
			if r.broker.requests {
				r.subscribe(bus, eventbus.Subscription{Group: "filler"}, filler.Route(bus, func(_ context.Context, n int) (string, error) {
					return strings.Repeat("x", n), nil
				}))
			}
		}

		for _, c := range trials {
			refusedAt := c.from + sort.Search(c.to-c.from+1, func(i int) bool { return c.try(r.ctx, imitation, c.from+i) != nil })
			for n := max(refusedAt-1, c.from); n <= min(refusedAt, c.to); n++ {
				got, want := c.try(r.ctx, imitation, n), c.try(r.ctx, actual, n)
				if verdictOf(got) != verdictOf(want) {
					r.Errorf("%s, at %d: bustest gives %v, and the broker gives %v", c.name, n, got, want)
				}
			}
		}
	})
}

// checkSameCapabilities goes by reflection, so that a capability which is added later is compared too.
func checkSameCapabilities(r *rig, can transport.Capabilities, l *limits.Broker) {
	check.Equal(r, "whether it has replies", l.CheckReply != nil, can.Replies != nil)
	got, want := reflect.ValueOf(l.Can), reflect.ValueOf(can)
	for f := range want.Type().Fields() {
		if kind := f.Type.Kind(); kind != reflect.Interface && kind != reflect.Func {
			check.Equal(r, f.Name, got.FieldByIndex(f.Index).Interface(), want.FieldByIndex(f.Index).Interface())
		}
	}
}
