package buffer

import (
	"sync"

	"github.com/holdfast/holdfast/internal/core/progress"
)

// flight is a batch that the sender is waiting on.
type flight struct {
	first uint64 // the seq of its first event
	meter progress.Meter
}

// headway returns a meter for a caller that waits for confirms, such as the outbox's relay. It moves when its
// events or earlier ones are confirmed, or while a batch of them makes progress. An attempt that fails and is
// made again does not move it.
func (b *Buffer) headway(c *call) progress.Meter {
	var mu sync.Mutex
	var seen *flight
	var reading, moves uint64
	return func() uint64 {
		b.mu.Lock()
		last := b.lastSeq // while c waits for room
		if c.added == len(c.entries) {
			last = c.entries[c.added-1].seq
		}
		confirmed := min(b.newestConfirmed, last)
		b.mu.Unlock()
		mu.Lock()
		defer mu.Unlock()
		if f := b.inFlight.Load(); f != nil && f.first <= last {
			now := f.meter()
			if f == seen && now != reading {
				moves++
			}
			seen, reading = f, now
		}
		return confirmed + moves
	}
}
