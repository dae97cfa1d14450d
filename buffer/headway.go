package buffer

import (
	"sync"

	"github.com/holdfast/holdfast/internal/core/progress"
)

// headway returns a meter for a caller that waits for confirms, such as the outbox's relay. It moves when its
// events or earlier ones are confirmed, or while the oldest batch of them makes progress. An attempt that fails and is
// made again does not move it.
func (b *Buffer) headway(c *call) progress.Meter {
	var mu sync.Mutex
	var seen *flight
	var reading, moves uint64
	return func() uint64 {
		b.mu.Lock()
		last := b.lastSeq // while c waits for room
		if c.added == len(c.entries) {
			last = c.entries[c.added-1].Seq
		}
		confirmed := min(b.newestConfirmed, last)
		var f *flight
		if len(b.senders.flights) > 0 {
			f = b.senders.flights[0]
		}
		b.mu.Unlock()
		mu.Lock()
		defer mu.Unlock()
		if f != nil && f.first <= last {
			now := progress.Of(f.ctx)()
			if f == seen && now != reading {
				moves++
			}
			seen, reading = f, now
		}
		return confirmed + moves
	}
}
