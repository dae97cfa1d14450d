package kafka

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// sorter makes entries of those records of a partition that a consumer's group wants. It goes by the whole group's
// patterns: what one member passes over, no other ever sees.
type sorter struct {
	at     partition
	c      *consumer
	topic  string // of a record that does not say
	family bool

	group  *storedGroup // that the wants are from
	wants  []want
	readAt []int64 // where the topic of groups ended before it was read
}

// want is a pattern that may match in the partition. If it was ever unbound, the records that were published meanwhile
// are not wanted: those from one offset to before another, which are no later than since.
type want struct {
	pattern  string
	from, to int64
	since    time.Time // zero while it is unbound
}

// takes looks at the time too, since a topic that is made again has the same offsets.
func (w want) takes(r *record) bool {
	return r.offset < w.from || r.offset >= w.to || !w.since.IsZero() && r.time.After(w.since)
}

func (c *consumer) sorter(p partition) *sorter {
	st := &sorter{c: c, at: p}
	switch families := c.t.names.familiesIn(p.topic); {
	case families == nil:
		st.topic = c.t.names.topicIn(p.topic)
	case isLiteral(families[0].Pattern):
		st.topic, st.family = families[0].Pattern, true
	case families[0].existing && !isTopic(families[0].Topic):
		st.topic, st.family = escape(families[0].Topic), true
	default:
		st.topic, st.family = families[0].Topic, true
	}
	return st
}

// update takes the patterns of the consumer's copy of its group.
func (st *sorter) update() {
	g := st.c.group.Load()
	if g == st.group {
		return
	}
	st.group, st.wants = g, nil
	for pattern, told := range g.terms {
		w := want{pattern: pattern, from: told.Until.offset(st.at)}
		if !g.bound(pattern) {
			w.to = math.MaxInt64
		} else if told.Until != nil {
			w.to, w.since = g.bindings[pattern].offset(st.at), told.Since
		}
		st.wants = append(st.wants, w)
	}
	st.wants = slices.DeleteFunc(st.wants, func(w want) bool { return !st.c.t.names.holds(st.at.topic, w.pattern) })
}

// sort passes over a record only by patterns that were read after it was fetched. Another member may
// have subscribed to it a moment before it was published.
func (st *sorter) sort(ctx context.Context, s *session, records []record) ([]*entry, error) {
	st.update()
	entries := st.entries(records)
	switch {
	case len(entries) == len(records) || st.c.sub.Ephemeral:
		return entries, nil
	case st.c.sub.ReadOnly:
		err := st.askOthers(ctx, s)
		return st.entries(records), err
	}
	end, err := s.edges(ctx, st.c.t.names.bindings(), newest)
	if err != nil || slices.Equal(end, st.readAt) {
		return entries, err
	}
	if err := st.c.reread(ctx, s); err != nil {
		return nil, err
	}
	st.update()
	st.readAt = end
	return st.entries(records), nil
}

// askOthers is for a group with no bindings, which learns of a new pattern from the member that has it.
func (st *sorter) askOthers(ctx context.Context, s *session) error {
	for since := time.Now(); ; since = time.Now() {
		offers, current, err := st.c.others(ctx, s, since)
		if err != nil {
			return err
		}
		if current {
			for _, o := range offers {
				st.c.recall(o.Patterns)
			}
			st.update()
			return nil
		}
		if !pace.Sleep(ctx, beatInterval/2) {
			return ctx.Err()
		}
	}
}

func (st *sorter) entries(records []record) []*entry {
	all, tier := make([]*entry, 0, len(records)), st.c.tiers[st.at.topic]
	for _, r := range records {
		if tier != 0 {
			all = append(all, st.copy(r, tier))
		} else if topic, wanted := st.event(&r); wanted {
			r.disarm()
			all = append(all, &entry{record: r, topic: topic})
		}
	}
	return all
}

func (st *sorter) copy(r record, tier time.Duration) *entry {
	stored := cloudevent.DecodeCopy(r.allHeaders)
	// The copy was made before now, so no clock that runs ahead can make it wait for more than its tier.
	wait := min(time.Until(cloudevent.ParseTime(r.header(dueHeader))), tier)
	return &entry{
		record: r, topic: cmp.Or(stored.Topic, st.at.topic), retries: stored.Retries, postponedAt: stored.PostponedAt,
		deadAt: stored.DeadAt, due: time.Now().Add(max(wait, 0)),
	}
}

// event returns a record's topic, and whether the group wants it. If nothing in a family's record says who does, all do.
func (st *sorter) event(r *record) (topic string, wanted bool) {
	typed := false
	if st.family {
		topic = cloudEvents.Type(r.allHeaders)
		name, _ := st.c.t.names.topic(topic)
		typed = name == st.at.topic && isTopic(topic)
	}
	if !typed {
		topic = st.topic
	}
	for _, w := range st.wants {
		if w.takes(r) && (!typed || transport.Match(w.pattern, topic)) {
			return topic, true
		}
	}
	return topic, false
}
