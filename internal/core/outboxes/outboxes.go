// Package outboxes holds what watched outboxes have told a bus, so that its health needs no I/O.
package outboxes

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// Board has the latest status of each watched outbox. The zero value is empty. It is safe for concurrent use.
type Board[Status any] struct {
	mu      sync.Mutex
	watches map[*string]Status // by each watch's own copy of its table's name
}

// Add begins a watch of a table.
func (b *Board[Status]) Add(table string) (show func(Status), remove func()) {
	show = func(s Status) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.watches == nil {
			b.watches = map[*string]Status{}
		}
		b.watches[&table] = s
	}
	return show, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watches, &table)
	}
}

// All returns the status of each watch, in the order of the tables' names.
func (b *Board[Status]) All() (all []Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, table := range slices.SortedFunc(maps.Keys(b.watches), func(a, b *string) int { return strings.Compare(*a, *b) }) {
		all = append(all, b.watches[table])
	}
	return all
}
