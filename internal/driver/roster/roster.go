// Package roster keeps a transport's open consumers, to restore them after a reconnect and close them with it.
package roster

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/transport"
)

// Roster is a set of consumers. The zero value is ready.
type Roster[C interface {
	comparable
	transport.Consumer
}] struct {
	mu     sync.Mutex
	closed bool
	open   map[C]struct{}
}

// Add enrols c. After Close it fails with [transport.ErrClosed].
func (r *Roster[C]) Add(c C) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return transport.ErrClosed
	}
	if r.open == nil {
		r.open = map[C]struct{}{}
	}
	r.open[c] = struct{}{}
	return nil
}

// Remove forgets c.
func (r *Roster[C]) Remove(c C) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, c)
}

// All returns the consumers of this moment.
func (r *Roster[C]) All() []C {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.open))
}

// Close closes every consumer at once. They fail only if ctx ends, which the caller's next step reports.
func (r *Roster[C]) Close(ctx context.Context) {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	var leaving sync.WaitGroup
	for _, c := range r.All() {
		leaving.Go(func() { _ = c.Close(ctx) })
	}
	leaving.Wait()
}
