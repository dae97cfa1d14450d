package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/pace"
)

// reads reports whether a Kafka topic is one of c's.
func (c *consumer) reads(name string) bool {
	if c.sub.Ordered {
		return c.tiers[name] != 0 || name == c.order.Topic
	}
	return c.tiers[name] != 0 || slices.ContainsFunc(c.sub.Topics, func(pattern string) bool { return c.t.names.holds(name, pattern) })
}

func (c *consumer) watch() {
	for {
		s, err := c.t.loop.Await(c.ctx)
		if err != nil {
			return
		}
		if err = follow(c.ctx, func() error { return c.discover(c.ctx, s) }); err != nil {
			c.complain(s, fmt.Errorf("look for new topics: %w", err))
		}
		select {
		case <-time.After(c.t.cfg.DiscoveryInterval):
		case <-c.look:
		case <-c.ctx.Done():
		}
	}
}

// discover brings c.topics up to date. Only topics that exist are ever offered to the group, so a
// missing one neither starves the others nor causes rebalances.
func (c *consumer) discover(ctx context.Context, s *session) error {
	layouts, err := s.describe(ctx, c.named)
	if err != nil {
		return err
	}
	was, now := *c.topics.Load(), map[string]int32{}
	for name, l := range layouts {
		count := int32(len(l.leaders))
		if l.err != nil && !l.missing() {
			count = was[name] // its fetches report what is wrong
		}
		if count > 0 && (was[name] > 0 || c.reads(name)) {
			now[name] = count
			s.remember(name, l)
		}
	}
	c.guardOrder(s, was, now)
	if !maps.Equal(was, now) {
		c.topics.Store(&now)
		pace.Signal(c.changed)
	}
	return nil
}
