package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// ends is where each partition of some Kafka topics ended at one time.
type ends map[string][]int64

// bindings holds, for each pattern that a group has subscribed to, where the matching topics ended when
// it first did. Committed offsets cannot say that: they do not tell a topic that is older than the
// group from one that was made while no member ran, and Kafka expires them.
//
// They are stored in one compacted topic for the namespace. A record's key is the group, a space and the
// pattern, and its value is the ends as JSON.
type bindings map[string]ends

func (t *Transport) bindingsTopic() topicSpec {
	return topicSpec{name: t.names.bindings(), partitions: 1, compact: true}
}

// bind gives the group each of c's patterns that it lacks or has unbound, to begin at now. If now was taken before this
// call, two members that race both store a start that loses nothing.
func (c *consumer) bind(ctx context.Context, s *session, now ends) error {
	g, err := s.group(ctx, c.sub.Group, time.Now())
	if err != nil {
		return err
	}
	starts := now
	if !g.exists() {
		var commits map[partition]position
		if starts, commits, err = c.firstStarts(ctx, s, now); len(commits) > 0 && err == nil {
			g, err = c.inherit(ctx, s)
		}
		if err != nil {
			return err
		}
	}
	var changed []record
	for _, pattern := range c.sub.Topics {
		was, told := g.terms[pattern], c.termsFor(pattern)
		if told.Began, told.Until = was.Began, was.Until; !g.bound(pattern) {
			g.bindings[pattern] = starts.matching(s.t.names, pattern)
		} else if told.Since = was.Since; was.Old {
			if err := c.addRealNames(ctx, s, g, pattern, now); err != nil {
				return err
			}
		} else if told.Sole == was.Sole && told.Existing == was.Existing {
			continue
		}
		g.terms[pattern] = told
		changed = append(changed, g.bindingRecord(pattern))
	}
	c.learn(g)
	return s.storeAll(ctx, changed...)
}

// inherit marks a group whose consumer group has commits. It reads the group again first, since they may be those of a
// member that has only just begun it.
func (c *consumer) inherit(ctx context.Context, s *session) (*storedGroup, error) {
	g, err := s.group(ctx, c.sub.Group, time.Now())
	if err != nil || g.exists() {
		return g, err
	}
	g.order, g.standing = c.order, standing{ID: c.t.names.groupIDs[g.name], Inherited: true}
	return g, s.storeAll(ctx, g.headRecords()...)
}

func (c *consumer) termsFor(pattern string) terms {
	h := c.t.names.soleHome(pattern)
	return terms{Sole: h.name, Existing: h.existing, Since: time.Now()}
}

// addRealNames has the topics that the first release could not read begin where they were when it bound the pattern.
func (c *consumer) addRealNames(ctx context.Context, s *session, g *storedGroup, pattern string, now ends) error {
	unread := now.matching(s.t.names, pattern)
	maps.DeleteFunc(unread, func(name string, _ []int64) bool {
		_, real := s.t.names.realTopic(name)
		return !real || g.bindings[pattern][name] != nil
	})
	if len(unread) == 0 {
		return nil
	}
	starts, err := s.startsAt(ctx, transport.Start{At: g.terms[pattern].Since}, unread)
	if err == nil {
		maps.Copy(starts, g.bindings[pattern])
		g.bindings[pattern] = starts
	}
	return err
}

// reread brings c's copy of its group up to date. If the cluster has lost the group, it puts back every pattern that c
// knows of. Their starts are not put back, since the events before them may be lost too.
func (c *consumer) reread(ctx context.Context, s *session) error {
	if c.sub.ReadOnly {
		return nil
	}
	g, err := s.group(ctx, c.sub.Group, time.Now())
	if err != nil {
		return err
	}
	patterns := c.sub.Topics
	if !g.exists() {
		c.complain(s, aboutTopic(s.t.names.bindings(), errors.New("it has lost the group's records, which are being put back")))
		if err := c.agree(ctx, s); err != nil {
			return err
		}
		patterns = slices.Collect(maps.Keys(c.group.Load().bindings))
	}
	var added []record
	for _, pattern := range patterns {
		if _, known := g.terms[pattern]; !known {
			g.bindings[pattern], g.terms[pattern] = ends{}, c.termsFor(pattern)
			added = append(added, g.bindingRecord(pattern))
		}
	}
	if err := s.storeAll(ctx, added...); err != nil {
		return err
	}
	c.learn(g)
	return nil
}

// learn takes g as c's copy of its group, unless that is newer.
func (c *consumer) learn(g *storedGroup) {
	for was := c.group.Load(); was == nil || !was.asOf.After(g.asOf); was = c.group.Load() {
		if c.group.CompareAndSwap(was, g) {
			if was != nil && !slices.Equal(c.served(was), c.served(g)) {
				c.reoffer()
			}
			return
		}
	}
}

// served returns c's patterns, but for those that have been unbound since it subscribed.
func (c *consumer) served(g *storedGroup) []string {
	return slices.DeleteFunc(slices.Clone(c.sub.Topics), func(pattern string) bool { return !g.bound(pattern) })
}

// matching returns the ends of those topics that may hold a pattern's events.
func (e ends) matching(n names, pattern string) ends {
	some := ends{}
	if isLiteral(pattern) {
		h, _ := n.home(pattern)
		for _, name := range []string{h.name, h.real} {
			if e[name] != nil {
				some[name] = e[name]
			}
		}
		return some
	}
	for name, offsets := range e {
		if n.holds(name, pattern) {
			some[name] = offsets
		}
	}
	return some
}

// note applies a record of the topic of bindings, if it is one of group's.
func (b bindings) note(t *Transport, group string, r record) {
	pattern, ours := strings.CutPrefix(string(r.key), group+" ")
	if !ours {
		return
	}
	var stored ends
	if len(r.value) == 0 {
		delete(b, pattern)
	} else if err := json.Unmarshal(r.value, &stored); err != nil {
		t.hub.Problem(aboutTopic(t.names.bindings(), fmt.Errorf("the record at offset %d is unreadable, so its group begins at the oldest event: %w", r.offset, err)))
		b[pattern] = nil
	} else {
		b[pattern] = stored
	}
}

// offset is where p ended, or 0 if it is newer than e.
func (e ends) offset(p partition) int64 {
	if offsets := e[p.topic]; int(p.index) < len(offsets) {
		return max(offsets[p.index], 0)
	}
	return 0
}

// earliest is the lowest offset of p in any of starts, or 0 if there are none.
func earliest(starts []ends, p partition) int64 {
	if starts == nil {
		return 0
	}
	return slices.MinFunc(starts, func(a, b ends) int { return cmp.Compare(a.offset(p), b.offset(p)) }).offset(p)
}
