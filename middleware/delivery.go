package middleware

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Delivery describes the event that is being handled.
type Delivery struct {
	*transport.Message

	// Group is the subscription's group; it is empty for an ephemeral one.
	Group string

	// Ephemeral says that the subscription has no group.
	Ephemeral bool

	// Attempt is 1 the first time, and goes up with each retry.
	Attempt int

	// PostponedAt is when the event was first postponed, if its last delivery ended with [Postpone].
	PostponedAt time.Time

	// DeadAt is when the event was dead-lettered, if this is a replay of it.
	DeadAt time.Time

	// Returns is how often the broker took the event back unsettled since its last attempt, where it counts that.
	Returns int
}

type deliveryKey struct{}

// WithDelivery returns a context that carries d. A bus does this for each delivery; so does whoever
// runs a chain by hand and wants [Retry] to count.
func WithDelivery(ctx context.Context, d Delivery) context.Context {
	return &deliveryContext{ctx, d}
}

// deliveryContext is context.WithValue in one allocation.
type deliveryContext struct {
	context.Context
	delivery Delivery
}

func (c *deliveryContext) Value(key any) any {
	if key == (deliveryKey{}) {
		return &c.delivery
	}
	return c.Context.Value(key)
}

// DeliveryFrom returns the delivery that ctx carries. Without one it returns attempt 1 of an empty
// message, so that a handler can be called directly in a test.
func DeliveryFrom(ctx context.Context) Delivery {
	return carried(ctx, &transport.Message{}) // this small, it is inlined, and each publish saves an allocation
}

func carried(ctx context.Context, none *transport.Message) (d Delivery) {
	if found, ok := ctx.Value(deliveryKey{}).(*Delivery); ok {
		d = *found
	}
	if d.Message == nil {
		d.Message = none
	}
	d.Attempt = max(d.Attempt, 1)
	return d
}
