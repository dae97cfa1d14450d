package memory

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/internal/driver/handles"
	"github.com/holdfast/holdfast/transport"
)

var errYielded = event.Unavailable(errors.New("the delivery was left to another member"))

func (c *consumer) handles(topic string) bool {
	if len(c.sub.Handles) > 0 {
		return handles.Match(c.sub.Handles, topic)
	}
	return handles.Match(c.sub.Topics, topic)
}

func (g *group) handles(topic string) bool {
	return slices.ContainsFunc(g.members, func(c *consumer) bool { return c.handles(topic) })
}

// Coverage implements [transport.Yielder].
func (c *consumer) Coverage(_ context.Context, topic string) (transport.Coverage, error) {
	g := c.group
	g.broker.mu.Lock()
	defer g.broker.mu.Unlock()
	switch {
	case slices.ContainsFunc(g.members, func(other *consumer) bool { return other != c && other.handles(topic) }):
		return transport.HandledByOther, nil
	case match.Any(g.unbound, topic) && !match.Any(g.patterns, topic):
		return transport.TopicUnbound, nil
	}
	return transport.HandledByNone, nil
}

// Yield implements [transport.Yielder]. A member's claims end together, so an ordered one gives up all of its keys.
func (c *consumer) Yield(_ context.Context, topic string, d *transport.Delivery) error {
	g := c.group
	g.broker.mu.Lock()
	defer g.broker.mu.Unlock()
	if c.held[d] == nil {
		return nil
	}
	if c.held[d].yielded = topic; g.ordered || c.sub.ReadOnly {
		c.takeBack(errYielded)
		g.dispatch()
	}
	return nil
}
