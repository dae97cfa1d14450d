package eventbus

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/pace"
)

const defaultCloseTimeout = 30 * time.Second

// Close stops the bus in stages: it stops taking deliveries, lets running handlers finish and publish, sends
// the buffered events, and disconnects. It keeps serving each [Function] until the other handlers have
// finished.
//
// Only when ctx ends, or [Config.CloseTimeout] if it has no deadline, does it cancel handlers and drop what
// is still buffered; it then returns an error. Their deliveries go back to the broker without using an
// attempt. Closing twice is fine. A handler must not wait for Close, which waits for it.
func (b *Bus) Close(ctx context.Context) error {
	ctx, cancel := withDefaultTimeout(ctx, b.cfg.CloseTimeout)
	defer cancel()
	return b.closer.Do(ctx, func(ctx context.Context) error {
		err := errors.Join(b.stopSubscriptions(ctx), b.buffer.Close(ctx), b.transport.Close(ctx))
		for _, hook := range b.watchers.close {
			hook()
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.closed = true
		return err
	})
}

// stopSubscriptions is the first stage of Close. The bus still publishes afterwards.
func (b *Bus) stopSubscriptions(ctx context.Context) error {
	return b.stopper.Do(ctx, func(ctx context.Context) error {
		b.mu.Lock()
		close(inside.Of(b).Closing) // under mu, so that no consumer starts after this
		consumers := slices.Collect(maps.Keys(b.consumers))
		b.mu.Unlock()
		return b.stopConsumers(ctx, consumers)
	})
}

func (b *Bus) closing() bool { return pace.Closed(inside.Of(b).Closing) }

// functions is what a closing bus serves.
type functions struct {
	stopping chan struct{}
	routes   []Route // set before stopping is closed
}

// stopConsumers stops those that serve functions last, since the others' handlers may be waiting for a reply.
func (b *Bus) stopConsumers(ctx context.Context, consumers []*Consumer) error {
	var servers, others []*Consumer
	for _, c := range consumers {
		served := slices.DeleteFunc(slices.Clone(c.routes), func(r Route) bool { return !r.answers })
		if b.functions.routes = append(b.functions.routes, served...); len(served) > 0 {
			servers = append(servers, c)
		} else {
			others = append(others, c)
		}
	}
	err := stopAll(ctx, others)
	close(b.functions.stopping)
	return errors.Join(err, stopAll(ctx, servers))
}

func stopAll(ctx context.Context, consumers []*Consumer) error {
	errs := make([]error, len(consumers))
	var stopping sync.WaitGroup
	for i, c := range consumers {
		stopping.Go(func() { errs[i] = c.Stop(ctx) })
	}
	stopping.Wait()
	return errors.Join(errs...)
}

// withDefaultTimeout gives a context that has no deadline one after d.
func withDefaultTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, d)
}
