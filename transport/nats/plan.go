package nats

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/transport"
)

// keeperSuffix ends the name of a keeper: a consumer that nobody reads, which holds a group's events in their stream
// while a reshape replaces the group's own consumers. One under the new name reserves that.
const keeperSuffix = "@reshape"

// plan is a reshape that is under way. It is a stored format.
type plan struct {
	ID         string    `json:"id"`
	Group      string    `json:"group"`
	Name       string    `json:"name"`       // afterwards; it may be the same
	Was        int       `json:"was"`        // partitions before; 0 if it was not ordered
	Partitions int       `json:"partitions"` // afterwards
	Created    time.Time `json:"created"`    // of the group's first consumer before

	// The new consumers begin at these sequences, of the namespace's stream and of a joined one.
	From       uint64 `json:"from"`
	JoinedFrom uint64 `json:"joined_from,omitempty"`
}

// planOf returns nil unless info is a keeper's.
func planOf(info *jetstream.ConsumerInfo) (p *plan) {
	if info == nil || json.Unmarshal([]byte(info.Config.Metadata[planKey]), &p) != nil {
		return nil
	}
	return p
}

// findPlan returns the keeper under a consumer's name, or nil.
func (s *session) findPlan(ctx context.Context, name string) (*jetstream.ConsumerInfo, error) {
	return (&group{name: name + keeperSuffix}).lookUp(ctx, s)
}

// names returns the group's two names as consumers have them.
func (p *plan) names() (before, after string) {
	before, _ = consumerName(p.Group) // both were checked
	after, _ = consumerName(p.Name)
	return before, after
}

func (p *plan) mark() string { return p.Group + " " + p.ID }

// made reports whether a consumer is one of the new shape.
func (p *plan) made(info *jetstream.ConsumerInfo) bool {
	return info != nil && info.Config.Metadata[reshapedKey] == p.mark()
}

func (p *plan) unfinished() error {
	return fmt.Errorf("%w: a reshape of group %q (name %q, %d partitions) has not finished; if it was interrupted, run it again",
		transport.ErrPermanent, p.Group, p.Name, p.Partitions)
}

// draw makes the plan's keepers, from which a later call could finish it. It changes nothing of the group.
func (v *visit) draw(ctx context.Context, name string, partitions int) (keeper *jetstream.ConsumerInfo, err error) {
	s, n, record := v.s, v.s.t.names, v.record()
	p := &plan{ID: rand.Text(), Group: v.group, Name: name, Was: partitionCount(record.Config), Partitions: partitions, Created: record.Created}
	before, after := p.names()
	if p.From, _, err = s.firstOpen(ctx, &group{}, v.partitions); err != nil {
		return nil, err
	}
	joined := n.joinedGroup(before+keeperSuffix, transport.Subscription{}, 0, v.source)
	var retention jetstream.RetentionPolicy
	if v.source != "" {
		if p.JoinedFrom, retention, err = s.firstOpen(ctx, joined, []*jetstream.ConsumerInfo{v.joined}); err != nil {
			return nil, err
		}
	}
	text, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	put := func(g *group, from uint64, patterns []string, more ...string) (*jetstream.ConsumerInfo, error) {
		config := g.successor(s, record, from, patterns)
		config.FilterSubjects, config.Metadata[planKey] = append(config.FilterSubjects, more...), string(text)
		if !g.joined && p.Was > 0 {
			config.Metadata[partitionsKey] = record.Config.Metadata[partitionsKey]
		}
		info, err := s.putConsumer(ctx, g.stream(s), config)
		if err != nil {
			return nil, fmt.Errorf("consumer %q: %w", g.name, err)
		}
		return info, nil
	}
	var replays []string
	for _, partition := range union(partitionNames(before, p.Was), partitionNames(after, partitions)) {
		replays = append(replays, n.replaySubject(partition))
	}
	keeper, err = put(&group{name: before + keeperSuffix, source: v.source}, p.From, v.patterns(), replays...)
	if err == nil && after != before {
		_, err = put(&group{name: after + keeperSuffix, source: v.source}, p.From, nil)
	}
	if err == nil && retention == jetstream.InterestPolicy { // the other kinds keep events with no consumer
		_, err = put(joined, p.JoinedFrom, v.patterns())
	}
	if err != nil { // a keeper beside a group that goes on would fill the stream
		return nil, errors.Join(err, s.dropKeepers(ctx, p, v.source))
	}
	return keeper, nil
}

// successor returns the settings for a consumer that takes over from model at a sequence.
func (g *group) successor(s *session, model *jetstream.ConsumerInfo, from uint64, patterns []string) jetstream.ConsumerConfig {
	config := g.newConfig(model.Config.AckWait)
	config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, from
	config.Description, config.Metadata = model.Config.Description, maps.Clone(model.Config.Metadata)
	delete(config.Metadata, planKey)
	g.bind(s, &config, patterns, unboundOf(model))
	return config
}

// firstOpen returns the sequence of the oldest event that one of consumers may have yet to handle, or of the next to be
// published. They are on the same stream as g. An idle consumer's floor alone could lie far back.
func (s *session) firstOpen(ctx context.Context, g *group, consumers []*jetstream.ConsumerInfo) (uint64, jetstream.RetentionPolicy, error) {
	if err := g.checkInheritance(ctx, s); err != nil {
		return 0, 0, err
	}
	stream, err := s.findStream(ctx, g.stream(s))
	if err != nil {
		return 0, 0, fmt.Errorf("stream %q: %w", g.stream(s), err)
	}
	var queries []messageQuery
	for _, info := range slices.DeleteFunc(slices.Clone(consumers), func(info *jetstream.ConsumerInfo) bool { return info == nil }) {
		for _, filter := range subjectsOf(info.Config) {
			queries = append(queries, messageQuery{From: floorOf(info) + 1, NextOn: filter})
		}
	}
	var mu sync.Mutex
	first := stream.CachedInfo().State.LastSeq + 1
	err = forAll(queries, func(query messageQuery) error {
		stored, err := s.get(ctx, g.stream(s), query)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read stream %q: %w", g.stream(s), err)
		}
		mu.Lock()
		defer mu.Unlock()
		first = min(first, stored.Sequence)
		return nil
	})
	return first, stream.CachedInfo().Config.Retention, err
}

// dropKeepers ends a plan. The keeper that it is found by goes last.
func (s *session) dropKeepers(ctx context.Context, p *plan, source string) error {
	before, after := p.names()
	if err := s.dropJoined(ctx, source, before+keeperSuffix); err != nil {
		return err
	}
	for _, name := range slices.Compact([]string{after, before}) {
		keeper, err := s.findPlan(ctx, name)
		if other := planOf(keeper); other != nil && other.ID == p.ID {
			err = s.deleteConsumer(ctx, s.t.names.events(), keeper.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
