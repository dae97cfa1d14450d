package eventbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/middleware"
)

const (
	maxBatchSize     = 10_000
	defaultBatchWait = 100 * time.Millisecond
	maxBatchWait     = time.Minute
)

// Batch says how many events a batch handler gets at once.
//
// The handler returns nil to acknowledge them all, or [BatchResult] to give each its own result. After any
// other error it must have left no effects, because it is called again with parts of the batch until the
// events at fault are found. Only those use an attempt.
//
// [Subscription.Concurrency] counts batches, and [Subscription.Timeout] bounds each call. Middleware runs
// once for each event. In an ordered group a batch has each key's events in order.
type Batch struct {
	// Size is the most events in a batch, from 1 to 10,000.
	Size int

	// Wait is how long an event waits for its batch to fill, up to a minute. Unset is 100 ms.
	Wait time.Duration
}

// BatchRoute is [Topic.Route] for a handler that takes many events at once. A body that the codec cannot read
// goes to dead letters alone. [BatchDelivery] gives h each event's ID, key and headers.
func (t Topic[T]) BatchRoute(b Batch, h func(context.Context, []T) error) Route {
	if h == nil {
		return t.Route(nil)
	}
	all := newBatch(b, h)
	route := t.Route(func(ctx context.Context, v T) error { return all.Join(ctx, &v) })
	route.batch = all
	return route
}

// SubscribeBatch is [Bus.Subscribe] for a handler that takes many events at once, from all of the topics.
func (b *Bus) SubscribeBatch(ctx context.Context, s Subscription, size Batch, h func(context.Context, []*Message) error) (*Consumer, error) {
	if h == nil {
		return nil, errors.New("eventbus: the handler is nil")
	}
	all := newBatch(size, h)
	route := Route{batch: all, Handler: func(ctx context.Context, m *Message) error { return all.Join(ctx, &m) }}
	return b.subscribe(ctx, s, route.forEach(s.Topics))
}

// BatchResult is what a batch handler returns to give each event its own result: errs has one entry for each,
// in order, and nil is success. Return it as it is. Wrapped, it counts as an error of the whole batch.
//
// In an ordered group, when an event is to be retried, the later events of its key are handled again too,
// whatever their result.
func BatchResult(errs []error) error { return batch.Join(errs) }

// BatchDelivery is [DeliveryFrom] for the event at index i of the batch that ctx's handler was given.
func BatchDelivery(ctx context.Context, i int) Delivery { return DeliveryFrom(BatchContext(ctx, i)) }

// BatchContext returns a batch handler's context for the event at index i alone. It has that event's
// delivery, its trace, and what middleware has added. What is published with it counts as caused by that
// event.
func BatchContext(ctx context.Context, i int) context.Context { return batch.Event(ctx, i) }

// newBatch returns a batch that is joined with a *T, which unlike a T is never a nil interface.
func newBatch[T any](b Batch, h func(context.Context, []T) error) *consume.Batch {
	return &consume.Batch{Size: b.Size, Wait: cmp.Or(b.Wait, defaultBatchWait), Handle: func(ctx context.Context, joined []any) error {
		values := make([]T, len(joined))
		for i, v := range joined {
			values[i] = *v.(*T)
		}
		return h(ctx, values)
	}}
}

// checkBatches returns how many events it takes to fill a batch of each handler.
func (s Subscription) checkBatches(routes []Route) (events int, err error) {
	var seen *consume.Batch
	for _, r := range routes {
		switch b := r.batch; {
		case b == nil || b == seen:
		case b.Size < 1 || b.Size > maxBatchSize:
			return 0, fmt.Errorf("the Batch.Size is %d; it must be from 1 to %d", b.Size, maxBatchSize)
		case b.Wait < 0 || b.Wait > maxBatchWait:
			return 0, fmt.Errorf("the Batch.Wait is %v; it must be from 0 to %v", b.Wait, maxBatchWait)
		case s.DeliveryLimit > 0:
			return 0, fmt.Errorf("the DeliveryLimit is %d, and would count one event's crash against its whole batch; leave it unset with a Batch", s.DeliveryLimit)
		default:
			events, seen = events+b.Size, b
		}
	}
	return events, nil
}

// batchOf returns nil if no route has a batch handler.
func batchOf(routes []Route) func(*Message) *consume.Batch {
	if !slices.ContainsFunc(routes, func(r Route) bool { return r.batch != nil }) {
		return nil
	}
	return func(m *Message) *consume.Batch { return matchRoute(routes, m.Topic).batch }
}

// timeout spares the events of a batch, whose time begins with the call of their handler.
func timeout(d time.Duration, routes []Route) middleware.Handle {
	batchOf := batchOf(routes)
	if batchOf == nil || d == 0 {
		return middleware.Timeout(d)
	}
	return func(next Handler) Handler {
		timed := middleware.Timeout(d)(next)
		return func(ctx context.Context, m *Message) error {
			if batchOf(m) != nil {
				return next(ctx, m)
			}
			return timed(ctx, m)
		}
	}
}
