package eventbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/lineage"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
)

// reply answers a request. Replies pass through no middleware, but are packed, and that to an encrypted request is encrypted.
func (b *Bus) reply(ctx context.Context, request, reply *Message) error {
	if b.can.Replies == nil {
		return Permanent(errNoReplies)
	}
	reply.Source, reply.CausationID = b.cfg.Service, lineage.Text(request.ID)
	reply.CorrelationID = cmp.Or(request.CorrelationID, request.ID) // plain clients match by either
	if packing.IsPrivate(request) {
		packing.MarkPrivate(reply)
	}
	reply, err := packing.Pack(ctx, b.cfg.Payload, event.Stamp(reply))
	if err != nil {
		return fmt.Errorf("pack the reply: %w", err)
	}
	return verdict.InTime(ctx, func() error { return b.can.Replies.Reply(ctx, request.ReplyTo, reply) })
}

// answerFailures gives a request's handler the caller's deadline, and sends its failure to the caller. The
// caller decides whether to try again, so a request is not retried or dead-lettered.
func (b *Bus) answerFailures(routes []Route) middleware.Handle {
	return func(next Handler) Handler {
		if !slices.ContainsFunc(routes, func(r Route) bool { return r.answers }) {
			return next
		}
		return func(ctx context.Context, m *Message) error {
			if m.ReplyTo == "" || !matchRoute(routes, m.Topic).answers {
				return next(ctx, m)
			}
			if m.Expired() {
				b.monitor.skipped.Add(1)
				return nil
			}
			err := withinLifetime(ctx, m, next)
			if err == nil || ctx.Err() != nil || verdict.Of(err, 1).Kind == verdict.Unmatched { // a newer member may answer
				return err
			}
			if !m.Expired() {
				if unsent := b.reply(ctx, m, b.errorReply(m, err)); unsent != nil {
					return unsent
				}
			}
			return &verdict.AnsweredError{Err: err}
		}
	}
}

func (b *Bus) errorReply(request *Message, err error) *Message {
	text := event.ShortCause(b.cfg.Redact.View(request).Text(err.Error()))
	if _, panicked := errors.AsType[*middleware.PanicError](err); panicked {
		text = "it panicked" // the stack is for this service's log
	}
	return &Message{Topic: "error", Headers: map[string]string{errorHeader: text}}
}

func withinLifetime(ctx context.Context, m *Message, h Handler) error {
	if m.ExpiresAt.IsZero() {
		return h(ctx, m)
	}
	ctx, cancel := context.WithDeadline(ctx, m.ExpiresAt)
	defer cancel()
	return h(ctx, m)
}
