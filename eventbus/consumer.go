package eventbus

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/shutdown"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// Consumer is a running subscription.
type Consumer struct {
	bus       *Bus
	sub       Subscription
	defaulted bool
	handler   Handler
	source    transport.Consumer

	intake     context.Context // ends when Stop begins
	stopIntake context.CancelFunc
	work       context.Context // ends when Stop runs out of time
	cancelWork context.CancelFunc
	busy       sync.WaitGroup // the workers, and the settlements that they left waiting
	stopper    shutdown.Once
}

// Group returns the consumer's group, which is empty if it is ephemeral.
func (c *Consumer) Group() string { return c.sub.Group }

// Stop takes no more deliveries, and waits for running handlers. If ctx ends first, or
// [Config.CloseTimeout] if it has no deadline, it cancels them and returns an error. The group stays
// in the broker, and goes on collecting events. Stopping twice is fine. A handler must not wait for
// Stop, which waits for it.
func (c *Consumer) Stop(ctx context.Context) error {
	ctx, cancel := withDefaultTimeout(ctx, c.bus.cfg.CloseTimeout)
	defer cancel()
	return c.stopper.Do(ctx, func(ctx context.Context) error {
		defer c.bus.forget(c)
		c.stopIntake()
		idle := make(chan struct{})
		go func() { c.busy.Wait(); close(idle) }()
		var late error
		if !pace.Wait(ctx, idle) {
			late = fmt.Errorf("eventbus: cancelled the handlers of group %q: %w", c.sub.Group, ctx.Err())
		}
		c.cancelWork()
		return errors.Join(late, c.source.Close(ctx))
	})
}

// Abort is [Consumer.Stop] that cancels the running handlers first. Their deliveries go back to the
// broker at no cost of an attempt. It also hurries a Stop that is under way.
func (c *Consumer) Abort(ctx context.Context) error {
	c.stopIntake()
	c.cancelWork()
	return c.Stop(ctx)
}

func (c *Consumer) start() {
	c.work, c.cancelWork = context.WithCancel(buffer.Confirmed(context.Background()))
	c.intake, c.stopIntake = context.WithCancel(context.Background())
	if c.sub.Ordered {
		c.busy.Go(c.dispatchByKey)
		return
	}
	for range c.sub.Concurrency {
		c.busy.Go(c.worker)
	}
}

func (c *Consumer) worker() {
	for {
		d, err := c.source.Receive(c.intake)
		if err != nil {
			return
		}
		c.settle(d, c.handle(d, d.Message, d.Retries))
	}
}

// handle runs one attempt at d, after the given number of failed ones. The handler is given m.
func (c *Consumer) handle(d *transport.Delivery, m *Message, retries int) transport.Settlement {
	ctx := &attemptContext{parent: c.work, delivery: d}
	defer ctx.end()
	if err := c.handler(c.withDelivery(ctx, d, m, retries+1), m); err != nil {
		return c.failure(err, m, retries+1)
	}
	return transport.Settlement{Action: transport.Ack}
}

func (c *Consumer) withDelivery(ctx context.Context, d *transport.Delivery, m *Message, attempt int) context.Context {
	return middleware.WithDelivery(ctx, Delivery{
		Message: m, Group: c.sub.Group, Ephemeral: c.sub.Ephemeral, Attempt: attempt,
		PostponedAt: d.PostponedAt, DeadAt: d.DeadAt, Returns: d.Returns,
	})
}

func (c *Consumer) failure(err error, m *Message, attempt int) transport.Settlement {
	o := middleware.Settlement(err, attempt)
	o.Cause = c.bus.cfg.Redact.View(m).Text(o.Cause)
	return o
}

func (c *Consumer) describe(d *transport.Delivery, more ...any) []any {
	return append([]any{"topic", d.Message.Topic, "id", d.Message.ID, "group", c.sub.Group}, more...)
}
