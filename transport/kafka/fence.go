package kafka

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// When a topic grows, a key's new events go to another partition than its old ones. A fence is where the partitions
// ended at that moment. An ordered group delivers nothing from behind it until it has committed all that lies before.
//
// A topic's fences are one record in the topic of groups. Its key is this prefix and the Kafka topic, and its value is
// them as JSON, the oldest first. It is a stored format.
const (
	grownKey  = " grown "
	maxFences = 64 // as many as an ordered group can have partitions

	// A group that has waited so long at a fence says so.
	fencePatience = time.Minute
)

type fence []int64

// offset is 0 for a partition that came after the fence.
func (f fence) offset(index int32) int64 {
	if int(index) < len(f) {
		return f[index]
	}
	return 0
}

// fences reads a record of the topic of groups, if it has a topic's fences.
func (r record) fences() (topic string, all []fence, ok bool) {
	if topic, ok = strings.CutPrefix(string(r.key), grownKey); ok {
		_ = json.Unmarshal(r.value, &all) // a tombstone has none
	}
	return topic, all, ok
}

// withFence returns the record that adds a fence, in the place of any from a growth that did not come about.
func (c catalog) withFence(topic string, f fence) record {
	all := append(slices.DeleteFunc(slices.Clone(c.fences[topic]), func(old fence) bool { return len(old) >= len(f) }), f)
	return record{key: []byte(grownKey + topic), value: asJSON(all[max(len(all)-maxFences, 0):])}
}

// spentFences returns tombstones for the fences of those topics that no group but one reads.
func (c catalog) spentFences(n names, gone *storedGroup) (tombstones []record) {
	for topic, fences := range c.fences {
		read := false
		for _, g := range c.groups {
			read = read || g != gone && (g.order.Topic == topic || g.starts(n, topic) != nil)
		}
		if len(fences) > 0 && !read {
			tombstones = append(tombstones, record{key: []byte(grownKey + topic)})
		}
	}
	return tombstones
}

// fences is those that an ordered consumer's group has yet to reach.
type fences struct {
	c *consumer

	turn    *semaphore.Weighted // guards the rest
	ahead   []fence
	checked time.Time
	behind  partition // one that has not reached the first
}

func (c *consumer) findFences(ctx context.Context, s *session) error {
	if !c.sub.Ordered {
		return nil
	}
	records, err := s.groupRecordsSince(ctx, "", c.group.Load().asOf)
	fs := &fences{c: c, turn: semaphore.NewWeighted(1)}
	for _, r := range records {
		if topic, all, ok := r.fences(); ok && topic == c.order.Topic {
			fs.ahead = slices.DeleteFunc(all, func(f fence) bool { return len(f) >= int(c.order.Partitions) })
		}
	}
	if len(fs.ahead) > 0 {
		c.fences = fs
	}
	return err
}

// await waits until the group may read p from an offset, and returns the offset before which it must stop. It fails
// only when ctx or the session ends.
func (fs *fences) await(ctx context.Context, s *session, p partition, from int64) (limit int64, err error) {
	if fs == nil || p.topic != fs.c.order.Topic {
		return math.MaxInt64, nil
	}
	ctx, release := s.bound(ctx)
	defer release()
	for began := time.Now(); ; pace.Sleep(ctx, beatInterval/2) {
		if err := fs.turn.Acquire(ctx, 1); err != nil {
			return 0, err
		}
		var trouble error
		if from >= fs.limit(p) && time.Since(fs.checked) >= beatInterval/2 {
			trouble = fs.check(ctx, s)
		}
		limit, behind := fs.limit(p), fs.behind
		if fs.turn.Release(1); from < limit {
			return limit, nil
		}
		if trouble == nil {
			trouble = fmt.Errorf("%v has older ones that are not settled", behind)
		}
		if time.Since(began) > fencePatience && !fs.c.suspended.Load() {
			fs.c.complain(s, fmt.Errorf("the events from after partitions were added must wait: %w", trouble))
		}
	}
}

func (fs *fences) limit(p partition) int64 {
	if len(fs.ahead) == 0 {
		return math.MaxInt64
	}
	return fs.ahead[0].offset(p.index)
}

// check drops the fences that the group has reached, and those beyond the end of a topic that was made again.
func (fs *fences) check(ctx context.Context, s *session) error {
	defer func() { fs.checked = time.Now() }()
	c, n := fs.c, s.t.names
	commits, err := s.commitsOf(ctx, n.groupID(c.sub.Group))
	if err != nil {
		return err
	}
	first, last, err := s.span(ctx, c.order.Topic)
	for ; err == nil && len(fs.ahead) > 0; fs.ahead = fs.ahead[1:] {
		for i, offset := range fs.ahead[0] {
			p := partition{c.order.Topic, int32(i)}
			at, committed := commits[p]
			if !committed {
				at = c.group.Load().start(n, p)
			}
			if i < len(first) && max(at.offset, first[i]) < offset && offset <= last[i] {
				fs.behind = p
				return nil
			}
		}
	}
	return err
}

// cut leaves the records from an offset on to be fetched again.
func (got *fetched) cut(limit int64) {
	if got.next.offset > limit {
		got.records = slices.DeleteFunc(got.records, func(r record) bool { return r.offset >= limit })
		got.next = position{limit, noEpoch}
	}
}
