package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// maxUnbound is how many unbound patterns a group remembers.
	maxUnbound = 1000

	// A description waits this long for a rebalance to end, and an Unbind for the members to hear of it.
	rebalancePatience, unbindPatience = 5 * time.Second, 15 * time.Second
)

// groups is the [transport.Registry].
type groups struct{ t *Transport }

func (r groups) Groups(ctx context.Context) (transport.GroupNames, error) {
	s, err := r.t.loop.Connect(ctx)
	if err != nil {
		return transport.GroupNames{}, err
	}
	c, err := s.readCatalog(ctx)
	if err != nil {
		return transport.GroupNames{}, err
	}
	var stored []string
	ids := map[string]bool{}
	for name, g := range c.groups {
		if g.exists() {
			stored, ids[g.id(r.t.names)] = append(stored, name), true
		}
	}
	names, caveat := s.readOnlyGroups(ctx, ids)
	if ctx.Err() != nil {
		return transport.GroupNames{}, event.Interrupted(ctx)
	}
	return transport.GroupNames{Names: slices.Compact(slices.Sorted(slices.Values(append(names, stored...)))), Caveat: caveat}, nil
}

func (r groups) Describe(ctx context.Context, group string) (none transport.GroupDescription, _ error) {
	s, err := r.t.loop.Connect(ctx)
	if err != nil {
		return none, err
	}
	g, err := s.findAnyGroup(ctx, group)
	if err != nil {
		return none, err
	}
	n := r.t.names
	present, err := s.awaitAttendance(ctx, g.id(n), rebalancePatience, nil)
	if err != nil {
		return none, aboutGroup(group, err)
	}
	shape := transport.GroupDescription{
		Topics: slices.Sorted(maps.Keys(g.bindings)), Ordered: g.order.Topic != "", Partitions: int(g.order.Partitions),
	}
	if !g.Inherited && !present.foreign() {
		shape.Objects = []string{fmt.Sprintf("consumer group %q", g.id(n))}
	}
	shape.Served, shape.Caveat = g.servedBy(n, present)
	if g.readOnly {
		shape.Caveat = "The group is read-only, so outside families its topics are those that it has offsets in, and Kafka does not know whether it is ordered."
		return shape, nil
	}
	if g.renaming() {
		shape.Caveat = fmt.Sprintf("It takes no member, and %s.", g.renameAdvice())
	}
	topics, err := s.topicsOf(ctx, group)
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		shape.Objects = append(shape.Objects, fmt.Sprintf("topic %q", name))
	}
	shape.Objects = append(shape.Objects, fmt.Sprintf("its records in topic %q", n.bindings()))
	return shape, err
}

// servedBy counts, for a member that does not tell its patterns, each that it could have.
func (g *storedGroup) servedBy(n names, present attendance) (served []string, caveat string) {
	for _, id := range present.members {
		o, told := present.offers[id]
		if served = append(served, o.Patterns...); o.Patterns != nil {
			continue
		}
		caveat = "Some members do not say what they subscribe to, as in a rebalance or with the first release, so each topic that they may read counts as served."
		for pattern := range g.bindings {
			if !told || slices.ContainsFunc(slices.Collect(maps.Keys(o.Topics)), func(topic string) bool { return g.covers(n, pattern, topic) }) {
				served = append(served, pattern)
			}
		}
	}
	slices.Sort(served)
	return slices.Compact(served), caveat
}

// topicsOf returns those of a group's own topics that exist, with their tiers. That of its dead letters is 0.
func (s *session) topicsOf(ctx context.Context, group string) (map[string]time.Duration, error) {
	own := s.t.names.retries(group)
	own[s.t.names.dead(group)] = 0
	maps.DeleteFunc(own, func(name string, _ time.Duration) bool { return len(name) > maxName })
	found, err := s.existing(ctx, slices.Collect(maps.Keys(own))...)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(own, func(name string, _ time.Duration) bool { return !found[name].present() })
	return own, nil
}

func (r groups) Unbind(ctx context.Context, group, pattern string) error {
	s, err := r.t.loop.Connect(ctx)
	if err != nil {
		return err
	}
	g, err := s.findAnyGroup(ctx, group)
	if err != nil {
		return err
	}
	switch _, known := g.terms[pattern]; {
	case g.readOnly:
		return s.forgetPattern(ctx, g, pattern)
	case g.renaming():
		return g.halfRenamed()
	case !known:
		return fmt.Errorf("%w: group %q has no pattern %q; it has %q", transport.ErrPermanent, group, pattern, slices.Sorted(maps.Keys(g.bindings)))
	case g.bound(pattern):
		if err := s.unbind(ctx, g, pattern); err != nil {
			return err
		}
	}
	// A member stops offering a pattern once it has read that it is unbound.
	_, err = s.awaitAttendance(ctx, g.id(r.t.names), unbindPatience, func(present attendance) bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(present.offers)), func(o offer) bool { return slices.Contains(o.Patterns, pattern) })
	})
	return aboutGroup(group, err)
}

