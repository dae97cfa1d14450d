package kafka

import (
	"context"
	"encoding/json"
	"fmt"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/describegroups"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// admin is the [transport.Admin]. It creates no topic, and goes by what the group's members have stored.
type admin struct{ t *Transport }

// storedGroup is what the topic of bindings says of a group.
type storedGroup struct {
	name     string
	bindings bindings
	order    order
	paused   bool
}

// findGroup does not ask the coordinator, which forgets a group that has been without members for a week.
func (s *session) findGroup(ctx context.Context, name string) (storedGroup, error) {
	g, topic := storedGroup{name: name, bindings: bindings{}}, s.t.names.bindings()
	if exists, err := s.exists(ctx, topic); err != nil {
		return g, err
	} else if !exists {
		return g, event.NoGroup(name)
	}
	err := s.scan(ctx, topic, func(r record) {
		g.bindings.note(s.t, name, r)
		if group, paused, ok := r.pause(); ok && group == name {
			g.paused = paused
		}
		if string(r.key) == name { // the members see to it that the last is the one that they agreed on
			g.order = order{}
			_ = json.Unmarshal(r.value, &g.order) // without it, replays go by the replay topic's partitions
		}
	})
	if err == nil && len(g.bindings) == 0 {
		err = event.NoGroup(name)
	}
	return g, err
}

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
	var status, none transport.GroupStatus
	s, err := a.t.loop.Connect(ctx)
	if err != nil {
		return none, err
	}
	g, err := s.findGroup(ctx, group)
	if err != nil {
		return none, err
	}
	status.Paused = g.paused
	var commits map[partition]position
	if err := follow(ctx, func() error {
		id := a.t.names.groupID(group)
		coordinator, err := s.coordinator(ctx, id)
		if err == nil {
			status.Members, err = s.countMembers(ctx, coordinator, id)
		}
		if err == nil {
			commits, err = s.committed(ctx, coordinator, id, nil)
		}
		return err
	}); err != nil && !hasCode(err, kafkago.GroupIdNotFound) { // no member has got as far as joining
		return none, fmt.Errorf("group %q: %w", group, err)
	}
	if status.Backlog, err = s.backlog(ctx, g, commits); err != nil {
		return none, err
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

// countMembers leaves their metadata undecoded, since other clients' has other forms.
func (s *session) countMembers(ctx context.Context, coordinator, groupID string) (int, error) {
	answer, err := call[*describegroups.Response](ctx, s, coordinator, &describegroups.Request{Groups: []string{groupID}})
	switch {
	case err != nil:
		return 0, err
	case len(answer.Groups) != 1:
		return 0, errNoAnswer
	}
	return len(answer.Groups[0].Members), refusal(answer.Groups[0].ErrorCode, "")
}

func (s *session) backlog(ctx context.Context, g storedGroup, commits map[partition]position) (int64, error) {
	layouts, err := s.describe(ctx, nil)
	if err != nil {
		return 0, err
	}
	own, committed := s.t.names.retries(g.name), map[string]bool{}
	for p := range commits {
		committed[p.topic] = true
	}
	var topics []string
	for name, l := range layouts {
		if !l.missing() && (g.starts(s.t.names, name) != nil || own[name] != 0 || committed[name]) {
			topics = append(topics, name)
			s.remember(name, l)
		}
	}
	firsts, err := s.edgesOf(ctx, topics, oldest)
	if err != nil {
		return 0, err
	}
	lasts, err := s.edgesOf(ctx, topics, newest)
	if err != nil {
		return 0, err
	}
	var total int64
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
			total += last - from
		}
	}
	return total, nil
}

// starts returns the ends of those bindings that read a Kafka topic. The operator may lack the services'
// Families, so a topic that a binding lists counts whatever its name.
func (g storedGroup) starts(n names, topic string) (all []ends) {
	for pattern, e := range g.bindings {
		_, listed := e[topic]
		settled := len(e) > 0 && (isLiteral(pattern) || g.order.Topic != "") // it has only the one topic
		if listed || !settled && n.holds(topic, pattern) {
			all = append(all, e)
		}
	}
	return all
}
