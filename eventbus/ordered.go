package eventbus

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const maxSpare = 256

// keyQueues runs an ordered subscription. The transport keeps each key with one member; this keeps it
// with one goroutine. The prefetch bounds both the deliveries and the goroutines.
//
// Nothing here releases a delivery, which would let the next of its key pass it. What is left unsettled
// goes back in order when the consumer closes or the claim ends.
type keyQueues struct {
	c       *Consumer
	workers *semaphore.Weighted // held for an attempt, and not between two

	handOver chan *transport.Delivery // gives a key to a spare goroutine
	spare    atomic.Int32

	mu      sync.Mutex
	waiting map[string][]*transport.Delivery // has an entry while the key has a goroutine
}

func (c *Consumer) dispatchByKey() {
	q := &keyQueues{c: c, workers: semaphore.NewWeighted(int64(c.sub.Concurrency)), waiting: map[string][]*transport.Delivery{}}
	q.handOver = make(chan *transport.Delivery)
	defer close(q.handOver)
	for {
		d, err := c.source.Receive(c.intake)
		if err != nil {
			return
		}
		if q.join(d.Message.Key, d) {
			continue
		}
		select {
		case q.handOver <- d:
		default:
			c.busy.Go(func() { q.run(d) })
		}
	}
}

// run sees d's key through, and then waits to be given another: a new goroutine's stack is a quarter of the cost.
func (q *keyQueues) run(d *transport.Delivery) {
	for d != nil {
		for key := d.Message.Key; d != nil; d = q.next(key) {
			q.see(d)
		}
		if q.spare.Add(1) <= maxSpare {
			d = <-q.handOver
		}
		q.spare.Add(-1)
	}
}

// join queues d and returns true if its key has a goroutine. Otherwise the caller must start one.
func (q *keyQueues) join(key string, d *transport.Delivery) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue, running := q.waiting[key]
	if len(queue) > 0 && queue[0].Claim.Err() != nil {
		queue = slices.DeleteFunc(queue, func(d *transport.Delivery) bool { return d.Claim.Err() != nil })
	}
	if running {
		queue = append(queue, d)
	}
	q.waiting[key] = queue
	return running
}

func (q *keyQueues) next(key string) (d *transport.Delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := q.waiting[key]
	if len(queue) == 0 {
		delete(q.waiting, key)
		return nil
	}
	d, queue[0], q.waiting[key] = queue[0], nil, queue[1:]
	return d
}

// see sees d through, retrying in place. It gives up only when intake or the claim has ended, and then
// the key's later deliveries give up too.
func (q *keyQueues) see(d *transport.Delivery) {
	c := q.c
	ours := &attemptContext{parent: c.intake, delivery: d}
	defer ours.end()
	for retries := d.Retries; ; {
		o, ran := q.attempt(ours, d, retries)
		switch {
		case !ran:
			return
		case o.Action == transport.Ack:
			c.finish(d, transport.Ack)
			return
		case o.Action == transport.Release:
			pace.Sleep(ours, o.Delay)
		case o.Action == transport.Retry && o.PostponedAt.IsZero():
			c.bus.monitor.count(o)
			retries = o.Retries
			pace.Sleep(ours, o.Delay)
		case c.storeCopy(d, o):
			return
		}
	}
}

func (q *keyQueues) attempt(ours context.Context, d *transport.Delivery, retries int) (o transport.Settlement, ran bool) {
	if !q.workers.TryAcquire(1) && q.workers.Acquire(ours, 1) != nil {
		return o, false
	}
	defer q.workers.Release(1)
	// ours learns of these a moment late, in which this delivery could pass one that has given up.
	if d.Claim.Err() != nil || q.c.intake.Err() != nil {
		return o, false
	}
	return q.c.handle(d, d.Message.Clone(), retries), true
}
