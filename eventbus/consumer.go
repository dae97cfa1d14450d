package eventbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/ready"
	"github.com/holdfast/holdfast/internal/core/shutdown"
	"github.com/holdfast/holdfast/transport"
)

// Consumer is a running subscription.
type Consumer struct {
	stopSignal

	bus       *Bus
	sub       Subscription
	routes    []Route
	defaulted bool
	engine    *consume.Engine
	source    transport.Consumer
	leave     []func() // end its watch for a pause, and its share of a rate
	stopper   shutdown.Once
}

// stopSignal is closed once a consumer has stopped, and its handlers have returned.
type stopSignal = inside.Part[<-chan struct{}]

// Group returns the consumer's group, which is empty if it is ephemeral.
func (c *Consumer) Group() string { return c.sub.Group }

// Stop takes no more deliveries, and waits for running handlers. If ctx ends first, or [Config.CloseTimeout]
// if it has no deadline, it cancels them and returns an error. The group stays in the broker, and continues
// to collect events. Stopping twice is fine. A handler must not wait for Stop, which waits for it.
func (c *Consumer) Stop(ctx context.Context) error {
	ctx, cancel := withDefaultTimeout(ctx, c.bus.cfg.CloseTimeout)
	defer cancel()
	return c.stopper.Do(ctx, func(ctx context.Context) error {
		defer c.bus.forget(c)
		var late error
		if !pace.Wait(ctx, c.engine.Stop()) {
			late = fmt.Errorf("eventbus: cancelled the handlers of group %q: %w", c.sub.Group, ctx.Err())
		}
		c.engine.Cancel()
		return errors.Join(late, c.close(ctx))
	})
}

// Abort is [Consumer.Stop] that cancels the running handlers first. Their deliveries go back to the broker
// without using an attempt. It also hurries a Stop that is under way.
func (c *Consumer) Abort(ctx context.Context) error {
	c.engine.Stop()
	c.engine.Cancel()
	return c.Stop(ctx)
}

func (b *Bus) newConsumer(ctx context.Context, s Subscription, routes []Route) (*Consumer, error) {
	defaulted := s.Group == "" && !s.Ephemeral
	s, err := b.complete(s, routes)
	if err != nil {
		return nil, err
	}
	cfg := consume.Config{
		Group: s.Group, Ephemeral: s.Ephemeral, Ordered: s.Ordered, Concurrency: s.Concurrency, Ready: ready.From(ctx),
		Values: buffer.Confirmed(context.Background()), BatchOf: batchOf(routes), AroundBatch: b.watchers.aroundBatch,
		Timeout: s.Timeout, StuckAfter: s.StuckAfter, MaxHeld: b.maxHeld(), LimitsReturns: s.DeliveryLimit > 0,
		Rate: s.Rate, Breaker: (*consume.Breaker)(s.Breaker), Log: b.monitor.log.add, Report: b.settled,
		Identify: s.Foreign.identifier(routes), ReadOnly: (*consume.ReadOnly)(s.ReadOnly),
		UnmatchedWait: s.UnmatchedWait, Discarded: func() { b.monitor.skipped.Add(1) },
		Redact: func(m *Message) func(string) string { return b.cfg.Redact.View(m).Text },
	}
	if b.cfg.Payload != nil {
		cfg.MaxUnpacked = cmp.Or(s.PrefetchBytes, transport.DefaultPrefetchBytes)
	}
	cfg.Simulator, _ = b.transport.(consume.Simulator)
	if cfg.Chain, cfg.Verdicts, err = b.handleChains(s, routes); err != nil {
		return nil, err
	}
	engine := consume.New(cfg)
	return &Consumer{stopSignal: inside.Keep(engine.Stopped()), bus: b, sub: s, routes: routes, defaulted: defaulted, engine: engine}, nil
}

// maxHeld leaves a delivery that was held back the other half of the broker's patience to be handled in.
func (b *Bus) maxHeld() time.Duration {
	if _, simulated := b.transport.(consume.Simulator); simulated { // it never takes a delivery back
		return 0
	}
	switch b.can.MaxHold {
	case math.MaxInt64:
		return 0
	case 0: // the transport does not say
		return 5 * time.Minute
	}
	return b.can.MaxHold / 2
}

// coordinate has the engine follow its group's pause, and share its rate.
func (c *Consumer) coordinate(ctx context.Context) error {
	s, can := c.sub, c.bus.can
	if s.Ephemeral {
		return nil
	}
	if _, suspends := c.source.(transport.Suspender); !suspends && s.Ordered && s.Breaker != nil && c.bus.maxHeld() > 0 {
		return fmt.Errorf("%w: a Breaker on an Ordered group needs a transport that can suspend a consumer", ErrUnsupported)
	}
	if can.Coordinator == nil || s.ReadOnly != nil {
		return nil
	}
	stop, err := can.Coordinator.WatchPause(ctx, s.Group, c.engine.SetPaused)
	if err != nil {
		return fmt.Errorf("find out whether the group is paused: %w", err)
	}
	if c.leave = append(c.leave, stop); s.Rate == 0 {
		return nil
	}
	broadcast, err := can.Coordinator.Join(ctx, s.Group, c.engine.Hear)
	if err != nil {
		return fmt.Errorf("share the Rate with the group's other members: %w", err)
	}
	c.leave = append(c.leave, broadcast.Close)
	c.engine.Share(broadcast.Send)
	return nil
}

func (c *Consumer) close(ctx context.Context) error {
	for _, leave := range c.leave {
		leave()
	}
	return c.source.Close(ctx)
}
