package bench

import (
	"os"
	"testing"
	"time"
)

// BenchmarkCompare sets Holdfast beside the bare clients and its peers, and prints the table.
func BenchmarkCompare(b *testing.B) {
	onRabbit := func(*testing.B) []contender {
		return []contender{holdfast(openRabbit), bareOnRabbit, watermillOnRabbit, cdkOnRabbit}
	}
	noPeers := func(b *testing.B) []contender { return onRabbit(b)[:2] }
	nats := func(b *testing.B) []contender { return startJetStream(b, 1).onLoopback() }
	kafka := func(b *testing.B) []contender { return startKafka(b, 1).onLoopback() }
	async, oneKey, large := load{size: 256, keys: 1000, async: true}, load{size: 256, keys: 1}, load{size: 16 << 10, keys: 1000}

	var table []comparison
	for _, row := range []struct {
		name  string
		field func(*testing.B) []contender
		do    work
		lines []line
	}{
		{"wait", onRabbit, publishes(usual, 1, 1), []line{{"One caller, waiting for each confirm", rate, 0.95, 0}}},
		{"batch", onRabbit, publishes(usual, 1, batch), []line{{"One caller, batches of 500", rate, 0.95, 10}}},
		{"async", onRabbit, publishes(async, 1, 1), []line{{"One caller, async", rate, 0.95, 10}}},
		{"callers", onRabbit, publishes(usual, 64, 1), []line{{"64 callers, each waiting", rate, 0.9, 1.25}, {"64 callers: client CPU per event", cpu, 1.1, 0}}},
		{"consume", onRabbit, consumes(usual, 30_000), []line{{"Consuming", rate, 0.9, 1.45}}},
		{"latency", onRabbit, delays(usual, 200, 3*time.Second), []line{{"Publish to handler: median", p50, 0, 0}, {"Publish to handler: p99", p99, 0, 0}}},
		{"drain-memory", noPeers, drains(40_000, false), []line{{"Draining from memory", rate, 0, 0}}},
		{"drain-disk", noPeers, drains(40_000, true), []line{{"Draining from disk", rate, 0, 0}}},
		{"one-key", noPeers, publishes(oneKey, 1, batch), []line{{"One key, batches of 500", rate, 0, 0}}},
		{"large", onRabbit, publishes(large, 64, 1), []line{{"16 KiB events, 64 callers", rate, 0, 1}}},
		{"nats-batch", nats, publishes(usual, 1, batch), []line{{"NATS: batches of 500", rate, 0.9, 0}}},
		{"nats-consume", nats, consumes(usual, 100_000), []line{{"NATS: consuming", rate, 0.85, 0}}},
		{"nats-one-key", nats, publishes(oneKey, 1, batch), []line{{"NATS: one key, batches of 500", rate, 0, 0}}},
		{"kafka-batch", kafka, publishes(usual, 1, batch), []line{{"Kafka: batches of 500", rate, 0.8, 0}}},
		{"kafka-consume", kafka, consumes(usual, 200_000), []line{{"Kafka: consuming", rate, 0.8, 0}}},
	} {
		b.Run(row.name, func(b *testing.B) {
			all := race(b, row.field(b), row.do)
			for _, l := range row.lines {
				table = append(table, compare(l, all))
			}
		})
	}
	printComparisons(table)
	if *chart != "" {
		if err := os.WriteFile(*chart, drawChart(table), 0o644); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkFramework shows the bus's own time and allocations, on the memory transport.
func BenchmarkFramework(b *testing.B) {
	table := [][]string{{"On the memory transport", "Events a second", "CPU per event", "Allocations per event"}}
	for _, row := range []struct {
		name, title string
		do          work
	}{
		{"wait", "One caller, waiting", publishes(usual, 1, 1)},
		{"batch", "One caller, batches of 500", publishes(usual, 1, batch)},
		{"callers", "64 callers, each waiting", publishes(usual, 64, 1)},
		{"consume", "Consuming", consumes(usual, 500_000)},
	} {
		b.Run(row.name, func(b *testing.B) {
			samples := race(b, []contender{holdfast(openMemory)}, row.do)[ours]
			table = append(table, []string{row.title, rate.spread(samples), cpu.median(samples), allocs.median(samples)})
		})
	}
	printTable(table)
}
