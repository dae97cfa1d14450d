package middleware

import (
	"context"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// Buffering returns a link that keeps events through an outage, and the buffer behind it, which the
// caller flushes and closes. One buffer feeds one publisher, so the link panics if it is put in a
// second chain.
func Buffering(cfg buffer.Config) (Publish, *buffer.Buffer, error) {
	var target transport.Publisher
	chained := make(chan struct{})
	buf, err := buffer.New(transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		if !pace.Wait(ctx, chained) { // a buffer with a store has events to send from the start
			return event.NotSent(event.Interrupted(ctx))
		}
		return target.Publish(ctx, msgs...)
	}), cfg)
	if err != nil {
		return nil, nil, err
	}
	return func(next transport.Publisher) transport.Publisher {
		if target != nil {
			panic("middleware: a Buffering link is already part of a chain")
		}
		target = next
		close(chained)
		return buf
	}, buf, nil
}
