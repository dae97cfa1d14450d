package bustest

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// maxAttempts at one event in one group leaves room for a version gate's 600 postponements.
const maxAttempts = 1000

// Watch gives the broker the first middleware of the handle chain, and one of the publish chain.
func (b *broker) Watch(w middleware.Watched) middleware.Hooks {
	publish := func(next transport.Publisher) transport.Publisher { return b.cutPublish(b.blamePublish(next)) }
	return middleware.Hooks{Publish: publish, Settled: b.count, Handle: func(next transport.Handler) transport.Handler {
		return func(ctx context.Context, m *transport.Message) error {
			h := b.begin(ctx, m)
			if h == nil {
				return transport.ErrClosed // it has been taken back
			}
			var o verdict.Outcome
			defer func() { h.attempted(o, w.Redact) }()
			err := next(ctx, m)
			o = verdict.Of(err, middleware.DeliveryFrom(ctx).Attempt)
			return err
		}
	}}
}

// begin returns the handout of ctx's attempt, and shows m's expiry as if the skipped time had passed.
func (b *broker) begin(ctx context.Context, m *transport.Message) *handout {
	b.mu.Lock()
	defer b.mu.Unlock()
	h := b.out[consume.DeliveryOf(ctx)]
	if h != nil {
		h.running, m.ExpiresAt = true, earlier(h.source.Message.ExpiresAt, b.ahead()-h.skipped)
	}
	return h
}

// attempted sees an outcome before the bus acts on it. It has no Action if the handler never returned.
func (h *handout) attempted(o verdict.Outcome, policy redact.Policy) {
	b := h.group.b
	b.mu.Lock()
	defer b.unlock()
	switch h.running = false; {
	case o.Action == 0:
		b.fail(fmt.Errorf("the handler of %v ended its goroutine, as t.Fatal does", h))
	case h.out != h:
	case h.cutAtReturn:
		h.cutAtPublish, h.cutAtReturn = false, false
		if h.delivery.Claim.Err() == nil {
			b.blink()
		}
		h.takeBack(errOutage)
	case o.Action == transport.Ack || o.Kind == verdict.Skipped || o.Kind == verdict.Unmatched || b.bounded && o.Delay > 0:
	default:
		if h.attempts++; h.attempts >= maxAttempts && o.Action != transport.DeadLetter {
			cause := policy.View(h.source.Message).Text(o.Cause)
			b.fail(fmt.Errorf("%v is retried without end: it was delivered %d times, and last failed with: %s", h, h.attempts, cause))
		}
	}
}

func (b *broker) count(s middleware.Settled) {
	if s.Settlement.Action != transport.Release {
		b.mu.Lock()
		defer b.unlock()
		b.verdicts++
	}
}

// cutPublish ends the claim of a handler that is due an outage as it publishes.
func (b *broker) cutPublish(next transport.Publisher) transport.Publisher {
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		if b.cutNow(consume.DeliveryOf(ctx)) {
			// The handler's context learns of it a moment late, in which the event could get through.
			var cancel context.CancelCauseFunc
			ctx, cancel = context.WithCancelCause(ctx)
			cancel(errOutage)
		}
		return next.Publish(ctx, msgs...)
	})
}

func (b *broker) cutNow(d *transport.Delivery) bool {
	b.mu.Lock()
	defer b.unlock()
	h := b.out[d]
	if h == nil || !h.cutAtPublish {
		return false
	}
	if d.Claim.Err() == nil {
		h.revoke(errOutage)
		b.blink()
	}
	return true
}
