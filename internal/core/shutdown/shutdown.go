// Package shutdown lets anything be closed twice, or from two goroutines, and always by a deadline.
package shutdown

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// Once runs a shutdown once. The zero value is ready.
type Once struct {
	once sync.Once
	done chan struct{}
	err  error
}

// Do runs stop with the first caller's context. Later callers wait for its result until theirs ends.
func (o *Once) Do(ctx context.Context, stop func(context.Context) error) error {
	first := false
	o.once.Do(func() { first, o.done = true, make(chan struct{}) })
	if first {
		o.err = stop(ctx)
		close(o.done)
	}
	if !pace.Wait(ctx, o.done) {
		return event.Interrupted(ctx)
	}
	return o.err
}

// Provide adds google/wire's clean-up to the result of a transport's constructor. A bus has closed its
// transport already by the time that this runs, and has reported how that went.
func Provide[T transport.Transport](t T, err error) (T, func(), error) {
	if err != nil {
		return t, nil, err
	}
	return t, func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = t.Close(ctx)
	}, nil
}
