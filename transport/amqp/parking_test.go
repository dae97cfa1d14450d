package amqp_test

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// countedLink is the fastest link whose bytes are counted.
var countedLink = field.Profile{Link: faultnet.Shape{RoundTrip: time.Millisecond}}

// liveHeap is the whole process's, so a test that reads it is not parallel.
func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func filled(n, size int) []byte { return bytes.Repeat([]byte{byte(n)}, size) }

// sendSized publishes events with the IDs from up to to, over 16 keys.
func (r *rig) sendSized(p transport.Publisher, from, to, size int) {
	r.Helper()
	var msgs []*transport.Message
	for n := from; n < to; n++ {
		msgs = append(msgs, &transport.Message{ID: strconv.Itoa(n), Topic: "n", Key: strconv.Itoa(n % 16), Body: filled(n, size)})
	}
	r.must(p.Publish(r.ctx(), msgs...))
}

// receiveSized receives what sendSized sent, whole and with each key in order.
func (r *rig) receiveSized(c transport.Consumer, total, size int, each func(*transport.Delivery)) {
	r.Helper()
	last := map[string]int{}
	for range total {
		d, err := c.Receive(r.ctx())
		r.must(err)
		m := d.Message
		n, _ := strconv.Atoi(m.ID)
		if before, seen := last[m.Key]; seen && n != before+16 || !bytes.Equal(m.Body, filled(n, size)) {
			r.Fatalf("event %d, of %d bytes, came after event %d", n, len(m.Body), before)
		}
		last[m.Key] = n
		each(d)
	}
}

func (r *rig) expectNothing(c transport.Consumer) {
	r.Helper()
	if d, err := c.Receive(r.within(200 * time.Millisecond)); err == nil {
		r.Fatalf("received event %s, want nothing", d.Message.ID)
	}
}

func TestLargeEventsStayOutOfMemoryAndCrossTheLinkOnce(t *testing.T) {
	const small, large, size, limit = 64, 96, 256 << 10, 1 << 20
	for _, queueType := range []amqp.QueueType{amqp.Quorum, amqp.Classic} {
		for _, ordered := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,ordered=%t", queueType, ordered), func(t *testing.T) {
				r := newRig(t, rabbittest.Shared(t)).under(countedLink)
				r.cfg.QueueType = queueType
				tr := r.open()
				c, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 256, PrefetchBytes: limit, Ordered: ordered})
				r.must(err)
				other, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "other", Topics: []string{"other"}, Prefetch: 1})
				r.must(err)
				r.sendSized(tr, 0, small, 10)
				r.receiveSized(c, small, 10, func(d *transport.Delivery) { r.settle(d, transport.Ack) })

				heap, down := liveHeap(), r.wire.BytesDown()
				r.sendSized(tr, small, small+large, size)
				r.eventually("the broker has sent them all", func() bool { return r.wire.BytesDown()-down > large*size })
				r.must(tr.Publish(r.ctx(), &transport.Message{Topic: "other"}))
				r.expect(other, "")
				r.eventually("under half of them are in memory", func() bool { return liveHeap()-heap < large*size/2 })

				r.receiveSized(c, large, size, func(d *transport.Delivery) {
					check.Equal(t, "returns", d.Returns, 0)
					r.settle(d, transport.Ack)
				})
				if down = r.wire.BytesDown() - down; down > (large+1)*size {
					t.Errorf("%d bytes of events took %d on the link", large*size, down)
				}
			})
		}
	}
}

func (r *rig) joinBounded(tr transport.Transport, limit int, ordered bool) transport.Consumer {
	r.Helper()
	c, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 100, PrefetchBytes: limit, Ordered: ordered})
	r.must(err)
	return c
}

func TestAConsumerHandsOutAsMuchAsFitsItsBound(t *testing.T) {
	const total, size = 32, 10_000
	r := shared(t)
	tr := r.open()
	c := r.joinBounded(tr, 4*size+size/2, true)
	r.sendSized(tr, 0, total, size)
	var held []*transport.Delivery
	received := 0
	r.receiveSized(c, total, size, func(d *transport.Delivery) {
		held = append(held, d)
		if received++; received == 4 || received == total/2 {
			r.expectNothing(c)
		}
		if len(held) == 4 {
			r.settle(held[0], transport.Ack)
			held = held[1:]
		}
	})
}

