package eventbus

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// Route is a topic or pattern with its handler. [Topic.Route], [Topic.BatchRoute] and [Function.Route] make typed ones.
type Route struct {
	Topic   string
	Handler Handler

	schema  *Schema        // nil unless it is typed
	answers bool           // the handler replies to requests
	unwraps bool           // the handler reads the data of a CloudEvent
	batch   *consume.Batch // that the handler joins
}

// forEach returns a copy of r for each of the topics.
func (r Route) forEach(topics []string) []Route {
	routes := make([]Route, len(topics))
	for i, topic := range topics {
		r.Topic = topic
		routes[i] = r
	}
	return routes
}

// SubscribeRoutes is [Bus.Subscribe] for several handlers that share one group. The routes give the
// topics, so s.Topics stays empty. An event goes to the first route that matches it.
func (b *Bus) SubscribeRoutes(ctx context.Context, s Subscription, routes ...Route) (*Consumer, error) {
	if len(s.Topics) > 0 {
		return nil, errors.New("eventbus: leave Subscription.Topics empty: the routes give the topics")
	}
	s.Topics = nil
	for _, r := range routes {
		if r.Handler == nil {
			return nil, fmt.Errorf("eventbus: the handler for %q is nil", r.Topic)
		}
		if slices.Contains(s.Topics, r.Topic) {
			return nil, fmt.Errorf("eventbus: there are two routes for %q; remove one, or give it another group", r.Topic)
		}
		s.Topics = append(s.Topics, r.Topic)
	}
	return b.subscribe(ctx, s, slices.Clone(routes))
}

// matchRoute returns the first route for topic, or one with no handler.
func matchRoute(routes []Route, topic string) Route {
	for _, r := range routes {
		if transport.Match(r.Topic, topic) {
			return r
		}
	}
	return Route{}
}

func router(routes []Route) Handler {
	return func(ctx context.Context, m *Message) error {
		route := matchRoute(routes, m.Topic)
		if route.Handler == nil {
			return consume.Unmatched(ctx, m.Topic)
		}
		return route.Handler(withMessage(ctx, m), m)
	}
}

// withMessage lets a typed handler, and redaction, see the event as middleware left it.
func withMessage(ctx context.Context, m *Message) context.Context {
	if DeliveryFrom(ctx).Message == m { // asked apart from d, which escapes and so allocates
		return ctx
	}
	concealMessage(ctx, m)
	d := DeliveryFrom(ctx)
	d.Message = m
	return middleware.WithDelivery(ctx, d)
}

// discardUnmatched comes before expiry and custom middleware, to which such an event is nothing either.
func (b *Bus) discardUnmatched(routes []Route) middleware.Handle {
	return func(next Handler) Handler {
		return func(ctx context.Context, m *Message) error {
			if matchRoute(routes, m.Topic).Handler != nil {
				return next(ctx, m)
			}
			b.monitor.skipped.Add(1)
			return nil
		}
	}
}
