// Package contract describes what a service publishes and subscribes to as an AsyncAPI 3 document, and checks
// in a test that a change breaks no reader and no stored event. Begin with [New], list the topics, and call
// [Contract.Check] or [Contract.AsyncAPI]. It needs no broker.
package contract

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/eventbus"
)

// Contract lists a service's topics and subscriptions. It is an immutable value. A mistake in it is reported by
// [Contract.AsyncAPI] and [Contract.Check].
type Contract struct {
	service, version string
	uses             []use
	err              error
}

// use is one thing that a service does with a topic.
type use struct {
	action string
	schema eventbus.Schema
	role
}

// The actions, as AsyncAPI names them.
const send, receive = "send", "receive"

// Declaration is an [eventbus.Topic] or an [eventbus.Function], of any type.
type Declaration interface{ Schema() eventbus.Schema }

// New returns an empty contract. The service is the [eventbus.Config.Service], which names default groups. The version
// is that of the document, for people to read: no check depends on it.
func New(service, version string) Contract {
	c := Contract{service: service, version: version}
	if service == "" || version == "" {
		c.err = fmt.Errorf("the service is %q and the version is %q; AsyncAPI needs both", service, version)
	}
	return c
}

// Publishes returns the contract with topics that the service publishes, and functions that it calls.
func (c Contract) Publishes(topics ...Declaration) Contract {
	for _, t := range topics {
		if t == nil {
			return c.fail(errors.New("a topic that was given to Publishes is nil"))
		}
		c = c.with(send, t.Schema(), role{})
	}
	return c
}

// Subscribes returns the contract with a subscription. It takes what [eventbus.Bus.SubscribeRoutes] takes, or no routes
// for the untyped s.Topics of [eventbus.Bus.Subscribe]. No handler is run, so a route's may be nil.
//
// The route of a function also lists its reply, and its output as a topic that the service publishes.
func (c Contract) Subscribes(s eventbus.Subscription, routes ...eventbus.Route) Contract {
	if len(routes) > 0 && len(s.Topics) > 0 {
		return c.fail(fmt.Errorf("the subscription to %q has both Topics and routes; leave Topics empty", s.Topics[0]))
	}
	for _, topic := range s.Topics {
		routes = append(slices.Clip(routes), eventbus.Route{Topic: topic})
	}
	switch {
	case len(routes) == 0:
		return c.fail(fmt.Errorf("the subscription with the Group %q has neither Topics nor routes", s.Group))
	case s.Ephemeral && s.Group != "":
		return c.fail(fmt.Errorf("the Group %q is set, but an ephemeral subscription has no group", s.Group))
	case s.Ephemeral || s.Group != "":
	case len(routes) > 1:
		return c.fail(fmt.Errorf("the subscription to %q has several topics, so it needs a Group", routes[0].Topic))
	default:
		s.Group = c.service + "@" + routes[0].Topic
	}
	for i, r := range routes {
		if len(s.Topics) == 0 && slices.ContainsFunc(routes[:i], func(first eventbus.Route) bool { return covers(first.Topic, r.Topic) }) {
			continue // an event goes to the first route that matches it
		}
		schema := r.Schema()
		if c = c.with(receive, schema, role{Group: s.Group, Ordered: s.Ordered}); schema.Output != nil {
			c = c.with(send, *schema.Output, role{})
		}
	}
	return c
}

// AsyncAPI returns the contract as an AsyncAPI 3.0 document in JSON. The same declarations always give the same bytes.
func (c Contract) AsyncAPI() ([]byte, error) {
	d, err := c.document()
	if err != nil {
		return nil, fmt.Errorf("contract: %w", err)
	}
	return d.encode()
}

func (c Contract) with(action string, s eventbus.Schema, r role) Contract {
	r.Topic = s.Topic
	c.uses = append(slices.Clip(c.uses), use{action, s, r})
	return c
}

func (c Contract) fail(err error) Contract { c.err = cmp.Or(c.err, err); return c }
