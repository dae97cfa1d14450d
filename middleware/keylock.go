package middleware

import (
	"context"
	"sync"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// scoped is an ID or a key within one group.
type scoped struct{ group, name string }

// keyLocks lets one handler at a time run for each name. It holds an entry per running handler.
type keyLocks struct {
	mu   sync.Mutex
	held map[scoped]chan struct{}
}

// lock waits for its turn, and fails with ctx's error.
func (l *keyLocks) lock(ctx context.Context, name scoped) (unlock func(), err error) {
	for {
		l.mu.Lock()
		freed, taken := l.held[name]
		if !taken {
			break
		}
		l.mu.Unlock()
		if !pace.Wait(ctx, freed) {
			return nil, ctx.Err()
		}
	}
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[scoped]chan struct{}{}
	}
	freed := make(chan struct{})
	l.held[name] = freed
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, name)
		close(freed)
	}, nil
}
