package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
)

var errTakenBack = event.Unavailable(errors.New("this member no longer has the delivery's partition"))

// entry is a fetched record that is not settled.
type entry struct {
	record
	topic       string
	retries     int
	postponedAt time.Time
	deadAt      time.Time // zero unless it is a replay, or a retry of one
	due         time.Time // it is not delivered before this
}

// claim is one spell of reading a partition.
type claim struct {
	partition
	*lane
	hungry    chan struct{} // holds a token when the queue has run low
	committed position      // belongs to the member
	began     time.Time

	// The lane's mu guards these.
	queue   []*entry // by offset: up to two fetches, and those that were released
	out     map[*delivery]struct{}
	timers  map[*entry]*time.Timer // for entries that are not due
	low     int                    // the bytes of queue at which to fetch, so that the next records come before it is empty
	next    position               // to fetch from
	bytes   int                    // of queue
	counted int                    // those of them that the budget counts
	offered bool                   // it is in c.ready
}

// claim begins to read p at a position.
func (l *lane) claim(p partition, from position) *claim {
	cl := &claim{
		partition: p, lane: l, next: from, committed: position{-1, noEpoch}, began: time.Now(),
		hungry: make(chan struct{}, 1), out: map[*delivery]struct{}{}, timers: map[*entry]*time.Timer{},
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.claims = append(l.claims, cl)
	l.c.workers.Go(func() { cl.fill(from) })
	return cl
}

// fill fetches whenever the queue is low, until the claim ends.
func (cl *claim) fill(from position) {
	sorter, pauses, failures := cl.c.sorter(cl.partition), pace.Backoff(), 0
	at := cursor{partition: cl.partition, position: from, checked: noEpoch, budget: cl.c.budget}
	if own := cl.c.own[cl.topic]; own != nil {
		at.deletions, at.seen = &own.deletions, own.deletions.Load()
	}
	for {
		s, err := cl.c.t.loop.Await(cl.ctx)
		if err != nil {
			return
		}
		limit, err := cl.c.fences.await(cl.ctx, s, cl.partition, at.offset)
		if err != nil {
			continue // the session or the claim has ended
		}
		at.bytes = cl.c.fetchSize(cl.topic)
		got, jumped, err := at.read(cl.ctx, s)
		got.cut(limit)
		if jumped != nil {
			cl.c.report(s, jumped.why)
			cl.mu.Lock()
			cl.low, got.next = 0, jumped.to // what was fetched ahead goes out first, which keeps the queue in order
			cl.mu.Unlock()
		}
		var entries []*entry
		if err == nil {
			entries, err = sorter.sort(cl.ctx, s, got.records)
		}
		if err != nil {
			cl.c.budget.add(queued, -got.size)
			if failures++; worthReporting(failures, err) && cl.ctx.Err() == nil {
				cl.c.complain(s, fmt.Errorf("%v is not being consumed: %w", cl.partition, err))
			}
			pace.Sleep(cl.ctx, pauses.NextBackOff())
			continue
		}
		at.position, failures = got.next, 0
		pauses.Reset()
		fed := cl.add(entries, got.next, at.bytes)
		cl.c.budget.add(queued, -got.size) // the claim counts them now
		for next := got.next; fed && cl.ctx.Err() == nil; fed = cl.add(nil, next, 0) {
			pace.Wait(cl.ctx, cl.hungry)
		}
	}
}

// fetchSize returns how much to fetch from one partition of a topic. A partition gives one fetch for each round trip,
// so a consumer of few takes more from each. A claim that cannot deliver holds two fetches outside the budget.
func (c *consumer) fetchSize(topic string) int {
	size, partitions := int64(maxPartitionBytes), int64(0)
	for name, count := range *c.topics.Load() {
		if c.own[name] == nil && count > 0 {
			partitions += int64(count)
			size = min(size, c.budget.limit/(4*partitions))
		}
		if size <= partitionBytes || c.own[topic] != nil {
			return partitionBytes
		}
	}
	return int(size)
}

// add queues what was fetched, and reports whether the queue has enough for now.
func (cl *claim) add(entries []*entry, next position, low int) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.queue, cl.next = append(cl.queue, entries...), next
	for _, e := range entries {
		cl.bytes += e.weight
	}
	if len(entries) > 0 {
		cl.low = low
	}
	cl.offer()
	return cl.bytes > cl.low
}

