package amqp

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// ackLinger is the longest that an ack waits for others to share its frame.
const ackLinger = 10 * time.Millisecond

// acker batches a channel's acks. One cumulative ack costs a quorum queue far less than many single
// ones, but it covers every earlier tag, so it stops below the oldest unsettled delivery.
type acker struct {
	ch    *amqp091.Channel
	batch int

	mu        sync.Mutex
	unsettled []arrival // by ascending tag
	unsent    []uint64
	acked     bool
	timer     *time.Timer
}

type arrival struct {
	tag  uint64
	time time.Time
}

func newAcker(ch *amqp091.Channel, prefetch int) *acker {
	a := &acker{ch: ch, batch: max(prefetch/4, 1)}
	a.timer = time.AfterFunc(time.Hour, a.flush)
	a.timer.Stop()
	return a
}

func (a *acker) delivered(tag uint64, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unsettled = append(a.unsettled, arrival{tag, now})
}

// longestHeld is how long ago the oldest unsettled delivery arrived, or 0.
func (a *acker) longestHeld() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.unsettled) == 0 {
		return 0
	}
	return max(time.Since(a.unsettled[0].time), 1)
}

// progressed reports whether any delivery has been acknowledged.
func (a *acker) progressed() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.acked
}

func (a *acker) ack(tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settled(tag)
	a.unsent, a.acked = append(a.unsent, tag), true
	switch {
	case len(a.unsent) >= a.batch:
		a.send()
	case len(a.unsent) == 1:
		a.timer.Reset(ackLinger)
	}
}

// reject writes under the lock, so that no cumulative ack can pass it and cover the tag.
func (a *acker) reject(tag uint64, requeue bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settled(tag)
	return a.ch.Reject(tag, requeue)
}

func (a *acker) flush() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.send()
}

func (a *acker) settled(tag uint64) {
	i, found := slices.BinarySearchFunc(a.unsettled, tag, func(a arrival, tag uint64) int { return cmp.Compare(a.tag, tag) })
	switch {
	case !found: // a reject that failed is being tried again
	case i == 0:
		a.unsettled = a.unsettled[1:]
	default:
		a.unsettled = slices.Delete(a.unsettled, i, i+1)
	}
}

// send ignores errors: they mean that the channel is gone, and the broker will deliver again.
func (a *acker) send() {
	a.timer.Stop()
	slices.Sort(a.unsent)
	covered := len(a.unsent)
	if len(a.unsettled) > 0 {
		covered, _ = slices.BinarySearch(a.unsent, a.unsettled[0].tag)
	}
	if covered > 0 {
		_ = a.ch.Ack(a.unsent[covered-1], covered > 1)
	}
	for _, tag := range a.unsent[covered:] {
		_ = a.ch.Ack(tag, false)
	}
	a.unsent = a.unsent[:0]
}
