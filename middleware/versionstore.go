package middleware

import (
	"cmp"
	"context"
	"fmt"
	"sync"
)

// VersionStore keeps the last version that each group handled of each key. It is safe for concurrent use.
type VersionStore interface {
	// Last returns 0 for a key that the group has not handled.
	Last(ctx context.Context, group, key string) (int64, error)

	// Advance records that version was handled. It never moves a key back.
	Advance(ctx context.Context, group, key string, version int64) error
}

// VersionColumn makes a [VersionStore] of a function that reads a version from the user's own data, or
// returns 0 if the key has none. The handler writes the new version, in the same transaction as its work.
type VersionColumn func(ctx context.Context, key string) (int64, error)

// Last calls f.
func (f VersionColumn) Last(ctx context.Context, _, key string) (int64, error) { return f(ctx, key) }

// Advance does nothing: the handler has done it.
func (VersionColumn) Advance(context.Context, string, string, int64) error { return nil }

// MemoryVersions is a [VersionStore] for one process, which forgets when that ends. The zero value is ready.
type MemoryVersions struct {
	// MaxKeys is how many keys it holds. A forgotten key would start again from version 1, so past this
	// it fails new keys instead. Unset is 1,000,000.
	MaxKeys int

	mu   sync.Mutex
	last map[scoped]int64
}

// Last implements [VersionStore].
func (s *MemoryVersions) Last(_ context.Context, group, key string) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, known := s.last[scoped{group, key}]
	if limit := cmp.Or(s.MaxKeys, 1_000_000); !known && len(s.last) >= limit {
		return 0, fmt.Errorf("the memory store is full: MaxKeys is %d; raise it, or use an inbox as the store", limit)
	}
	return last, nil
}

// Advance implements [VersionStore].
func (s *MemoryVersions) Advance(_ context.Context, group, key string, version int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		s.last = map[scoped]int64{}
	}
	name := scoped{group, key}
	s.last[name] = max(s.last[name], version)
	return nil
}