func TestAnEventOverTheBoundIsHandledBesideOneThatIsStuck(t *testing.T) {
	r := shared(t)
	tr := r.open()
	c := r.joinBounded(tr, 10_000, false)
	r.send(tr, "stuck")
	r.expect(c, "stuck")
	r.sendSized(tr, 0, 2, 50_000)
	r.receiveSized(c, 2, 50_000, func(d *transport.Delivery) {
		r.expectNothing(c)
		r.settle(d, transport.DeadLetter)
	})
	check.Equal(t, "the copy is whole", bytes.Equal(r.browse(r.name("dead.g"))[1].Body, filled(1, 50_000)), true)
}

func TestParkedEventsComeAgainInOrderAfterACut(t *testing.T) {
	const total, size = 48, 10_000
	r := shared(t)
	tr := r.open()
	c := r.joinBounded(tr, size, true)
	r.sendSized(tr, 0, total, size)
	for range 2 { // a budget that leaked would let nothing in
		d, err := c.Receive(r.ctx())
		r.must(err)
		r.proxy.Cut()
		<-d.Claim.Done()
		r.proxy.Restore()
	}
	r.receiveSized(c, total, size, func(d *transport.Delivery) { r.settle(d, transport.Ack) })
}

func TestParkedEventsAreReleasedBeforeTheAckTimeout(t *testing.T) {
	const size = 10_000
	r := shared(t)
	r.cfg.AckTimeout = time.Second
	tr := r.open()
	c := r.joinBounded(tr, size, false)
	r.sendSized(tr, 0, 4, size)
	r.expect(c, string(filled(0, size)))
	r.cfg.AckTimeout = 0
	// The next in line for room stays, and only a release lets another member have the others.
	r.receiveSized(r.join(r.open()), 2, size, func(*transport.Delivery) {})
}

func TestWithADeliveryLimitNoEventWaitsForRoom(t *testing.T) {
	const n, size = 5, transport.DefaultPrefetchBytes / 4
	r := shared(t)
	bus := r.bus(eventbus.Config{})
	var running atomic.Int32
	sub := eventbus.Subscription{Group: "g", Topics: []string{"n"}, Concurrency: n, DeliveryLimit: 3}
	c, err := bus.Subscribe(r.ctx(), sub, func(ctx context.Context, _ *transport.Message) error {
		running.Add(1)
		<-ctx.Done()
		return ctx.Err()
	})
	r.must(err)
	r.sendSized(r.open(), 0, n, size)
	r.eventually("every delivery that a crash would count against is running", func() bool { return running.Load() == n })
	r.must(c.Abort(r.ctx()))
}

func TestWithNoTemporaryDirectoryEventsAreHandledAndTheCauseIsReported(t *testing.T) {
	r := newRig(t, rabbittest.Shared(t))
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	tr := r.open()
	problems := r.problems(tr)
	c := r.joinBounded(tr, 10_000, false)
	r.sendSized(tr, 0, 20, 10_000)
	r.eventually("it is reported", func() bool { return problems("TMPDIR") == 1 })
	r.receiveSized(c, 20, 10_000, func(d *transport.Delivery) { r.settle(d, transport.Ack) })
}

func TestAnOrderedFeedGivesEverythingBackBeforeTheAckTimeout(t *testing.T) {
	r := shared(t)
	r.cfg.AckTimeout = 2 * time.Second // the broker's is far longer, so only the feed can end this
	bus := r.bus(eventbus.Config{})
	var hung atomic.Bool
	causes, handled := make(chan error, 1), make(chan string, 10)
	sub := eventbus.Subscription{Group: "g", Topics: []string{"n"}, Ordered: true, Partitions: 1, Retry: eventbus.RetryPolicy{Retries: new(0)}}
	_, err := bus.Subscribe(r.ctx(), sub, func(ctx context.Context, m *transport.Message) error {
		if !hung.Swap(true) {
			<-ctx.Done()
			causes <- context.Cause(ctx)
			return ctx.Err()
		}
		handled <- string(m.Body)
		return nil
	})
	r.must(err)
	r.send(bus, "running", "prefetched", "last")
	r.eventually("all are handled", func() bool { return len(handled) >= 3 })
	r.refused(<-causes, "1.8s", "AckTimeout")
	check.List(t, "the order", []string{<-handled, <-handled, <-handled}, "running", "prefetched", "last")
}

func TestIdlePartitionsDoNotKeepTheirLastEventsInMemory(t *testing.T) {
	const total, size = 16, 1 << 20 // a key each, which reaches most of the 8 partitions
	r := newRig(t, rabbittest.Shared(t))
	tr := r.open()
	c, heap := r.joinBounded(tr, 0, true), liveHeap()
	r.sendSized(tr, 0, total, size)
	r.receiveSized(c, total, size, func(d *transport.Delivery) { r.settle(d, transport.Ack) })
	r.eventually("only the publisher's buffers are left", func() bool { return liveHeap()-heap < 6*size })
}
