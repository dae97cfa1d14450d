package bench

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

// site is a running broker, with Holdfast and the bare client as its contenders.
type site struct {
	url    string
	field  []contender                             // they connect to their trial's url
	behind func(*testing.B, *faultnet.Wire) string // returns a URL that leads over the wire
}

var brokers = []struct {
	name  string
	start func(b *testing.B, nodes int) site
}{{"RabbitMQ", startRabbit}, {"NATS", startJetStream}, {"Kafka", startKafka}}

func (s site) onLoopback() []contender { return s.at(s.url) }

// at returns contenders that reach the broker by far when their load says so.
func (s site) at(far string) []contender {
	field := slices.Clone(s.field)
	for i, who := range s.field {
		field[i].open = func(t *trial, l load) client {
			there := *t
			if there.url = s.url; l.far {
				there.url = far
			}
			return who.open(&there, l)
		}
	}
	return field
}

var roundTrips = []time.Duration{2 * time.Millisecond, 10 * time.Millisecond}

// BenchmarkNetwork sets Holdfast, at its defaults, beside the bare clients when the broker is a round trip away.
func BenchmarkNetwork(b *testing.B) {
	table := [][]string{{"Row", "Broker", "Round trip", "Keys", ours, "Bare", "× bare"}}
	database := sync.OnceValue(func() *database { return startDatabase(b) })
	for _, broker := range brokers {
		b.Run(broker.name, func(b *testing.B) {
			s := broker.start(b, 1)
			for _, trip := range roundTrips {
				b.Run(trip.String(), func(b *testing.B) {
					field := s.at(s.behind(b, faultnet.NewWire(faultnet.Shape{RoundTrip: trip})))
					for _, keys := range []int{1000, 0} {
						for _, row := range networkRows(broker.name, trip, load{size: 256, keys: keys, far: true}, database) {
							b.Run(fmt.Sprintf("%s-%d", row.name, keys), func(b *testing.B) {
								c := compare(row.line, race(b, field, row.do))
								table = append(table, []string{
									c.title, broker.name, fmt.Sprint(trip.Milliseconds(), " ms"), map[int]string{0: "none", 1000: "1,000"}[keys],
									c.measure.median(c.all[ours]), c.measure.median(c.all[bare]), c.against(c.toBare, c.bare),
								})
							})
						}
					}
				})
			}
		})
	}
	slices.SortStableFunc(table[1:], func(x, y []string) int { return strings.Compare(y[0], x[0]) })
	printTable(table)
}

type networkRow struct {
	name string
	line line
	do   work
}

func networkRows(broker string, trip time.Duration, l load, db func() *database) []networkRow {
	async, streamTarget := l, 0.9
	if async.async = true; broker == "NATS" && l.keys == 0 {
		streamTarget = 0.7
	}
	backlog := int(200 * time.Second / trip) // about a second's worth
	if broker == "Kafka" {
		backlog = 200_000
	}
	return []networkRow{
		{"wait", line{"Wait for a confirm", p50, 1.1, 0}, waits(l, 500)},
		{"stream", line{"Streaming", rate, streamTarget, 0}, publishes(async, 1, 1)},
		{"outbox", line{"Outbox", rate, 0.5, 0}, relays(db, async, broker == "RabbitMQ")},
		{"consume", line{"Consuming", rate, 0.85, 0}, consumes(l, min(backlog, map[string]int{"RabbitMQ": 30_000, "NATS": 60_000, "Kafka": backlog}[broker]))},
	}
}

// BenchmarkCluster has the loopback rows on three nodes, with a replica on each.
func BenchmarkCluster(b *testing.B) {
	table := [][]string{{"Three nodes", "Row", ours, "Bare", "× bare"}}
	for _, broker := range brokers {
		b.Run(broker.name, func(b *testing.B) {
			field := broker.start(b, 3).onLoopback()
			for _, row := range []networkRow{
				{"wait", line{title: "One caller, waiting", measure: rate}, publishes(usual, 1, 1)},
				{"batch", line{title: "Batches of 500", measure: rate}, publishes(usual, 1, batch)},
				{"consume", line{title: "Consuming", measure: rate}, consumes(usual, map[bool]int{false: 20_000, true: 200_000}[broker.name == "Kafka"])},
			} {
				b.Run(row.name, func(b *testing.B) {
					c := compare(row.line, race(b, field, row.do))
					table = append(table, []string{broker.name, c.title, rate.median(c.all[ours]), rate.median(c.all[bare]), c.toBare.String()})
				})
			}
		})
	}
	printTable(table)
}
