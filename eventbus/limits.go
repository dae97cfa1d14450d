package eventbus

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// limitDeliveries dead-letters an event that has crashed too many processes.
func limitDeliveries(limit int) middleware.Handle {
	return func(next Handler) Handler {
		if limit == 0 {
			return next
		}
		return func(ctx context.Context, m *Message) error {
			if returns := DeliveryFrom(ctx).Returns; returns >= limit {
				return Permanent(fmt.Errorf("delivered %d times without being settled; the DeliveryLimit is %d", returns, limit))
			}
			return next(ctx, m)
		}
	}
}

// limitDelays dead-letters an event whose next attempt is further off than the broker can wait. It goes outside retry.
func (b *Bus) limitDelays(s Subscription) middleware.Handle {
	return func(next Handler) Handler {
		return func(ctx context.Context, m *Message) error {
			if err := next(ctx, m); err != nil {
				return b.checkDelay(err, s.Ordered, s.ReadOnly != nil)
			}
			return nil
		}
	}
}

func (b *Bus) checkDelay(err error, ordered, readOnly bool) error {
	o, longest := middleware.Settlement(err, 1), b.can.MaxDelay
	if readOnly || ordered && o.PostponedAt.IsZero() {
		longest = b.can.MaxHold
	}
	if o.Action == transport.Retry && o.Delay > longest {
		return Permanent(fmt.Errorf("a retry after %v is beyond this transport's longest delay of %v: %w", o.Delay, longest, err))
	}
	return err
}
