package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/transport"
)

func (g *storedGroup) renameAdvice() string {
	from, to := g.name, g.LeavingFor
	if g.Arriving {
		from, to = g.Formerly, g.name
	}
	return fmt.Sprintf("the rename of %q to %q is under way or was cut short; if so, ask for it again", from, to)
}

func (g *storedGroup) halfRenamed() error {
	return fmt.Errorf("%w: %s", transport.ErrPermanent, g.renameAdvice())
}

// succeeds reports whether g is what a rename of old has made so far.
func (g *storedGroup) succeeds(old *storedGroup) bool {
	return old.LeavingFor == g.name && g.Formerly == old.name && g.exists()
}

// checkFree refuses a new name that a group has, or whose ID another client uses.
func (s *session) checkFree(ctx context.Context, old, next *storedGroup) error {
	if next.succeeds(old) {
		return nil
	}
	id := s.t.names.groupID(next.name)
	commits, err := s.commitsOf(ctx, id)
	if err != nil {
		return aboutGroup(next.name, err)
	}
	present, err := s.attendance(ctx, id)
	switch {
	case next.exists():
		return fmt.Errorf("%w: there is a group %q already", transport.ErrPermanent, next.name)
	case len(commits) > 0 || len(present.members) > 0:
		return fmt.Errorf("%w: there is a group %q already: the consumer group %q has offsets or members", transport.ErrPermanent, next.name, id)
	}
	return aboutGroup(next.name, err)
}

// rename copies all that old has to next, and then erases old. Neither takes a member until next has it all.
func (s *session) rename(ctx context.Context, c catalog, old, next *storedGroup) error {
	if !next.succeeds(old) {
		if err := s.beginRename(ctx, old, next); err != nil {
			return err
		}
	}
	if next.Arriving {
		if err := s.checkIdle(ctx, old); err != nil { // one may have come before the mark
			return err
		}
		if err := s.copyGroup(ctx, old, next); err != nil {
			return fmt.Errorf("copy group %q to %q: %w", old.name, next.name, err)
		}
	}
	return s.erase(ctx, c, old, false)
}

func (s *session) beginRename(ctx context.Context, old, next *storedGroup) error {
	old.LeavingFor = next.name
	next.order, next.standing = old.order, standing{ID: s.t.names.groupIDs[next.name], Arriving: true, Formerly: old.name}
	return s.storeAll(ctx, append(old.headRecords(), next.headRecords()...)...)
}

func (s *session) copyGroup(ctx context.Context, old, next *storedGroup) error {
	n := s.t.names
	commits, err := s.commitsOf(ctx, old.id(n))
	if err != nil {
		return err
	}
	own, err := s.topicsOf(ctx, old.name)
	if err != nil {
		return err
	}
	specs := map[string]topicSpec{}
	for name, tier := range own {
		specs[name] = s.successorOf(ctx, name, tier, next)
	}
	if err := s.provide(ctx, slices.Collect(maps.Values(specs))...); err != nil {
		return err
	}
	for name, to := range specs {
		if err := s.moveCopies(ctx, old, name, to, commits); err != nil {
			return err
		}
	}
	layouts, err := s.listWith(ctx, topicsIn(commits))
	if err != nil {
		return err
	}
	tiers := n.retries(old.name)
	maps.DeleteFunc(commits, func(p partition, _ position) bool { return tiers[p.topic] != 0 || !layouts[p.topic].present() })
	if err := s.commitFor(ctx, next.id(n), commits, func(partition) string { return "" }); err != nil {
		return err
	}

	next.bindings, next.terms = old.bindings, old.terms
	records := []record{pauseRecord(next.name, old.paused)}
	for pattern := range next.terms {
		records = append(records, next.bindingRecord(pattern))
	}
	if err := s.storeAll(ctx, records...); err != nil {
		return err
	}
	next.Arriving = false
	return s.storeAll(ctx, next.headRecords()...)
}

// successorOf returns the topic of next that takes the place of one of its former self's. It takes records as large as
// that one does, if the account may read its settings: the operator may lack the services' MaxBodyBytes.
func (s *session) successorOf(ctx context.Context, name string, tier time.Duration, next *storedGroup) topicSpec {
	n := s.t.names
	to := n.retry(next.name, tier)
	switch tier {
	case 0:
		to = n.dead(next.name)
	case replayTier:
		to = n.replay(next.name)
	}
	spec := s.t.groupTopic(to, tier, next.order)
	read, _ := s.readSettings(ctx, s.contactAddr(), kafkago.ResourceTypeTopic, name)
	if size, err := strconv.Atoi(read[name]["max.message.bytes"]); err == nil {
		spec.maxBytes = max(spec.maxBytes, size)
	}
	return spec
}

// moveCopies writes the retries, replays or dead letters that wait in one topic to another, in their order and each to
// the same partition. Each says where it was, so a second call knows which are there already.
func (s *session) moveCopies(ctx context.Context, old *storedGroup, from string, to topicSpec, commits map[partition]position) error {
	arrived := map[int32]offsets{}
	if err := s.scan(ctx, to.name, func(r record) {
		var index int32
		var offset int64
		if _, err := fmt.Sscanf(r.header(movedHeader), laneFormat, &index, &offset); err == nil && offset >= 0 {
			if arrived[index] == nil {
				arrived[index] = offsets{}
			}
			arrived[index].add(offset)
		}
	}); err != nil {
		return err
	}
	target, err := s.layout(ctx, to.name)
	if err != nil {
		return aboutTopic(to.name, err)
	}
	logs, err := s.waitingIn(ctx, old, from, commits)
	if err != nil {
		return err
	}
	for _, log := range logs {
		index := log.index % int32(len(target.leaders))
		for at := log.floor; at < log.end; {
			var records []record
			if records, at, err = s.advance(ctx, log.partition, at); err != nil {
				return err
			}
			var all []*outgoing
			errs := make([]error, len(records))
			for i, r := range records {
				if (log.live == nil || log.live.has(r.offset)) && !arrived[log.index].has(r.offset) {
					r.set(movedHeader, fmt.Sprintf(laneFormat, log.index, r.offset))
					all = append(all, &outgoing{encoded: r.encode(), to: to, index: &index, outcome: &errs[i]})
				}
			}
			if s.send(ctx, all); cmp.Or(errs...) != nil {
				return cmp.Or(errs...)
			}
		}
	}
	return nil
}

// waitingIn returns, for each partition of one of a group's own topics, the part that the group is not done with. Only
// that of dead letters has a set of the live ones.
func (s *session) waitingIn(ctx context.Context, g *storedGroup, topic string, commits map[partition]position) ([]*deadLog, error) {
	if topic == s.t.names.dead(g.name) {
		return s.readDeadLogs(ctx, g.name)
	}
	first, last, err := s.span(ctx, topic)
	logs := make([]*deadLog, len(first))
	for i := range logs {
		log := &deadLog{partition: partition{topic, int32(i)}, floor: first[i], end: last[i]}
		if at := commits[log.partition].offset; at <= log.end { // or the topic was made again
			log.floor = max(log.floor, at)
		}
		logs[i] = log
	}
	return logs, err
}
