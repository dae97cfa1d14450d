package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	kafkago "github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// A read-only group has no record in the topic of groups, and no topics of its own. All that Kafka knows of it is its
// commits, whose metadata is this or begins with it. It is a stored format.
const readOnlyMark = "holdfast:read-only"

// A listing looks at the commits of at most so many consumer groups, some at once.
const maxStrangers, strangersAtOnce = 1000, 16

// beginReadOnly commits the starts that the group lacks. The coordinator refuses that while the group has members, and
// then the one that gets a partition commits its own start.
func (c *consumer) beginReadOnly(ctx context.Context, s *session, now ends) error {
	starts, commits, err := c.firstStarts(ctx, s, now)
	if err != nil {
		return err
	}
	c.beginPrivately(starts)
	lacking := map[partition]position{}
	for name, offsets := range starts {
		for i, offset := range offsets {
			lacking[partition{name, int32(i)}] = position{offset, noEpoch}
		}
	}
	maps.DeleteFunc(lacking, func(p partition, _ position) bool { _, ok := commits[p]; return ok })
	err = s.commitFor(ctx, c.t.names.groupID(c.sub.Group), lacking, c.mark)
	if hasCode(err, kafkago.UnknownMemberId, kafkago.IllegalGeneration, kafkago.RebalanceInProgress) {
		return nil
	}
	return aboutGroup(c.sub.Group, err)
}

// awaitJoin gives a read-only member some time to join a group that has others. Until then they know nothing of its
// patterns, and would pass over their events.
func (c *consumer) awaitJoin(ctx context.Context, s *session) {
	if !c.sub.ReadOnly {
		return
	}
	_, _ = s.awaitAttendance(ctx, c.t.names.groupID(c.sub.Group), requestTimeout, func(present attendance) bool { // its joins report any fault
		self := c.memberID.Load()
		return len(present.members) == 0 || self != nil && slices.Contains(present.members, *self)
	})
}

// findAnyGroup is findGroup for a group that may be read-only.
func (s *session) findAnyGroup(ctx context.Context, name string) (*storedGroup, error) {
	g, err := s.findGroup(ctx, name)
	if !errors.Is(err, transport.ErrNoGroup) && !errors.Is(err, event.ErrDenied) {
		return g, err
	}
	found, askErr := s.readOnlyGroup(ctx, name)
	if found == nil && (askErr == nil || errors.Is(askErr, event.ErrDenied)) {
		return g, err
	}
	return found, askErr
}

// readOnlyGroup returns nil if there is none of that name. Its patterns are those that its commits keep, and outside
// families the names of the topics that it has read.
func (s *session) readOnlyGroup(ctx context.Context, name string) (*storedGroup, error) {
	n, g := s.t.names, newGroup(name)
	g.ID = n.groupIDs[name]
	err := s.visitMarks(ctx, g.id(n), func(p partition, _ position, patterns []string) {
		if g.readOnly = true; len(patterns) == 0 {
			patterns = []string{cmp.Or(n.topicIn(p.topic), p.topic)}
		}
		for _, pattern := range patterns {
			if !g.bound(pattern) {
				g.bindings[pattern] = ends{}
			}
			g.bindings[pattern][p.topic] = nil
		}
	})
	if err != nil && !hasCode(err, kafkago.GroupIdNotFound) {
		return nil, aboutGroup(name, err)
	}
	if !g.readOnly {
		return nil, nil
	}
	return g, nil
}

// readOnlyGroups looks through the consumer groups that may be the namespace's, but for those with the known IDs.
func (s *session) readOnlyGroups(ctx context.Context, known map[string]bool) (names []string, caveat string) {
	ids, err := s.groupIDs(ctx)
	var strangers []string
	for _, id := range ids {
		if name, ours := s.t.names.groupOf(id); ours && !known[id] {
			strangers = append(strangers, name)
		}
	}
	if len(strangers) > maxStrangers {
		strangers, err = strangers[:maxStrangers], fmt.Errorf("only %d of the cluster's other consumer groups were looked at", maxStrangers)
	}
	var asking errgroup.Group
	asking.SetLimit(strangersAtOnce)
	for i, name := range strangers {
		asking.Go(func() error {
			g, err := s.readOnlyGroup(ctx, name)
			if g == nil {
				strangers[i] = ""
			}
			return err
		})
	}
	if err = cmp.Or(asking.Wait(), err); err != nil {
		caveat = fmt.Sprintf("There may be more read-only groups: %v.", err)
	}
	return slices.DeleteFunc(strangers, func(name string) bool { return name == "" }), caveat
}

// groupOf returns the namespace's group that would have a consumer group's ID.
func (n names) groupOf(id string) (group string, ok bool) {
	for group, given := range n.groupIDs {
		if given == id {
			return group, true
		}
	}
	group = strings.TrimPrefix(id, n.namespace+groupMark)
	return group, n.groupID(group) == id
}

// checkChangeable refuses a group that is missing, or is read-only and so has nothing to change.
func (s *session) checkChangeable(ctx context.Context, name string) error {
	g, err := s.findAnyGroup(ctx, name)
	if err == nil && g.readOnly {
		err = g.unchangeable()
	}
	return err
}

func (g *storedGroup) unchangeable() error {
	return fmt.Errorf("%w: group %q is ReadOnly, so Kafka has only its offsets; change its members' Subscription", transport.ErrUnsupported, g.name)
}
