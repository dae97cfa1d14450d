package nats

import (
	"sync"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// budget counts the bytes that several feeds have of one limit. The zero value is ready.
type budget struct {
	mu      sync.Mutex
	used    int
	waiting map[chan<- struct{}]struct{}
}

// room returns what is left of limit. If nothing is, wake gets a signal when some bytes are given back.
func (b *budget) room(limit int, wake chan<- struct{}) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used < limit {
		return limit - b.used
	}
	if b.waiting == nil {
		b.waiting = map[chan<- struct{}]struct{}{}
	}
	b.waiting[wake] = struct{}{}
	return 0
}

// add takes n bytes, or gives them back if n is negative.
func (b *budget) add(n int) {
	if n == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used += n; n < 0 && len(b.waiting) > 0 {
		for wake := range b.waiting {
			pace.Signal(wake)
		}
		clear(b.waiting)
	}
}
