package kafka

import (
	"context"
	"slices"

	"github.com/holdfast/holdfast/transport"
)

// admin is the [transport.Admin]. It creates no topic, and goes by what the group's members have stored.
type admin struct{ t *Transport }

// exists asks the cluster, whatever is remembered of the topic.
func (s *session) exists(ctx context.Context, topic string) (exists bool, err error) {
	err = follow(ctx, func() error {
		l := s.canvass(ctx, topic)[topic]
		if exists = !l.missing(); !exists {
			return nil
		}
		return l.err
	})
	return exists, aboutTopic(topic, err)
}

// Inspect counts in the backlog all that follows the group's commits, retries and replays included.
func (a admin) Inspect(ctx context.Context, group string) (transport.GroupStatus, error) {
	var none transport.GroupStatus
	s, err := a.t.loop.Connect(ctx)
	if err != nil {
		return none, err
	}
	g, err := s.findAnyGroup(ctx, group)
	if err != nil {
		return none, err
	}
	present, err := s.attendance(ctx, g.id(a.t.names))
	if err != nil {
		return none, aboutGroup(group, err)
	}
	commits, err := s.commitsOf(ctx, g.id(a.t.names))
	if err != nil {
		return none, aboutGroup(group, err)
	}
	status := transport.GroupStatus{Paused: g.paused, Members: len(present.members)}
	if status.Backlog, err = s.backlog(ctx, g, commits, present); err != nil || g.readOnly {
		return status, err
	}
	logs, err := s.readDeadLogs(ctx, group)
	if err != nil {
		return none, err
	}
	for _, log := range logs {
		status.Dead += log.live.count()
	}
	return status, nil
}

func (s *session) backlog(ctx context.Context, g *storedGroup, commits map[partition]position, present attendance) (total int64, err error) {
	lags, err := s.lags(ctx, g, commits, present)
	for _, l := range lags {
		total += l.to - l.from
	}
	return total, err
}

// lag is the offsets of a partition that a group has yet to commit. There is at least one.
type lag struct {
	partition
	from, to int64
}

// lags has a topic that only unbound patterns had up to their ends, and only while a member reads it.
func (s *session) lags(ctx context.Context, g *storedGroup, commits map[partition]position, present attendance) ([]lag, error) {
	committed := topicsIn(commits)
	layouts, err := s.listWith(ctx, committed)
	if err != nil {
		return nil, err
	}
	own, closed := s.t.names.retries(g.name), g.closedTopics(s.t.names)
	var topics []string
	for name, l := range layouts {
		counts := g.starts(s.t.names, name) != nil || own[name] != 0 || slices.Contains(committed, name)
		if closed[name] != nil {
			counts = present.mayRead(name)
		}
		if counts && !l.missing() {
			topics = append(topics, name)
			s.remember(name, l)
		}
	}
	firsts, err := s.edgesOf(ctx, topics, oldest)
	if err != nil {
		return nil, err
	}
	lasts, err := s.edgesOf(ctx, topics, newest)
	if err != nil {
		return nil, err
	}
	var all []lag
	for name, offsets := range lasts {
		starts := g.starts(s.t.names, name)
		for i, last := range offsets {
			p := partition{name, int32(i)}
			first, from := firsts.offset(p), earliest(starts, p)
			if at, ok := commits[p]; ok {
				from = at.offset
			}
			if from < first || from > last { // as a member would: see cursor.outOfRange
				from = first
			}
			if closed[name] != nil {
				last = min(last, closed.offset(p))
			}
			if from < last {
				all = append(all, lag{p, from, last})
			}
		}
	}
	return all, nil
}

// closedTopics returns the Kafka topics that only unbound patterns had, each as it ended at the last of those.
func (g *storedGroup) closedTopics(n names) ends {
	closed := ends{}
	for _, pattern := range g.unboundByAge() {
		for name, offsets := range g.terms[pattern].Until {
			if g.starts(n, name) == nil {
				closed[name] = offsets
			}
		}
	}
	return closed
}

// mayRead reports whether a member reads a Kafka topic, or does not say.
func (a attendance) mayRead(topic string) bool {
	for _, id := range a.members {
		if o, told := a.offers[id]; !told || o.Topics[topic] > 0 {
			return true
		}
	}
	return false
}
