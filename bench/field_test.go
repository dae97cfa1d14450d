package bench

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
)

// remote is a broker of one benchmark's own, behind a proxy.
type remote struct {
	url   string
	proxy *faultnet.Proxy
}

// The remote brokers take bodies up to this size.
const largestBody = 12 << 20

// onEachBroker prints a row for each broker, under the given headings.
func onEachBroker(b *testing.B, headings []string, row func(*testing.B, remote) []string) {
	table := [][]string{append([]string{"Broker"}, headings...)}
	for _, broker := range []struct {
		name  string
		start func(*testing.B) remote
	}{
		{"RabbitMQ", func(b *testing.B) remote {
			node := rabbittest.Start(b, rabbittest.Options{})
			proxy := faultnet.New(b, node.Addr())
			return remote{node.URLVia(proxy.Addr()), proxy}
		}},
		{"NATS", func(b *testing.B) remote {
			proxy := faultnet.New(b, startNATS(b, 1))
			return remote{"nats://" + proxy.Addr(), proxy}
		}},
		{"Kafka", func(b *testing.B) remote {
			links := kafkatest.Start(b, kafkatest.Options{Optimized: true, Config: fmt.Sprintln("message.max.bytes =", largestBody)}).Links(b)
			return remote{links.URLs()[0], links[0]}
		}},
	} {
		b.Run(broker.name, func(b *testing.B) {
			table = append(table, append([]string{broker.name}, row(b, broker.start(b))...))
			b.ReportMetric(0, "ns/op")
		})
	}
	printTable(table)
}

// openURL returns a bus with the default settings, but for large bodies and one partition for each Kafka topic.
func openURL(url string) (_ *eventbus.Bus, closeIt func(), err error) {
	var t transport.Transport
	switch urls := []string{url}; url[0] {
	case 'a':
		t, err = amqp.New(amqp.Config{URLs: urls})
	case 'n':
		t, err = nats.New(nats.Config{URLs: urls, MaxBodyBytes: largestBody})
	default:
		t, err = kafka.New(kafka.Config{URLs: urls, MaxBodyBytes: largestBody, Partitions: 1})
	}
	if err != nil {
		return nil, nil, err
	}
	return eventbus.Provide(t, eventbus.Config{Service: service, Logger: slog.New(slog.DiscardHandler)})
}

func (r remote) open(b *testing.B) *eventbus.Bus {
	bus, closeIt, err := openURL(r.url)
	must(b, err)
	b.Cleanup(closeIt)
	return bus
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }

// BenchmarkReconnect cuts the far link of a busy service for three seconds, and times its recovery.
func BenchmarkReconnect(b *testing.B) {
	onEachBroker(b, []string{"Publishing; target 5 s", "Consuming; target 15 s", "Dropped"}, func(b *testing.B, r remote) []string {
		field.Far.Apply(r.proxy)
		s := startService(b, r.open(b))
		var publishing, consuming []time.Duration
		for range *rounds {
			s.awaitEveryGroup(s.next.Load())
			r.proxy.Cut()
			time.Sleep(3 * time.Second)
			r.proxy.Restore()
			restored, next, before := time.Now(), s.next.Load(), s.bus.Stats()
			check.Eventually(b, "the held events are confirmed", func() bool {
				now := s.bus.Stats()
				return now.Confirmed+now.Dropped >= before.Accepted
			})
			publishing = append(publishing, time.Since(restored))
			s.awaitEveryGroup(next)
			consuming = append(consuming, time.Since(restored))
		}
		s.finish()
		return []string{medianAndWorst(publishing), medianAndWorst(consuming), fmt.Sprintf("%d of %d", s.bus.Stats().Dropped, s.next.Load())}
	})
}

func medianAndWorst(times []time.Duration) string {
	slices.Sort(times)
	return fmt.Sprintf("%s, at worst %s", seconds(times[len(times)/2]), seconds(slices.Max(times)))
}

// busyService has 100 groups with 1,000 topics among them, and publishes 100 events a second to them in turn.
type busyService struct {
	*testing.B
	bus     *eventbus.Bus
	topics  [100][]string
	newest  [100]atomic.Int64 // of the events that each group has handled
	next    atomic.Int64
	handled sync.Map // by number
	stop    context.CancelFunc
	sending errgroup.Group
}

