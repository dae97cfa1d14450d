package bustest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	// maxDeliveries of one event to one group leaves room for a version gate's 600 postponements.
	maxDeliveries = 1000

	// tagHeader tells the broker's handle link which handout it is running for. No other link sees it.
	tagHeader = "bustest-handout"
)

var errSkipped = errors.New("bustest: the broker took over the wait")

// handout is one delivery of an entry to a member, for one attempt.
type handout struct {
	*entry
	member *member
	tag    string
	claim  context.Context
	revoke context.CancelCauseFunc
}

func (m *member) handOut(e *entry) *transport.Delivery {
	b := m.group.b
	b.handouts++
	e.deliveries++
	h := &handout{entry: e, member: m, tag: strconv.Itoa(b.handouts)}
	h.claim, h.revoke = context.WithCancelCause(context.Background())
	b.out[h.tag] = h

	msg := e.source.Message.Clone()
	msg.ExpiresAt = earlier(msg.ExpiresAt, b.clock.skipped-e.skipped)
	if msg.Headers == nil {
		msg.Headers = map[string]string{}
	}
	msg.Headers[tagHeader] = h.tag
	return &transport.Delivery{
		Message: msg, Retries: e.retries, Returns: e.returns, PostponedAt: earlier(e.postponedAt, b.clock.skipped),
		DeadAt: e.source.DeadAt, Claim: h.claim, Settle: h.settle,
	}
}

func (h *handout) String() string {
	m := h.source.Message
	return fmt.Sprintf("event %q of topic %q in group %q", m.ID, m.Topic, h.group.name)
}

func (h *handout) end(cause error) {
	h.revoke(cause)
	delete(h.group.b.out, h.tag)
}

func (h *handout) takeBack(cause error) {
	h.end(cause)
	h.returns++
	h.offer()
}

func (h *handout) settle(ctx context.Context, o transport.Settlement) error {
	b := h.group.b
	b.mu.Lock()
	defer b.unlock()
	if h.claim.Err() != nil {
		return context.Cause(h.claim)
	}
	switch {
	case o.Action == transport.Retry, o.Action == transport.Release:
		h.again(o)
		return nil
	case o.Action == transport.Ack && h.duplicate:
		h.duplicate, h.late, h.retries, h.postponedAt = false, true, 0, time.Time{}
		h.offer()
	default:
		if err := h.source.Settle(ctx, o); err != nil {
			return err
		}
		h.group.held--
		h.leave()
	}
	h.end(event.ErrSettled)
	b.verdicts++
	return nil
}

// again delivers the entry again after o.Delay. Only a postponement gives up its place in its key's order.
func (h *handout) again(o transport.Settlement) {
	b, e := h.group.b, h.entry
	h.end(errSkipped)
	if o.Action == transport.Retry {
		b.verdicts++
		e.retries, e.returns, e.postponedAt = o.Retries, 0, earlier(o.PostponedAt, -b.clock.skipped)
	} else {
		e.returns++
	}
	switch {
	case e.deliveries >= maxDeliveries:
		b.fail(fmt.Errorf("%v is retried without end: it was delivered %d times, and last failed with: %s", h, e.deliveries, e.cause))
	case o.PostponedAt.IsZero():
		b.clock.after(o.Delay, e.offer)
	default:
		e.leave()
		b.clock.after(o.Delay, e.queue)
	}
}

type handoutKey struct{}

// Watch gives the broker the first link of the handle chain, and a link of the publish chain.
func (b *broker) Watch(w middleware.Watched) middleware.Hooks {
	return middleware.Hooks{Publish: b.cutPublish, Handle: func(next transport.Handler) transport.Handler {
		return func(ctx context.Context, m *transport.Message) error {
			h := b.untag(m)
			if h == nil {
				return transport.ErrClosed // its member has left
			}
			var o transport.Settlement
			defer func() { h.attempted(o) }()
			err := next(context.WithValue(ctx, handoutKey{}, h), m)
			if o = middleware.Settlement(err, middleware.DeliveryFrom(ctx).Attempt); err != nil {
				o.Cause = w.Redact.View(h.source.Message).Text(o.Cause)
			}
			return err
		}
	}}
}

func (b *broker) untag(m *transport.Message) *handout {
	tag := m.Headers[tagHeader]
	if delete(m.Headers, tagHeader); len(m.Headers) == 0 {
		m.Headers = nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.out[tag]
}

// attempted sees an outcome before the bus acts on it. The bus would itself sleep before a release, and before
// an ordered retry. Ending the claim makes it let go, and leaves that wait to the broker's clock.
func (h *handout) attempted(o transport.Settlement) {
	b := h.group.b
	b.mu.Lock()
	defer b.unlock()
	h.cause = o.Cause
	inPlace := h.group.sub.Ordered && o.Action == transport.Retry && o.PostponedAt.IsZero()
	switch {
	case b.out[h.tag] == nil:
	case o.Action == 0:
		b.fail(fmt.Errorf("the handler of %v ended its goroutine, as t.Fatal does", h))
	case h.cutAtReturn:
		h.cutAtPublish, h.cutAtReturn = false, false
		if h.claim.Err() == nil {
			b.blink()
		}
		h.takeBack(errOutage)
	case inPlace, o.Action == transport.Release:
		h.again(o)
	}
}

// cutPublish ends the claim of a handler that is due an outage as it publishes.
func (b *broker) cutPublish(next transport.Publisher) transport.Publisher {
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		if h, ok := ctx.Value(handoutKey{}).(*handout); ok && h.cutNow() {
			// The handler's context learns of it a moment late, in which the event could get through.
			var cancel context.CancelCauseFunc
			ctx, cancel = context.WithCancelCause(ctx)
			cancel(errOutage)
		}
		return next.Publish(ctx, msgs...)
	})
}

func (h *handout) cutNow() bool {
	b := h.group.b
	b.mu.Lock()
	defer b.unlock()
	if !h.cutAtPublish || b.out[h.tag] == nil {
		return false
	}
	if h.claim.Err() == nil {
		h.revoke(errOutage)
		b.blink()
	}
	return true
}
