package eventbus

import (
	"context"
	"fmt"

	"github.com/google/uuid"
)

// Function is a step that takes an In and gives an Out. Its result goes to the input's reply address if
// that is a request, and is published on the output topic otherwise. Like a [Topic], it is a value that
// callers and handlers share.
type Function[In, Out any] struct {
	in  Topic[In]
	out Topic[Out]
}

// NewFunction returns the function from in to out.
func NewFunction[In, Out any](in Topic[In], out Topic[Out]) Function[In, Out] {
	return Function[In, Out]{in: in, out: out}
}

// Request calls the function and waits for its result, as [Bus.Request] does.
func (f Function[In, Out]) Request(ctx context.Context, b *Bus, in In) (out Out, err error) {
	request, err := f.in.message(ctx, in)
	if err != nil {
		return out, err
	}
	reply, err := b.Request(ctx, request)
	if err != nil {
		return out, err
	}
	if out, err = f.out.read(ctx, reply); err != nil {
		return out, fmt.Errorf("decode the reply to %s as %T: %w", f.in.name, out, err)
	}
	return out, nil
}

// Subscribe serves the function with h, one input at a time, in the service's default group.
func (f Function[In, Out]) Subscribe(ctx context.Context, b *Bus, h func(context.Context, In) (Out, error)) (*Consumer, error) {
	return b.SubscribeRoutes(ctx, Subscription{}, f.Route(b, h))
}

// Route pairs the function with h, whose results go out through b. The input is acknowledged only after
// the output is confirmed. An input that is handled twice publishes its output with the same ID.
func (f Function[In, Out]) Route(b *Bus, h func(context.Context, In) (Out, error)) Route {
	if h == nil {
		return Route{Topic: f.in.name, schema: new(f.Schema())}
	}
	route := f.in.Route(func(ctx context.Context, in In) error {
		out, err := h(ctx, in)
		if err != nil {
			return err
		}
		m, err := f.out.message(ctx, out)
		if err != nil {
			return permanentUnlessAway(err)
		}
		input := DeliveryFrom(ctx)
		if input.ReplyTo != "" {
			return b.reply(ctx, input.Message, m)
		}
		if input.ID != "" {
			m.ID = uuid.NewSHA1(uuid.NameSpaceURL, fmt.Appendf(nil, "holdfast:%q%q%q", input.Group, input.ID, m.Topic)).String()
		}
		return b.Publish(Confirmed(ctx), m)
	})
	route.answers, route.schema = true, new(f.Schema())
	return route
}

// Producer wraps f so that each result that it returns is published on t. If only the publish fails, the
// caller gets the result together with the error.
func Producer[In, Out any](p Publisher, t Topic[Out], f func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) {
		out, err := f(ctx, in)
		if err != nil {
			return out, err
		}
		return out, t.Publish(ctx, p, out)
	}
}