// offer lets Receive find the claim once its first entry is due. It needs mu held.
func (cl *claim) offer() {
	defer cl.recount()
	if cl.offered || len(cl.queue) == 0 || !cl.open() {
		return
	}
	first := cl.queue[0]
	var wait time.Duration
	if !first.due.IsZero() {
		wait = time.Until(first.due)
	}
	if wait <= 0 {
		cl.offered = true
		cl.c.ready.Put(cl)
	} else if cl.timers[first] == nil {
		cl.after(first, wait, cl.offer)
	}
}

// recount has the budget count the queue for as long as Receive can take from it. It needs mu held.
func (cl *claim) recount() {
	was := cl.counted
	if cl.counted = 0; cl.offered {
		cl.counted = cl.bytes
	}
	cl.c.budget.add(queued, cl.counted-was)
}

// after runs then, with mu held, unless the claim ends first. It needs mu held.
func (cl *claim) after(e *entry, wait time.Duration, then func()) {
	cl.timers[e] = time.AfterFunc(wait, func() {
		cl.mu.Lock()
		defer cl.mu.Unlock()
		if cl.ctx.Err() == nil {
			delete(cl.timers, e)
			then()
		}
	})
}

// take returns the next delivery, or nil. It is for one who has a slot, and took cl from c.ready.
func (cl *claim) take() *delivery {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.c.suspended.Load() && cl.ctx.Err() == nil { // it stays offered, so that the budget goes on counting it
		cl.c.ready.Put(cl)
		return nil
	}
	cl.offered = false
	defer cl.offer()
	if !cl.open() || !cl.c.budget.admit(cl.queue[0].weight) {
		return nil
	}
	cl.unsettled++
	cl.bytes -= cl.queue[0].weight
	d := &delivery{claim: cl, entry: cl.queue[0], spell: cl.presentSpell()}
	cl.queue[0], cl.out[d] = nil, struct{}{}
	if cl.queue = cl.queue[1:]; cl.bytes <= cl.low {
		pace.Signal(cl.hungry)
	}
	return d
}

// settle frees d's slot, and runs then with mu held. It fails if the claim has ended.
func (cl *claim) settle(d *delivery, then func()) error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if err := context.Cause(d.spell.ctx); err != nil {
		return err
	}
	delete(cl.out, d)
	cl.unsettled--
	cl.c.freeSlots(1)
	if then != nil {
		then()
	}
	for _, other := range cl.claims { // the lane may have been full
		other.offer()
	}
	cl.c.budget.add(unsettled, -d.weight)
	if cl.draining && cl.unsettled == 0 {
		pace.Signal(cl.c.changed)
	}
	return nil
}

// requeue needs mu held.
func (cl *claim) requeue(e *entry) {
	i, _ := slices.BinarySearchFunc(cl.queue, e.offset, func(e *entry, offset int64) int { return cmp.Compare(e.offset, offset) })
	cl.queue, cl.bytes = slices.Insert(cl.queue, i, e), cl.bytes+e.weight
	cl.offer()
}

// position is what to commit: all before it is settled.
func (cl *claim) position() position {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	at := cl.next
	lower := func(e *entry) {
		if e.offset < at.offset {
			at = position{e.offset, e.epoch}
		}
	}
	for _, e := range cl.queue { // the first is not the lowest if it was released after a jump
		lower(e)
	}
	for d := range cl.out {
		lower(d.entry)
	}
	return at
}
