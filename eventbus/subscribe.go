package eventbus

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/middleware"
)

// Subscribe runs h for the subscription's events until Stop or Close. A new group gets the events that
// are published after Subscribe returns, unless it has a Start. ctx bounds the set-up only.
//
// What h publishes with its context is confirmed before Publish returns. That context is cancelled
// if the broker takes the delivery back, or if Stop or Close runs out of time.
func (b *Bus) Subscribe(ctx context.Context, s Subscription, h Handler) (*Consumer, error) {
	if h == nil {
		return nil, errors.New("eventbus: the handler is nil")
	}
	return b.subscribe(ctx, s, Route{Handler: h}.forEach(s.Topics))
}

func (b *Bus) subscribe(ctx context.Context, s Subscription, routes []Route) (*Consumer, error) {
	c, err := b.join(ctx, s, routes)
	if err != nil {
		return nil, fmt.Errorf("eventbus: subscribe to %.255q: %w", s.Topics[:min(len(s.Topics), 10)], err)
	}
	return c, nil
}

// handleChains returns the handler with all of its middleware, and the middleware that judges an attempt whose handler has ended
// its goroutine.
func (b *Bus) handleChains(s Subscription, routes []Route) (whole, verdicts Handler, err error) {
	retry, err := middleware.Retry(s.Retry)
	if err != nil {
		return nil, nil, err
	}
	outer := slices.Concat(b.watchers.handle, []middleware.Handle{
		middleware.LogHandled(b.logging()), limitDeliveries(s.DeliveryLimit), b.limitDelays(s), retry,
	})
	answer := b.answerFailures(routes)
	verdicts = middleware.ChainHandle(consume.Crashed, append(slices.Clip(outer), answer)...)
	if s.DiscardUnmatched {
		outer = append(outer, b.discardUnmatched(routes))
	}
	inner := []middleware.Handle{
		answer, middleware.SkipExpired(), consume.Concealing, middleware.Recover(), b.unpack(routes), s.Foreign.unwrap(), timeout(s.Timeout, routes),
	}
	whole = middleware.ChainHandle(router(routes), slices.Concat(outer, inner, b.cfg.HandleMiddleware, s.Middleware)...)
	return whole, verdicts, nil
}

func (b *Bus) join(ctx context.Context, s Subscription, routes []Route) (*Consumer, error) {
	c, err := b.newConsumer(ctx, s, routes)
	if err != nil {
		return nil, err
	}
	if err := b.reserve(c); err != nil {
		return nil, err
	}
	if c.source, err = b.transport.Subscribe(ctx, c.sub.request(routes)); err == nil {
		if err = c.coordinate(ctx); err == nil {
			err = b.start(c)
		}
		if err != nil {
			err = errors.Join(err, c.close(ctx))
		}
	}
	if err != nil {
		b.forget(c)
		return nil, err
	}
	return c, nil
}

// reserve claims c's default group. Two handlers that shared one by accident would each get half of
// the events.
func (b *Bus) reserve(c *Consumer) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closing() {
		return ErrClosed
	}
	if !c.defaulted {
		return nil
	}
	if _, taken := b.defaulted[c.sub.Group]; taken {
		return fmt.Errorf("the default group %q already has a handler on this bus; give one of them a Group", c.sub.Group)
	}
	b.defaulted[c.sub.Group] = struct{}{}
	return nil
}

func (b *Bus) start(c *Consumer) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closing() {
		return ErrClosed
	}
	b.consumers[c] = struct{}{}
	c.engine.Start(c.source)
	return nil
}

func (b *Bus) forget(c *Consumer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.consumers, c)
	if c.defaulted {
		delete(b.defaulted, c.sub.Group)
	}
}
