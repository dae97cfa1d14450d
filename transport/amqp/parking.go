package amqp

import (
	"fmt"
	"time"
)

// RabbitMQ sends a consumer its whole prefetch, whatever the size, and nothing else can hold it back:
//
//   - It does not implement prefetch_size or channel.flow, and basic.qos applies only to later consumers. The global
//     kind does change a live one, but not on a quorum queue.
//   - A socket that is not read stalls every group on the connection.
//   - Giving the excess back, to fetch it with a smaller prefetch, costs a second transfer and breaks the order: a
//     quorum queue puts what is returned behind what was returned before, so one more lost connection would move
//     the oldest events to the back.
//
// So a feed parks what does not fit in the budget, with the bodies in temporary files, until there is room.

// warnPause is how often a feed reports that it cannot spill.
const warnPause = 30 * time.Second

// admit passes a new delivery to the consumer, or parks it.
func (f *feed) admit(d *delivery) {
	if f.behind.Load() == 0 && f.account.tryTake(d.size) {
		f.consumer.box.Put(d)
		return
	}
	if err := d.spill(f.link, &f.spilled); err != nil && time.Since(f.warned) > warnPause {
		f.warned = time.Now()
		f.consumer.t.hub.Problem(fmt.Errorf("events of queue %q are in memory beyond PrefetchBytes: %w", f.queue, err))
	}
	f.behind.Add(1)
	f.parked.Put(d)
}

// unpark passes parked deliveries to the consumer as there is room, until the claim ends.
func (f *feed) unpark() {
	for {
		d, err := f.parked.Take(f.claim)
		if err != nil {
			return
		}
		if !f.account.take(f.claim, d.size) {
			d.discard()
			return
		}
		if err := d.load(); err != nil {
			f.revoke(err)
			return
		}
		f.consumer.box.Put(d)
		f.behind.Add(-1)
	}
}

// withdraw takes out those of the feed's waiting deliveries that match, oldest first, and frees their room.
func (f *feed) withdraw(match func(*delivery) bool) []*delivery {
	admitted := f.consumer.box.Remove(func(d *delivery) bool { return d.feed == f && match(d) })
	parked := f.parked.Remove(match)
	for _, d := range admitted {
		f.account.free(d.size)
	}
	for _, d := range parked {
		d.discard()
		f.behind.Add(-1)
	}
	return append(admitted, parked...)
}
