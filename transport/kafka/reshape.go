package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createpartitions"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// Change orders the group first and renames it then. Each step finds what an earlier call has done.
func (r groups) Change(ctx context.Context, to transport.GroupChange) error {
	if err := to.Validate(); err != nil {
		return err
	}
	if err := r.t.names.checkSubscription(transport.Subscription{Group: to.NewName}); err != nil {
		return err
	}
	s, err := r.t.loop.Connect(ctx)
	if err != nil {
		return err
	}
	c, err := s.readCatalog(ctx)
	if err != nil {
		return err
	}
	g := c.group(to.Group)
	if done := c.group(to.NewName); !g.exists() && done.exists() && done.Formerly == g.name && !done.Arriving {
		return nil
	}
	if !g.exists() {
		return cmp.Or(s.checkChangeable(ctx, g.name), event.InUse("group %q has just been made", g.name))
	}
	if g.Arriving || g.LeavingFor != "" && g.LeavingFor != to.NewName {
		return g.halfRenamed()
	}
	if err := s.checkIdle(ctx, g); err != nil {
		return err
	}
	if to.NewName != "" {
		if err := s.checkFree(ctx, g, c.group(to.NewName)); err != nil {
			return err
		}
	}
	if (to.Ordered || to.Partitions > 0) && !g.renaming() {
		if err := s.reorder(ctx, c, g, to); err != nil {
			return aboutGroup(g.name, err)
		}
	}
	if to.NewName == "" {
		return nil
	}
	return s.rename(ctx, c, g, c.group(to.NewName))
}

// checkIdle also knows of this transport's members that have yet to join.
func (s *session) checkIdle(ctx context.Context, g *storedGroup) error {
	present, err := s.attendance(ctx, g.id(s.t.names))
	if len(present.members) > 0 || slices.ContainsFunc(s.t.consumers.All(), func(c *consumer) bool { return c.sub.Group == g.name }) {
		return event.InUse("group %q has members; stop them first", g.name)
	}
	return aboutGroup(g.name, err)
}

// reorder gives g its new order, in the broker too.
func (s *session) reorder(ctx context.Context, c catalog, g *storedGroup, to transport.GroupChange) (err error) {
	o := g.order
	switch {
	case o.Topic != "":
	case !to.Ordered:
		return fmt.Errorf("%w: Partitions is set, but the group is not Ordered; set Ordered too", transport.ErrPermanent)
	default:
		if o.Topic, err = s.soleTopic(ctx, g); err != nil {
			return err
		}
	}
	l := s.canvass(ctx, o.Topic)[o.Topic]
	if l.missing() {
		l.err = fmt.Errorf("%w: it does not exist yet; publish to it first", transport.ErrPermanent)
	}
	if l.err != nil {
		return aboutTopic(o.Topic, l.err)
	}
	has := int32(len(l.leaders))
	switch o.Partitions = cmp.Or(int32(to.Partitions), has); {
	case o.Partitions < has:
		return aboutTopic(o.Topic, fmt.Errorf("%w: Partitions is %d, but it has %d, and Kafka cannot remove partitions", transport.ErrPermanent, o.Partitions, has))
	case o.Partitions > has && c.othersOwn(s.t.names, o.Topic):
		return aboutTopic(o.Topic, fmt.Errorf("%w: Partitions is %d, but it has %d, and another program owns it", transport.ErrPermanent, o.Partitions, has))
	}
	own, err := s.topicsOf(ctx, g.name)
	if err != nil {
		return err
	}
	if o.Partitions > has {
		err = s.growEvents(ctx, c, o)
	} else {
		err = s.releaseStale(ctx, o.Topic)
	}
	if err != nil {
		return aboutTopic(o.Topic, err)
	}
	delete(own, s.t.names.dead(g.name))
	if err := s.grow(ctx, slices.Collect(maps.Keys(own)), o.Partitions); err != nil || o == g.order {
		return err
	}
	g.order = o
	return s.storeAll(ctx, g.headRecords()...)
}

// soleTopic returns the one Kafka topic that has all the events of a group's patterns.
func (s *session) soleTopic(ctx context.Context, g *storedGroup) (sole string, err error) {
	n, patterns := s.t.names, slices.Sorted(maps.Keys(g.bindings))
	if len(patterns) == 0 {
		return "", fmt.Errorf("%w: it has no topic left to order", transport.ErrPermanent)
	}
	for _, pattern := range patterns {
		told := g.terms[pattern]
		name := told.Sole
		if told.Old { // its binding shows a family, as a topic that is named for no event that matches
			found, err := s.eventTopics(ctx, g, pattern)
			if err != nil {
				return "", err
			}
			if name = n.soleHome(pattern).name; len(found) == 1 && (isLiteral(pattern) || !transport.Match(pattern, n.topicIn(found[0]))) {
				name = found[0]
			}
		}
		if h, _ := n.home(pattern); isLiteral(pattern) && h.name == name {
			l := s.find(ctx, []topicSpec{s.t.eventTopic(h)})[name]
			if name = cmp.Or(l.alias, name); unanswered(l) != nil {
				return "", aboutTopic(name, l.err)
			}
		}
		switch {
		case name == "":
			return "", notOneTopic(fmt.Sprintf("%q can match several", pattern))
		case sole != "" && name != sole:
			return "", notOneTopic(fmt.Sprintf("%q and %q are in two", patterns[0], pattern))
		}
		sole = name
	}
	return sole, nil
}

// othersOwn reports whether some group, or the operator, reads a Kafka topic as another program's.
func (c catalog) othersOwn(n names, topic string) bool {
	_, real := n.realTopic(topic)
	for _, g := range c.groups {
		for pattern, told := range g.terms {
			if told.Sole == topic && told.Existing {
				return true
			}
			if told.Sole == topic || told.Old && g.bindings[pattern][topic] != nil { // it is a family's
				real = false
			}
		}
	}
	return real || slices.ContainsFunc(n.familiesIn(topic), func(f family) bool { return f.existing })
}

// grow gives each topic at least so many partitions, and waits until the brokers know of them.
func (s *session) grow(ctx context.Context, topics []string, partitions int32) error {
	if len(topics) == 0 {
		return nil
	}
	request := &createpartitions.Request{TimeoutMs: milliseconds(brokerTimeout)}
	for name, l := range s.canvass(ctx, topics...) {
		if int32(len(l.leaders)) < partitions {
			request.Topics = append(request.Topics, createpartitions.RequestTopic{Name: name, Count: partitions})
		}
	}
	if request.Topics == nil {
		return nil
	}
	err := follow(ctx, func() error {
		answer, err := callController[*createpartitions.Response](ctx, s, request)
		if err != nil {
			return err
		}
		for _, result := range answer.Results {
			if kafkago.Error(result.ErrorCode) != kafkago.InvalidPartitionNumber { // an earlier try has added them
				err = errors.Join(err, aboutTopic(result.Name, refusal(result.ErrorCode, result.ErrorMessage)))
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("add partitions: %w", err)
	}
	return s.awaitBrokers(ctx, topics, func(l layout) bool {
		return int32(len(l.leaders)) >= partitions && l.leaders[partitions-1].addr != ""
	})
}
