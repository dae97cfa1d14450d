package kafka

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// A read-only group has no bindings, and yet must not pass over a family's events that an earlier deploy subscribed to.
// So in a family's Kafka topic the metadata of its commits goes on, after a space, with its patterns there as JSON. It is
// a stored format.

// maxMarkBytes is half of a broker's default offset.metadata.max.bytes.
const maxMarkBytes = 2048

func markWith(patterns []string) string {
	if len(patterns) == 0 {
		return readOnlyMark
	}
	return readOnlyMark + " " + string(asJSON(patterns))
}

// readMark reports whether a commit is a read-only member's, and returns its patterns.
func readMark(metadata string) (patterns []string, ok bool) {
	mark, list, _ := strings.Cut(metadata, " ")
	if mark != readOnlyMark {
		return nil, false
	}
	_ = json.Unmarshal([]byte(list), &patterns) // most have none
	return slices.DeleteFunc(patterns, func(p string) bool { return transport.ValidatePattern(p) != nil }), true
}

// mark returns the metadata for c's commits in a partition.
func (c *consumer) mark(in partition) string {
	n, topic := c.t.names, in.topic
	switch {
	case !c.sub.ReadOnly:
		return ""
	case n.familiesIn(topic) == nil:
		return readOnlyMark
	}
	patterns := slices.DeleteFunc(slices.Sorted(maps.Keys(c.group.Load().bindings)), func(p string) bool { return !n.holds(topic, p) })
	if mark := markWith(patterns); len(mark) <= maxMarkBytes {
		return mark
	}
	c.t.complaints.once(aboutGroup(c.sub.Group, aboutTopic(topic, fmt.Errorf(
		"the group's patterns take over %d bytes, so its commits cannot keep them, and events that no present member subscribes to may be skipped", maxMarkBytes))))
	return readOnlyMark
}

// recallPatterns gives a read-only member the patterns that the others have, or that the group's commits keep.
func (c *consumer) recallPatterns(ctx context.Context, s *session) error {
	n := c.t.names
	if len(n.families) == 0 {
		return nil
	}
	offers, _, err := c.others(ctx, s, time.Now())
	if err != nil {
		return err
	}
	for _, o := range offers {
		c.recall(o.Patterns)
	}
	return s.visitMarks(ctx, n.groupID(c.sub.Group), func(_ partition, _ position, patterns []string) { c.recall(patterns) })
}

// recall adds patterns to a read-only consumer's copy of its group.
func (c *consumer) recall(patterns []string) {
	for {
		was := c.group.Load()
		if !slices.ContainsFunc(patterns, func(p string) bool { return !was.bound(p) }) {
			return
		}
		g := newGroup(was.name)
		for _, pattern := range slices.AppendSeq(slices.Clone(patterns), maps.Keys(was.bindings)) {
			g.bindings[pattern], g.terms[pattern] = was.bindings[c.sub.Topics[0]], terms{} // all have the same start
		}
		if c.group.CompareAndSwap(was, g) {
			return
		}
	}
}

// visitMarks goes through those of a consumer group's commits that read-only members made.
func (s *session) visitMarks(ctx context.Context, groupID string, visit func(p partition, at position, patterns []string)) error {
	return s.atCoordinator(ctx, groupID, func(coordinator string) error {
		return s.visitCommits(ctx, coordinator, groupID, nil, func(p partition, at position, metadata string) {
			if patterns, ok := readMark(metadata); ok {
				visit(p, at, patterns)
			}
		})
	})
}

// forgetPattern unbinds a read-only group. Kafka takes an operator's commits only while the group has no member.
func (s *session) forgetPattern(ctx context.Context, g *storedGroup, pattern string) error {
	id, positions, left := g.id(s.t.names), map[partition]position{}, map[partition][]string{}
	err := s.visitMarks(ctx, id, func(p partition, at position, patterns []string) {
		if i := slices.Index(patterns, pattern); i >= 0 {
			positions[p], left[p] = at, slices.Delete(patterns, i, i+1)
		}
	})
	switch {
	case err != nil:
		return aboutGroup(g.name, err)
	case len(positions) == 0 && g.bound(pattern):
		return g.unchangeable()
	case len(positions) == 0:
		return nil // nothing tells whether it was unbound before
	}
	if err := s.checkIdle(ctx, g); err != nil {
		return err
	}
	return aboutGroup(g.name, s.commitFor(ctx, id, positions, func(p partition) string { return markWith(left[p]) }))
}
