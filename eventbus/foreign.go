package eventbus

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// Start is where in a broker's history a new group begins.
type Start = transport.Start

// Foreign says how to read the messages of a client that is not Holdfast.
type Foreign struct {
	// ID, Key and Type find a message's ID, key and topic. [FromHeader] makes the usual one. They are given each message as it
	// came, one at a time, and must not change it. If one is unset or returns "", the field stays as the broker gave it.
	// A value that is replaced stays in the header "original-id", "original-key" or "original-topic".
	//
	// Such a key orders events within a member. Which member gets an event is still up to the broker.
	ID, Key, Type func(m *Message) string

	// Topics are the topics, subjects or routing keys to ask the broker for, when Type gives the topics that the
	// subscription's handlers are for. Unset, they are the same.
	Topics []string

	// Unwrap decompresses each body and takes it out of its CloudEvents envelope, for middleware, untyped
	// handlers and any [Codec]. A topic that has no Codec does that for itself.
	Unwrap bool
}

// FromHeader returns a function that finds the first of the named headers that a message has, in any letter case.
func FromHeader(names ...string) func(m *Message) string {
	names = slices.Clone(names)
	return func(m *Message) string {
		for _, name := range names {
			if value := foreign.Header(m, name); value != "" {
				return value
			}
		}
		return ""
	}
}

// ReadOnly is for an account that may read a group's queue, stream or topic, but write nothing. Retries and
// postponements then wait in the member, where each counts towards [Subscription.Prefetch]. The group has no
// dead letters in the broker, and can neither be paused nor have a Rate.
type ReadOnly struct {
	// DeadLetter is called with an event that has failed permanently, and might store it in a table. Once it
	// returns nil the event is acknowledged. Unset, such an event stays in the broker, is tried again each
	// minute, and shows in health.
	DeadLetter func(ctx context.Context, d Dead) error
}

func (f *Foreign) validate() error {
	if f != nil && len(f.Topics) > 0 && f.Type == nil {
		return errors.New("the Foreign.Topics are set, but no Foreign.Type says which handler their events are for; set Foreign.Type, or leave Foreign.Topics unset")
	}
	return nil
}

// identifier returns what finds a delivery's ID, key and topic, or nil if the broker's always stand.
func (f *Foreign) identifier(routes []Route) func(*Message) *guard.Crash {
	typed := slices.ContainsFunc(routes, func(r Route) bool { return r.unwraps })
	if f == nil && !typed {
		return nil
	}
	var own Foreign
	if f != nil {
		own = *f
	}
	return func(m *Message) *guard.Crash {
		// A bus writes plain JSON, and gives an ID of its own.
		if (f != nil || m.ContentType != jsonType) && (own.Unwrap || own.Type != nil || matchRoute(routes, m.Topic).unwraps) {
			foreign.Identify(m)
		}
		if own.ID == nil && own.Key == nil && own.Type == nil {
			return nil
		}
		return guard.Call(func() { foreign.Names{ID: find(own.ID, m), Key: find(own.Key, m), Topic: find(own.Type, m)}.Give(m) })
	}
}

func find(field func(*Message) string, m *Message) string {
	if field == nil {
		return ""
	}
	return field(m)
}

func (f *Foreign) unwrap() middleware.Handle {
	return func(next Handler) Handler {
		if f == nil || !f.Unwrap {
			return next
		}
		return func(ctx context.Context, m *Message) error {
			plain, err := foreign.Unwrap(m)
			if err != nil {
				return Permanent(err)
			}
			return next(ctx, plain)
		}
	}
}