func startService(b *testing.B, bus *eventbus.Bus) *busyService {
	s := &busyService{B: b, bus: bus}
	var subscribing errgroup.Group
	subscribing.SetLimit(10)
	for g := range s.topics {
		ordered := g%10 == 0 // with one topic, since Kafka keeps no order across topics
		for i := 0; i == 0 || i < 11 && !ordered; i++ {
			s.topics[g] = append(s.topics[g], fmt.Sprintf("group%d.topic%d", g, i))
		}
		s.newest[g].Store(-1)
		subscribing.Go(func() error {
			_, err := bus.Subscribe(b.Context(), eventbus.Subscription{Group: fmt.Sprint("g", g), Topics: s.topics[g], Ordered: ordered}, func(_ context.Context, m *eventbus.Message) error {
				s.handled.Store(number(m.Body), true)
				s.newest[g].Store(max(s.newest[g].Load(), int64(number(m.Body))))
				return nil
			})
			return err
		})
	}
	must(b, subscribing.Wait())
	var ctx context.Context
	ctx, s.stop = context.WithCancel(b.Context())
	s.sending.Go(func() error {
		for began := time.Now(); pace.Sleep(ctx, time.Until(began.Add(time.Duration(s.next.Load())*10*time.Millisecond))); {
			n := int(s.next.Add(1) - 1)
			topics := s.topics[n%len(s.topics)]
			s.sending.Go(func() error {
				return bus.Publish(b.Context(), &eventbus.Message{Topic: topics[n/len(s.topics)%len(topics)], Key: usual.key(n), Body: usual.body(n)})
			})
		}
		return nil
	})
	return s
}

func (s *busyService) awaitEveryGroup(from int64) {
	for g := range s.newest {
		check.Eventually(s.B, fmt.Sprint("group ", g, " handles a new event"), func() bool { return s.newest[g].Load() >= from })
	}
}

// finish checks that every event that was not reported as dropped arrives.
func (s *busyService) finish() {
	s.stop()
	must(s.B, s.sending.Wait())
	check.Eventually(s.B, "every event has arrived", func() bool {
		missing := s.next.Load()
		s.handled.Range(func(_, _ any) bool { missing--; return true })
		return missing <= s.bus.Stats().Dropped
	})
}

// BenchmarkThinLink sends five events of 900 kB at 1 Mbit/s, which takes the link 36 s, and then consumes them.
func BenchmarkThinLink(b *testing.B) {
	onEachBroker(b, []string{"Confirmed after", "Sent", "Handled after", "Received", "Outages"}, func(b *testing.B, r remote) []string {
		wire, bus, events := field.Thin.Apply(r.proxy), r.open(b), load{size: 900_000, keys: 1000}
		sub, arrived := eventbus.Subscription{Group: "g", Topics: []string{topic}}, newTally(5)
		handle := func(_ context.Context, m *eventbus.Message) error { arrived.note(m.Body); return nil }
		c, err := bus.Subscribe(b.Context(), sub, handle)
		must(b, err)
		must(b, c.Stop(b.Context()))

		began := time.Now()
		for n := range arrived.seen {
			must(b, bus.Publish(b.Context(), &eventbus.Message{Topic: topic, Key: events.key(n), Body: events.body(n)}))
		}
		check.Eventually(b, "all are confirmed", func() bool { return bus.Stats().Confirmed == 5 })
		confirmed := time.Now()
		_, err = bus.Subscribe(b.Context(), sub, handle)
		must(b, err)
		check.Eventually(b, "all are handled", func() bool { return pace.Closed(arrived.done) })
		megabytes := func(n int) string { return fmt.Sprintf("%.1f MB", float64(n)/1e6) }
		return []string{seconds(confirmed.Sub(began)), megabytes(wire.BytesUp()), seconds(time.Since(confirmed)), megabytes(wire.BytesDown()), fmt.Sprint(bus.Stats().Outages)}
	})
}
