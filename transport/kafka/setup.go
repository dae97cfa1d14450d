package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
)

// setUp fixes where c's group begins, so that Subscribe need not wait for a rebalance. Its round trips do not
// grow with the number of topics.
func (c *consumer) setUp(ctx context.Context, s *session) error {
	if err := c.setUpTopics(ctx, s); err != nil {
		return err
	}
	if !c.sub.Ephemeral {
		if err := c.setUpGroup(ctx, s); err != nil {
			return err
		}
	}
	layouts, err := s.survey(ctx, []*consumer{c})
	if err != nil {
		return err
	}
	c.adopt(s, layouts)
	topics := *c.topics.Load()
	for name, count := range topics {
		if err := c.order.checkRetryTopic(name, count); err != nil && c.tiers[name] != 0 {
			return err
		}
	}
	now, err := s.edgesOf(ctx, slices.DeleteFunc(slices.Collect(maps.Keys(topics)), func(name string) bool { return c.tiers[name] != 0 }), stable)
	if err != nil {
		return err
	}
	switch {
	case c.sub.Ephemeral:
		starts, err := s.startsAt(ctx, c.sub.Start, now)
		c.beginPrivately(starts)
		return err
	case c.sub.ReadOnly:
		return c.beginReadOnly(ctx, s, now)
	}
	if err := c.bind(ctx, s, now); err != nil {
		return err
	}
	return c.findFences(ctx, s)
}

// setUpTopics creates the topics of events that c names, if it may. It refuses a missing one that it takes for another
// program's, and waits for any other.
func (c *consumer) setUpTopics(ctx context.Context, s *session) error {
	specs := c.literalTopics()
	for _, pattern := range c.sub.Topics {
		if h := c.t.names.soleHome(pattern); h.existing && !slices.Contains(specs, topicSpec{name: h.name}) {
			specs = append(specs, topicSpec{name: h.name})
		}
	}
	for i := 0; c.sub.ReadOnly && i < len(specs); i++ {
		specs[i].partitions = 0
	}
	switch {
	case c.sub.Ordered && !c.sub.Ephemeral:
		return c.countPartitions(ctx, s, specs[0])
	case c.sub.ReadOnly || !c.sub.Ephemeral && !c.t.cfg.NoCreateTopics:
		return s.provide(ctx, specs...)
	}
	for name, l := range s.find(ctx, specs) {
		if l.err != nil && !l.missing() {
			return aboutTopic(cmp.Or(l.alias, name), l.err)
		}
		if c.sub.Ordered {
			c.prefer(l.alias)
		}
	}
	return nil
}

func (c *consumer) setUpGroup(ctx context.Context, s *session) error {
	// This finds a refusal while there is still a caller to tell.
	if err := newMember(c).admissible(ctx, s); err != nil {
		return fmt.Errorf("group %q: %w", c.sub.Group, err)
	}
	if c.sub.ReadOnly {
		return nil
	}
	if err := c.agree(ctx, s); err != nil { // first, or a refused member would choose the replays' partitions
		return err
	}
	specs := []topicSpec{c.ownSpec(c.t.names.dead(c.sub.Group))}
	if !c.t.cfg.NoCreateTopics { // the group works without it, so an administrator may leave it until it is needed
		specs = append(specs, c.ownSpec(c.t.names.replay(c.sub.Group)))
	}
	return s.provide(ctx, specs...)
}
