package bench

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

// heap returns the bytes that are in use.
func heap() float64 {
	runtime.GC()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return float64(mem.HeapAlloc)
}

func mebibytes(bytes float64) string { return figure(bytes/(1<<20)) + " MiB" }

// BenchmarkGrowth compares the time per event at a size and at ten times that.
func BenchmarkGrowth(b *testing.B) {
	table := [][]string{{"What grows", "From", "Time per event", "At ten times", "Ratio; target 1.3", "Heap", "At ten times"}}
	for _, row := range []struct {
		name, title string
		from        int
		do          func(t *trial, size int) (s sample, heap float64)
	}{
		{"held", "Events held in memory", 100_000, holding(false)},
		{"held-disk", "Events held on disk", 100_000, holding(true)},
		{"subscriptions", "Subscriptions", 100, subscribing},
		{"publishers", "Publishers", 100, publishers(openMemory)},
		{"publishers-rabbitmq", "Publishers, on RabbitMQ", 100, publishers(openRabbit)},
		{"keys", "Keys of an ordered group", 10_000, ordering},
		{"outbox", "Rows in an outbox, on PostgreSQL", 20_000, nil},
	} {
		b.Run(row.name, func(b *testing.B) {
			if row.do == nil {
				row.do = relaying(b)
			}
			small, large, heaps := strconv.Itoa(row.from), strconv.Itoa(10*row.from), map[string]float64{}
			all := race(b, []contender{{name: small}, {name: large}}, func(t *trial, who contender) (s sample) {
				size, _ := strconv.Atoi(who.name)
				s, heaps[who.name] = row.do(t, size)
				return s
			})
			each := measure{func(s sample) float64 { return 1e6 / s.rate }, " µs", true}
			table = append(table, []string{
				row.title, figure(float64(row.from)), each.median(all[small]), each.median(all[large]), each.ratio(all[large], all[small]).String(),
				mebibytes(heaps[small]), mebibytes(heaps[large]),
			})
		})
	}
	printTable(table)
}

// counter is a broker that keeps nothing, so that the heap is the buffer's.
type counter struct {
	transport.Transport
	arrived *tally
}

func (c counter) Publish(_ context.Context, msgs ...*transport.Message) error {
	for _, m := range msgs {
		c.arrived.note(m.Body)
	}
	return nil
}

// holding times holding events and then draining them. The heap is measured between the two.
func holding(onDisk bool) func(*trial, int) (sample, float64) {
	return func(t *trial, events int) (sample, float64) {
		arrived := newTally(events)
		o := newOutage(t, func(t *trial) transport.Transport { return counter{openMemory(t), arrived} }, onDisk, events)
		before, watch := heap(), startWatch()
		o.hold(events)
		paused := time.Now()
		held := heap() - before
		watch.began = watch.began.Add(time.Since(paused))
		o.drain()
		arrived.await(t)
		return watch.stop(events), held
	}
}

// subscribing deals events to groups that each have a topic of their own.
func subscribing(t *trial, groups int) (sample, float64) {
	const events = 300_000
	arrived, topics := newTally(events), make([]string, groups)
	before := heap()
	b := newBus(t, openMemory(t), eventbus.Config{}, usual, eventbus.Subscription{})
	for i := range topics {
		topics[i] = fmt.Sprint("topic.", i)
		_, err := b.Subscribe(t.ctx, eventbus.Subscription{Topics: topics[i : i+1]}, func(_ context.Context, m *eventbus.Message) error {
			arrived.note(m.Body)
			return nil
		})
		t.must(err)
	}
	used, watch, msgs := heap()-before, startWatch(), make([]*eventbus.Message, 100)
	for first := 0; first < events; first += len(msgs) {
		for i := range msgs {
			msgs[i] = &eventbus.Message{Topic: topics[(first+i)%groups], Key: usual.key(first + i), Body: usual.body(first + i)}
		}
		t.must(b.Publish(t.ctx, msgs...))
	}
	arrived.await(t)
	return watch.stop(events), used
}

func publishers(open opener) func(*trial, int) (sample, float64) {
	return func(t *trial, callers int) (sample, float64) {
		before := heap()
		s := publishes(usual, callers, 1)(t, holdfast(open))
		return s, heap() - before
	}
}

func ordering(t *trial, keys int) (sample, float64) {
	before := heap()
	s := consumes(load{size: usual.size, keys: keys}, 300_000)(t, contender{ours, func(t *trial, l load) client {
		return newBus(t, openMemory(t), eventbus.Config{}, l, eventbus.Subscription{Ordered: true, Concurrency: 8})
	}})
	return s, heap() - before
}

// BenchmarkLoad shows how the time from publish to handler rises with the load on one RabbitMQ node.
func BenchmarkLoad(b *testing.B) {
	table := [][]string{{"Offered, a second", "Carried", "Median", "p99"}}
	for _, offered := range []int{1000, 5000, 10_000, 15_000, 20_000, 30_000} {
		b.Run(strconv.Itoa(offered), func(b *testing.B) {
			samples := race(b, []contender{holdfast(openRabbit)}, delays(load{size: 256, keys: 1000, async: true}, offered, 2**turn))[ours]
			table = append(table, []string{figure(float64(offered)), rate.median(samples), p50.median(samples), p99.median(samples)})
		})
	}
	printTable(table)
}

// BenchmarkSoak publishes and handles 2,000 events a second on RabbitMQ, with a two-second outage in each
// tenth of the run, and prints the heap after each.
func BenchmarkSoak(b *testing.B) {
	if *soak == 0 {
		b.Skip("give -soak a duration")
	}
	printTable(runTrial(b, func(t *trial) [][]string {
		const perTick, tick, away = 20, 10 * time.Millisecond, 200
		ticks := int(*soak / 10 / tick)
		table, arrived := [][]string{{"After", "Handled", "Heap", "Goroutines"}}, newTally(10*ticks*perTick)
		o := newOutage(t, openRabbit, false, 2*away*perTick)
		var handled atomic.Int64
		o.consume(func(body []byte) { handled.Add(1); arrived.note(body) })
		began := time.Now()
		for tenth := range 10 {
			o.gate.set(transport.Down)
			for i := range ticks {
				time.Sleep(time.Until(began.Add(time.Duration(tenth*ticks+i) * tick))) // a ticker would not make up for a stall
				if i == min(away, ticks/2) {
					o.gate.set(transport.Connected)
				}
				t.must(o.send(t.ctx, (tenth*ticks+i)*perTick, perTick))
			}
			table = append(table, []string{(*soak / 10 * time.Duration(tenth+1)).String(), figure(float64(handled.Load())), mebibytes(heap()), strconv.Itoa(runtime.NumGoroutine())})
		}
		arrived.await(t)
		return table
	}))
}
