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

// bind returns the group's bindings, after adding any of c's patterns that is new, to begin at now. If now was
// taken before this call, two members that race both store a start that loses nothing.
//
// If the cluster has lost the group, it puts back every pattern that c knows of. Their starts are not put back,
// since the events before them may be lost too.
func (c *consumer) bind(ctx context.Context, s *session, now ends) (bindings, error) {
	records, err := s.groupRecords(ctx, c.sub.Group)
	if err != nil {
		return nil, err
	}
	all, patterns := bindings{}, c.sub.Topics
	for _, r := range records {
		all.note(s.t, c.sub.Group, r)
	}
	if was := c.bindings.Load(); was != nil && len(all) == 0 {
		c.complain(s, aboutTopic(s.t.names.bindings(), errors.New("it has lost the group's records, which are being put back")))
		if err := c.agree(ctx, s); err != nil {
			return nil, err
		}
		patterns = slices.Collect(maps.Keys(*was))
	}
	var added []*outgoing
	errs := make([]error, len(patterns))
	for i, pattern := range patterns {
		if _, bound := all[pattern]; bound {
			continue
		}
		all[pattern] = now.matching(s.t.names, pattern)
		value, _ := json.Marshal(all[pattern]) // strings and numbers always encode
		r := record{key: []byte(c.sub.Group + " " + pattern), value: value}
		added = append(added, &outgoing{encoded: r.encode(), to: s.t.bindingsTopic(), outcome: &errs[i]})
	}
	s.send(ctx, added)
	return all, cmp.Or(errs...)
}

// matching returns the ends of those topics that may hold a pattern's events.
func (e ends) matching(n names, pattern string) ends {
	some := ends{}
	if isLiteral(pattern) {
		if name, _ := n.topic(pattern); e[name] != nil {
			some[name] = e[name]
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

// start is where a group begins in a partition for which it has committed nothing.
func (b bindings) start(n names, p partition) position {
	var starts []ends
	for pattern, e := range b {
		if n.holds(p.topic, pattern) {
			starts = append(starts, e)
		}
	}
	return position{earliest(starts, p), noEpoch}
}

// earliest is the lowest offset of p in any of starts, or 0 if there are none.
func earliest(starts []ends, p partition) int64 {
	if starts == nil {
		return 0
	}
	return slices.MinFunc(starts, func(a, b ends) int { return cmp.Compare(a.offset(p), b.offset(p)) }).offset(p)
}
