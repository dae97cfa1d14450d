package kafka

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

var errDeleted = errors.New("it was deleted, with all that it held")

// ownTopic is what a durable consumer knows of a topic that Holdfast keeps for its group.
type ownTopic struct {
	existed   atomic.Bool // some survey has found it
	absent    atomic.Bool // and the last did not
	deletions atomic.Int32
}

func (c *consumer) ownTopics() map[string]*ownTopic {
	own := map[string]*ownTopic{c.t.names.bindings(): {}, c.t.names.dead(c.sub.Group): {}}
	for name := range c.tiers {
		own[name] = &ownTopic{}
	}
	return own
}

// ownSpec returns the settings for one of c.own.
func (c *consumer) ownSpec(name string) topicSpec {
	if name == c.t.names.bindings() {
		return c.t.bindingsTopic()
	}
	return c.t.groupTopic(name, c.tiers[name], c.order)
}

// groupTopic returns the settings for a group's dead letters, whose tier is 0, or for its retries or replays. Those
// have a partition for each of an ordered group's.
func (t *Transport) groupTopic(name string, tier time.Duration, o order) (spec topicSpec) {
	switch tier {
	case 0:
		return t.copyTopic(name, -time.Millisecond)
	case replayTier:
		spec = t.copyTopic(name, replayKeep)
	default:
		spec = t.copyTopic(name, tier+retryKeep)
	}
	spec.partitions = max(int(o.Partitions), 1)
	return spec
}

// checkOwn notes which of the group's own topics a survey has missed.
func (c *consumer) checkOwn(s *session, layouts map[string]layout) {
	for name, own := range c.own {
		l, listed := layouts[name]
		if listed && l.err == nil {
			own.existed.Store(true)
			s.remember(name, l)
		}
		own.absent.Store(own.existed.Load() && (!listed || l.missing()))
	}
}

// noteDeleted hears of topics that the session knew, and that no broker has now. Whoever noticed may make one
// again before any survey misses it.
func (s *session) noteDeleted(topics []string) {
	for _, name := range topics {
		for _, c := range s.t.consumers.All() {
			if own := c.own[name]; own != nil {
				own.deletions.Add(1)
				s.t.complaints.make(aboutTopic(name, errDeleted))
				pace.Signal(s.news)
			}
		}
	}
}

// keepUp puts back what the consumers' groups have lost, after each survey.
func (s *session) keepUp(chores <-chan []*consumer) {
	var checkedAt []int64 // where the topic of groups ended
	for consumers := range chores {
		consumers = slices.DeleteFunc(slices.Clone(consumers), func(c *consumer) bool { return !c.storesCopies() || c.ctx.Err() != nil })
		if len(consumers) == 0 {
			continue
		}
		if s.putBackTopics(consumers) {
			checkedAt = nil
		}
		// Another process may have made the topic of groups again, with only its own groups in it.
		end, err := s.edges(s.ctx, s.t.names.bindings(), newest)
		if err == nil && !slices.Equal(end, checkedAt) && s.putBackGroups(consumers) {
			checkedAt = end
		}
	}
}

// putBackTopics reports whether any was missing.
func (s *session) putBackTopics(consumers []*consumer) bool {
	specs := map[string]topicSpec{}
	for _, c := range consumers {
		for name, own := range c.own {
			if own.absent.Load() {
				specs[name] = c.ownSpec(name)
			}
		}
	}
	if len(specs) == 0 {
		return false
	}
	for name, l := range s.canvass(s.ctx, slices.Collect(maps.Keys(specs))...) { // one broker may be behind
		if l.missing() {
			s.t.complaints.make(aboutTopic(name, errDeleted))
		} else {
			delete(specs, name)
		}
	}
	for name, l := range s.ensureAll(s.ctx, slices.Collect(maps.Values(specs))...) {
		if l.err != nil && s.ctx.Err() == nil {
			s.t.complaints.make(fmt.Errorf("put back %w", aboutTopic(name, l.err)))
		}
	}
	return len(specs) > 0
}

// putBackGroups tells the consumers what has changed in their groups. It reports whether each now has its records.
func (s *session) putBackGroups(consumers []*consumer) (ok bool) {
	ok, since := true, time.Now()
	for _, c := range consumers {
		g, err := s.group(s.ctx, c.sub.Group, since)
		if err != nil {
			return false // the members that need the topic report this
		}
		if g.exists() {
			c.learn(g)
		}
		if g.mentioned { // a tombstone is an operator's doing, and no loss
			continue
		}
		if err := c.reread(s.ctx, s); err != nil {
			c.complain(s, fmt.Errorf("put back its records: %w", err))
			ok = false
		}
	}
	return ok
}
