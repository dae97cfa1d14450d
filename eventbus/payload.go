package eventbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// Packer compresses, encrypts and stores the bodies of events, and undoes that. Package middleware/payload makes one,
// for [Config.Payload]. An outbox needs the same one, and so does code that reads the bodies of dead letters and drops.
//
// Its methods are safe for concurrent use. Neither changes the message that it is given, and each returns that message
// if there is nothing to do.
type Packer interface {
	// Pack returns m as it is to be stored and sent. m has its ID already.
	Pack(ctx context.Context, m *Message) (*Message, error)

	// Unpack returns m as it was before Pack. The bus refuses a result whose ID or topic is not m's.
	Unpack(ctx context.Context, m *Message) (*Message, error)
}

// pack goes before the middleware that records an event, so that none of it sees what is to be encrypted.
func (b *Bus) pack(recorders []middleware.Publish) middleware.Publish {
	return func(next Publisher) Publisher {
		if b.cfg.Payload == nil {
			return next
		}
		return PublisherFunc(func(ctx context.Context, msgs ...*Message) error {
			call := packingCall{with: b.cfg.Payload, next: next, recorders: recorders}
			return event.Forward(ctx, &call, msgs, func(m *Message) (*Message, error) { return call.pack(ctx, m) })
		})
	}
}

// packingCall is one Publish call of a bus that has a Payload.
type packingCall struct {
	with      Packer
	next      Publisher
	recorders []middleware.Publish

	stopped  map[string]error // the keys whose later events would otherwise pass one that is sent again
	timedOut error            // an outage that took all of the call's time, so that the caller is not blamed for being late
}

func (c *packingCall) pack(ctx context.Context, m *Message) (packed *Message, err error) {
	if m == nil {
		return nil, m.Validate()
	}
	if err = cmp.Or(c.timedOut, c.stopped[m.Key]); err == nil {
		if packed, err = packing.Pack(ctx, c.with, m); err == nil {
			return packed, nil
		}
	}
	if err = event.NotSent(err); errors.Is(err, ErrUnavailable) {
		if c.stopped == nil {
			c.stopped = map[string]error{}
		}
		if c.stopped[m.Key] = err; ctx.Err() != nil {
			c.timedOut = err
		}
	}
	return nil, c.refuse(ctx, err, packing.Refused(m))
}

func (c *packingCall) Publish(ctx context.Context, packed ...*Message) error {
	if c.timedOut != nil {
		return c.refuse(ctx, c.timedOut, packed...)
	}
	return c.next.Publish(ctx, packed...)
}

// refuse returns err, and shows the recorders that it is the outcome of msgs.
func (c *packingCall) refuse(ctx context.Context, err error, msgs ...*Message) error {
	return middleware.ChainPublish(PublisherFunc(func(context.Context, ...*Message) error { return err }), c.recorders...).Publish(ctx, msgs...)
}

// unpack gives the rest of the handle chain a plain copy. What is retried or dead-lettered stays packed.
func (b *Bus) unpack(routes []Route) middleware.Handle {
	return func(next Handler) Handler {
		return func(ctx context.Context, m *Message) error {
			if b.cfg.Payload == nil && !packing.IsPrivate(m) {
				return next(ctx, m)
			}
			sent := consume.AsSent(ctx, m) // encryption is bound to the names that it was sent under
			plain, err := packing.Unpack(ctx, b.cfg.Payload, sent)
			switch {
			case err != nil:
				return permanentUnlessAway(err)
			case plain == sent:
				return next(ctx, m)
			case packing.IsPrivate(plain) && matchRoute(routes, m.Topic).schema != nil:
				plain.Headers[packing.PrivateHeader] = packing.Typed
			}
			plain.ID, plain.Key, plain.Topic = m.ID, m.Key, m.Topic
			return next(withMessage(ctx, plain), plain)
		}
	}
}

// permanentUnlessAway is the verdict on a body that could not be read or written. An outage is no fault of the event's.
func permanentUnlessAway(err error) error {
	if errors.Is(err, transport.ErrUnavailable) {
		return err
	}
	return Permanent(err)
}

// checkRoutes refuses a route that could never be given an event.
func (b *Bus) checkRoutes(routes []Route) error {
	for _, r := range routes {
		s := r.Schema()
		if s.Err != nil {
			return s.Err
		}
		if (s.Encrypted || s.Output != nil && s.Output.Encrypted) && b.cfg.Payload == nil {
			return fmt.Errorf("the route for %s requires encryption; give Config.Payload the keys", r.Topic)
		}
	}
	return nil
}
