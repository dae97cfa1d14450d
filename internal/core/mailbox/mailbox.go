// Package mailbox is where a consumer's prefetched deliveries wait to be received.
package mailbox

import (
	"context"
	"sync"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// Box is a FIFO that, unlike a channel, its owner can inspect and empty. The owner bounds it, by the
// subscription's prefetch. It is safe for concurrent use.
type Box[T any] struct {
	mu     sync.Mutex
	items  []T
	closed bool
	ready  chan struct{} // holds a token while a taker may have something to find
}

// New returns an empty box.
func New[T any]() *Box[T] { return &Box[T]{ready: make(chan struct{}, 1)} }

// Put adds an item, unless the box is closed.
func (b *Box[T]) Put(item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.items = append(b.items, item)
		pace.Signal(b.ready)
	}
}

// Take waits for the oldest item. It fails with ctx's error or [transport.ErrClosed].
func (b *Box[T]) Take(ctx context.Context) (T, error) {
	var none T
	for ctx.Err() == nil {
		if item, ok, err := b.pop(); ok || err != nil {
			return item, err
		}
		select {
		case <-b.ready:
		case <-ctx.Done():
		}
	}
	pace.Signal(b.ready) // it may have taken the token that another taker needs
	return none, ctx.Err()
}

func (b *Box[T]) pop() (item T, ok bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		pace.Signal(b.ready)
		return item, false, transport.ErrClosed
	}
	if len(b.items) == 0 {
		return item, false, nil
	}
	item, b.items[0] = b.items[0], item
	if b.items = b.items[1:]; len(b.items) > 0 {
		pace.Signal(b.ready)
	}
	return item, true, nil
}

// Remove takes out the items that match, and returns them in order.
func (b *Box[T]) Remove(match func(T) bool) []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	var kept, removed []T
	for _, item := range b.items {
		if match(item) {
			removed = append(removed, item)
		} else {
			kept = append(kept, item)
		}
	}
	b.items = kept
	return removed
}

// Close discards the items, and fails every Take from now on.
func (b *Box[T]) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.items = true, nil
	pace.Signal(b.ready)
}