func (s *session) unbind(ctx context.Context, g *storedGroup, pattern string) error {
	topics, err := s.eventTopics(ctx, g, pattern)
	if err != nil {
		return err
	}
	told := g.terms[pattern]
	if told.Until, err = s.edgesOf(ctx, topics, newest); err != nil {
		return err
	}
	told.Since, told.Began = time.Now(), g.bindings[pattern]
	g.terms[pattern] = told
	delete(g.bindings, pattern)
	records := []record{g.bindingRecord(pattern)}
	for unbound := g.unboundByAge(); len(unbound) > maxUnbound; unbound = unbound[1:] {
		records = append(records, record{key: []byte(g.name + " " + unbound[0])})
	}
	return s.storeAll(ctx, records...)
}

// eventTopics returns the Kafka topics that exist, and may have the events of a bound pattern. A family's topic that is
// newer than a wildcard is known only by the group's commits in it.
func (s *session) eventTopics(ctx context.Context, g *storedGroup, pattern string) (topics []string, err error) {
	n := s.t.names
	commits, err := s.commitsOf(ctx, g.id(n))
	if err != nil {
		return nil, aboutGroup(g.name, err)
	}
	layouts, err := s.listWith(ctx, slices.AppendSeq(topicsIn(commits), maps.Keys(g.bindings[pattern])))
	own, closed, unsure := n.retries(g.name), g.closedTopics(n), !isLiteral(pattern) && g.terms[pattern].Sole == ""
	for name, l := range layouts {
		_, read := commits[partition{name, 0}]
		unclaimed := read && unsure && own[name] == 0 && closed[name] == nil && g.starts(n, name) == nil
		if !l.missing() && (g.covers(n, pattern, name) || unclaimed) {
			topics = append(topics, name)
			s.remember(name, l)
		}
	}
	slices.Sort(topics)
	return topics, err
}

func (r groups) Delete(ctx context.Context, group string) error {
	s, err := r.t.loop.Connect(ctx)
	if err != nil {
		return err
	}
	g, err := s.findAnyGroup(ctx, group)
	switch {
	case err != nil:
		return err
	case g.readOnly:
		return aboutGroup(group, s.deleteGroup(ctx, g.id(r.t.names), true))
	}
	c, err := s.readCatalog(ctx)
	if err != nil {
		return err
	}
	return s.erase(ctx, c, c.group(group), true)
}

// erase removes a group's records last, so that it can be found for as long as anything else is left.
func (s *session) erase(ctx context.Context, c catalog, g *storedGroup, evict bool) error {
	own, err := s.topicsOf(ctx, g.name)
	if err == nil {
		err = s.dropTopics(ctx, slices.Collect(maps.Keys(own)))
	}
	if err == nil && !g.Inherited {
		err = s.deleteGroup(ctx, g.id(s.t.names), evict)
	}
	if err != nil {
		return aboutGroup(g.name, err)
	}
	records := append(c.spentFences(s.t.names, g), record{key: []byte(pausedKey + g.name)})
	if old := c.group(g.Formerly); g.Arriving && old.LeavingFor == g.name { // this calls its rename off
		old.LeavingFor = ""
		records = append(records, old.headRecords()...)
	}
	for pattern := range g.terms {
		records = append(records, record{key: []byte(g.name + " " + pattern)})
	}
	return s.storeAll(ctx, append(records, record{key: []byte(g.name)})...)
}

// dropTopics deletes topics, and waits until no broker that answers has them.
func (s *session) dropTopics(ctx context.Context, topics []string) error {
	if len(topics) == 0 {
		return nil
	}
	if err := follow(ctx, func() error { return s.deleteTopics(ctx, topics) }); err != nil {
		return fmt.Errorf("delete the Kafka topics %q: %w", topics, err)
	}
	return s.awaitBrokers(ctx, topics, layout.missing)
}

// awaitBrokers waits until each broker that answers has a layout of each topic that is as wanted.
func (s *session) awaitBrokers(ctx context.Context, topics []string, wanted func(layout) bool) error {
	for _, addr := range s.listed() {
		for began, pauses := time.Now(), pace.Backoff(); ; {
			v, err := s.glance(ctx, addr, topics)
			if err != nil || !slices.ContainsFunc(topics, func(name string) bool { return !wanted(v.layouts[name]) }) {
				break
			}
			if time.Since(began) > brokerTimeout {
				return event.Unavailable(errors.New("the broker at " + addr + " has not yet applied a change of " + topics[0]))
			}
			pace.Sleep(ctx, min(pauses.NextBackOff(), beatInterval/2))
		}
	}
	if s.canvass(ctx, topics...); ctx.Err() != nil { // which brings the layouts in memory up to date
		return event.Interrupted(ctx)
	}
	return context.Cause(s.ctx)
}
