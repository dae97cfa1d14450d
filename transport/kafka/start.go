package kafka

import (
	"context"
	"maps"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/transport"
)

// firstStarts returns where a group with no bindings begins in the topics that end at now, and the commits that it has.
// If there are any, another client or a read-only member began the group, so Start does not count. Clients commit only
// where they have read something, and the rest of such a topic is read from its oldest event, which skips none.
func (c *consumer) firstStarts(ctx context.Context, s *session, now ends) (ends, map[partition]position, error) {
	commits, err := s.commitsOf(ctx, c.t.names.groupID(c.sub.Group))
	if err != nil {
		return nil, nil, aboutGroup(c.sub.Group, err)
	}
	if len(commits) == 0 {
		starts, err := s.startsAt(ctx, c.sub.Start, now)
		return starts, nil, err
	}
	begun := ends{}
	for name, offsets := range now {
		// With no bindings, a topic that a wildcard finds may have been made while the group had no member.
		found := c.sub.ReadOnly && !slices.Contains(c.named, name)
		for i := range int32(len(offsets)) {
			if _, committed := commits[partition{name, i}]; committed || found {
				begun[name] = offsets
			}
		}
	}
	firsts, err := s.startsAt(ctx, transport.Start{Oldest: true}, begun)
	starts := maps.Clone(now)
	maps.Copy(starts, firsts)
	return starts, commits, err
}

// startsAt returns the offsets for a start, in the topics that end at now.
func (s *session) startsAt(ctx context.Context, start transport.Start, now ends) (ends, error) {
	if start.IsZero() || len(now) == 0 {
		return now, nil
	}
	e := oldest
	if start.At.After(time.UnixMilli(0)) { // lower numbers have other meanings
		e = edge{start.At.UnixMilli(), kafkago.ReadCommitted}
	}
	found, err := s.edgesOf(ctx, slices.Collect(maps.Keys(now)), e)
	for name, offsets := range found {
		for i, offset := range offsets {
			if end := now.offset(partition{name, int32(i)}); offset < 0 || offset > end { // it has no record that late
				offsets[i] = end
			}
		}
	}
	return found, err
}

// beginPrivately is for a consumer that stores no bindings.
func (c *consumer) beginPrivately(starts ends) {
	g := newGroup(c.sub.Group)
	for _, pattern := range c.sub.Topics {
		g.bindings[pattern], g.terms[pattern] = starts, terms{}
	}
	c.group.Store(g)
}
