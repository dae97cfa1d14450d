package middleware

import (
	"context"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// Buffering returns middleware that keeps events through an outage, and the buffer behind it, which the
// caller flushes and closes. One buffer feeds one publisher, so the middleware panics if it is put in a
// second chain.
func Buffering(cfg buffer.Config) (Publish, *buffer.Buffer, error) {
	rest := &restOfChain{chained: make(chan struct{})}
	buf, err := buffer.New(rest, cfg)
	if err != nil {
		return nil, nil, err
	}
	return func(next transport.Publisher) transport.Publisher {
		if rest.next != nil {
			panic("middleware: this Buffering middleware is already part of a chain; call Buffering once for each chain")
		}
		rest.next = next
		close(rest.chained)
		return buf
	}, buf, nil
}

// restOfChain stands for what comes after a buffer, which is not known when the buffer is made.
type restOfChain struct {
	next    transport.Publisher
	chained chan struct{} // closed once next is set
}

func (r *restOfChain) Publish(ctx context.Context, msgs ...*transport.Message) error {
	if !pace.Wait(ctx, r.chained) { // a buffer with a store has events to send from the start
		return event.NotSent(event.Interrupted(ctx))
	}
	return r.next.Publish(ctx, msgs...)
}

// Target lets a transport that comes next join the buffer's window.
func (r *restOfChain) Target() transport.Publisher { return r.next }
