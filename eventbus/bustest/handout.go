package bustest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// handout is one delivery of an entry to a member.
type handout struct {
	*entry
	member   *member
	delivery *transport.Delivery
	revoke   context.CancelCauseFunc
	running  bool // in the handle chain
}

func (m *member) handOut(e *entry) *transport.Delivery {
	b := m.group.b
	h := &handout{entry: e, member: m}
	h.delivery = &transport.Delivery{
		Message: e.source.Message.Clone(), Retries: e.retries, Returns: e.returns, PostponedAt: earlier(e.postponedAt, b.ahead()),
		DeadAt: e.source.DeadAt, Settle: h.settle,
	}
	h.delivery.Claim, h.revoke = context.WithCancelCause(context.Background())
	m.received++
	if b.out[h.delivery], e.out = h, h; e.line != nil {
		e.line.member = m
	}
	return h.delivery
}

func (h *handout) String() string {
	m := h.source.Message
	return fmt.Sprintf("event %q of topic %q in group %q", m.ID, m.Topic, h.group.name)
}

func (h *handout) end(cause error) {
	h.revoke(cause)
	h.out = nil
	delete(h.group.b.out, h.delivery)
}

// takeBack has h's event delivered again.
func (h *handout) takeBack(cause error) {
	h.returns++
	h.restart(cause)
}

// restart ends h and offers its entry again. An ordered key starts again as a whole.
func (h *handout) restart(cause error) {
	if h.end(cause); h.line != nil {
		l, g := h.line, h.group
		for _, e := range slices.Backward(l.entries) { // so that none is seen to outlast an earlier one
			if e.out != nil {
				e.out.end(cause)
			}
		}
		g.ready = slices.DeleteFunc(g.ready, func(e *entry) bool { return e.line == l })
		l.offered, l.member = 0, nil
	}
	h.offer()
}

func (h *handout) settle(ctx context.Context, o transport.Settlement) error {
	b, e := h.group.b, h.entry
	b.mu.Lock()
	defer b.unlock()
	if err := context.Cause(h.delivery.Claim); err != nil {
		return err
	}
	switch {
	case o.Action == transport.Release:
		h.takeBack(event.ErrSettled)
	case o.Action == transport.Ack && e.duplicate:
		e.duplicate, e.late, e.retries, e.postponedAt = false, true, 0, time.Time{}
		h.restart(event.ErrSettled)
	case o.Action == transport.Retry:
		e.retries, e.returns, e.postponedAt = o.Retries, 0, earlier(o.PostponedAt, -b.ahead())
		h.end(event.ErrSettled)
		e.leave()
		b.after(o.Delay, e.queue)
	default:
		if err := e.source.Settle(ctx, o); err != nil {
			return err
		}
		h.group.held--
		h.end(event.ErrSettled)
		e.leave()
	}
	return nil
}
