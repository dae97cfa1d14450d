package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	// Above this many names, a survey lists all topics once, to learn whether that is the shorter answer.
	maxBlindNames = 500

	// After a survey the next waits this many times as long as it took, which leaves most of a thin link free.
	surveyRest = 4
)

// watch tells all consumers of their topics, with one survey between them.
func (s *session) watch() {
	chores := make(chan []*consumer, 1) // they may wait for a leader, and must not hold up the surveys
	defer close(chores)
	s.workers.Go(func() { s.keepUp(chores) })
	for s.ctx.Err() == nil {
		rest := s.t.cfg.DiscoveryInterval
		if consumers := s.t.consumers.All(); len(consumers) > 0 {
			rest = max(rest, surveyRest*s.discover(consumers))
			select {
			case chores <- consumers:
			default:
			}
		}
		select {
		case <-time.After(rest):
		case <-s.news:
		case <-s.ctx.Done():
		}
	}
}

// discover returns how long its survey took, or 0 if that failed.
func (s *session) discover(consumers []*consumer) (took time.Duration) {
	err := follow(s.ctx, func() error {
		began := time.Now()
		layouts, err := s.survey(s.ctx, consumers)
		if err != nil {
			return err
		}
		took = min(time.Since(began), requestTimeout/surveyRest) // a broker that stalled says nothing of the link
		for _, c := range consumers {
			c.adopt(s, layouts)
		}
		return nil
	})
	if err != nil && s.ctx.Err() == nil {
		s.t.complaints.make(fmt.Errorf("look for new topics: %w", err))
	}
	return took
}

// survey describes the topics that some consumers may read or need. Most of their names are of retry topics
// that do not exist, so a list of all the cluster's topics is often shorter.
func (s *session) survey(ctx context.Context, consumers []*consumer) (map[string]layout, error) {
	var names, inUse []string
	for _, c := range consumers {
		names, inUse = append(names, c.namesToSurvey(s)...), slices.AppendSeq(inUse, maps.Keys(*c.topics.Load()))
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if !slices.ContainsFunc(consumers, func(c *consumer) bool { return c.wild }) && len(names) <= max(maxBlindNames, int(s.topicCount.Load())) {
		return s.describe(ctx, names)
	}
	layouts, err := s.describe(ctx, nil)
	if err != nil {
		return nil, err
	}
	s.topicCount.Store(int64(len(layouts)))
	// A list leaves out a topic that the account may no longer describe, as it does one that is deleted.
	unlisted := slices.DeleteFunc(inUse, func(name string) bool { _, listed := layouts[name]; return listed })
	if len(unlisted) > 0 {
		maps.Copy(layouts, s.layoutsOf(ctx, slices.Compact(slices.Sorted(slices.Values(unlisted)))))
	}
	return layouts, nil
}

// reads reports whether a Kafka topic is one of c's.
func (c *consumer) reads(name string) bool {
	if c.sub.Ordered {
		return c.tiers[name] != 0 || name == c.order.Topic || name == c.twin
	}
	return c.tiers[name] != 0 || slices.ContainsFunc(c.sub.Topics, func(pattern string) bool { return c.t.names.holds(name, pattern) })
}

// adopt brings c.topics up to date. Only topics that exist are ever offered to the group, so a missing one
// neither starves the others nor causes rebalances.
func (c *consumer) adopt(s *session, layouts map[string]layout) {
	names := slices.Values(c.named)
	if c.wild {
		names = maps.Keys(layouts)
	}
	was, now := *c.topics.Load(), map[string]int32{}
	for name := range names {
		l := layouts[name]
		count := int32(len(l.leaders))
		if l.err != nil && !l.missing() {
			count = was[name] // its fetches report what is wrong
		}
		if count > 0 && (was[name] > 0 || c.reads(name)) {
			now[name] = count
			s.remember(name, l)
		}
	}
	c.checkOwn(s, layouts)
	c.guardOrder(s, was, now)
	if !maps.Equal(was, now) {
		c.noticeTwins(now)
		c.topics.Store(&now)
		pace.Signal(c.changed)
	}
}
