package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// sorter makes entries of those records of a Kafka topic that a consumer's group wants.
type sorter struct {
	c      *consumer
	name   string
	topic  string // of a record that does not say
	family bool

	// These are the whole group's patterns: what one member passes over, no other ever sees.
	patterns []string
	readAt   []int64 // where the topic of bindings ended before they were read
}

func (c *consumer) sorter(name string) *sorter {
	st := &sorter{c: c, name: name, patterns: slices.Collect(maps.Keys(*c.bindings.Load()))}
	switch families := c.t.names.familiesIn(name); {
	case families == nil:
		st.topic, _ = c.t.names.plainTopic(name)
	case isLiteral(families[0].Pattern):
		st.topic, st.family = families[0].Pattern, true
	default:
		st.topic, st.family = families[0].Topic, true
	}
	return st
}

// sort passes over a record only by patterns that were read after it was fetched. Another member may
// have subscribed to it a moment before it was published.
func (st *sorter) sort(ctx context.Context, s *session, records []record) ([]*entry, error) {
	entries := st.entries(records)
	if len(entries) == len(records) || st.c.sub.Ephemeral {
		return entries, nil
	}
	end, err := s.edges(ctx, st.c.t.names.bindings(), newest)
	if err != nil || slices.Equal(end, st.readAt) {
		return entries, err
	}
	b, err := st.c.bind(ctx, s, nil)
	if err != nil {
		return nil, err
	}
	st.patterns, st.readAt = slices.Collect(maps.Keys(b)), end
	return st.entries(records), nil
}

func (st *sorter) entries(records []record) []*entry {
	all := make([]*entry, 0, len(records))
	for _, r := range records {
		if e := st.entry(r); e != nil {
			all = append(all, e)
		}
	}
	return all
}

func (st *sorter) entry(r record) *entry {
	if tier := st.c.tiers[st.name]; tier != 0 {
		stored := cloudevent.DecodeCopy(r.allHeaders)
		// The copy was made before now, so no clock that runs ahead can make it wait for more than its tier.
		wait := min(time.Until(cloudevent.ParseTime(r.header(dueHeader))), tier)
		return &entry{
			record: r, topic: cmp.Or(stored.Topic, st.name), retries: stored.Retries, postponedAt: stored.PostponedAt,
			deadAt: stored.DeadAt, due: time.Now().Add(max(wait, 0)),
		}
	}
	if !st.family {
		return &entry{record: r, topic: st.topic}
	}
	topic := cloudEvents.Type(r.allHeaders)
	if home, _ := st.c.t.names.topic(topic); home != st.name || !isTopic(topic) {
		return &entry{record: r, topic: st.topic} // nothing says who wants it, so all get it
	}
	if !slices.ContainsFunc(st.patterns, func(pattern string) bool { return transport.Match(pattern, topic) }) {
		return nil
	}
	return &entry{record: r, topic: topic}
}
