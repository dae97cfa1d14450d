package nats

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// A consumer cannot be renamed or moved back, so a reshape replaces the group's consumers, under a keeper. The first of
// them is deleted first and made last, which tells a later call how far one that was cut short had come:
//
//   - While the old first consumer is there, nothing has changed, and the plan is drawn again.
//   - While there is none, no member can join. Each step from there can be repeated.
//   - Once the new one is there, only the keepers are left to delete.

func (r registry) Change(ctx context.Context, want transport.GroupChange) error {
	if err := want.Validate(); err != nil {
		return err
	}
	name := cmp.Or(want.NewName, want.Group)
	if _, err := consumerName(name); err != nil {
		return err
	}
	return admin(r).connect(ctx, func(ctx context.Context, s *session) error {
		v, err := s.look(ctx, want.Group)
		if err == nil && v.record() == nil { // before the lock, which would need the namespace's streams
			err = s.checkRenamed(ctx, want)
		}
		if err == nil && len(v.partitions) == 0 && v.joined != nil {
			err = fmt.Errorf("%w: group %q is ReadOnly, and has only its consumer on stream %q; start a new group there with Start", transport.ErrUnsupported, v.group, v.source)
		}
		if err != nil {
			return err
		}
		return s.whileLocked(ctx, r.t.names.lockSubject(v.name+keeperSuffix), func(ctx context.Context) error { return s.reshape(ctx, want) })
	})
}

// checkRenamed is for a group that is not there. That is fine if this very change has been made.
func (s *session) checkRenamed(ctx context.Context, want transport.GroupChange) error {
	if want.NewName != "" {
		target, err := s.look(ctx, want.NewName)
		if err != nil {
			return err
		}
		if record := target.record(); record != nil && strings.HasPrefix(record.Config.Metadata[reshapedKey], want.Group+" ") {
			has := partitionCount(record.Config)
			if partitions, err := partitionsAfter(want, has, target.source); err == nil && partitions == has {
				return nil
			}
		}
	}
	return event.NoGroup(want.Group)
}

// partitionsAfter returns how many partitions a group has after a change, or 0 if it is not ordered then.
func partitionsAfter(want transport.GroupChange, has int, source string) (int, error) {
	ordered := want.Ordered || has > 0
	if want.Partitions > 0 && !ordered {
		return 0, fmt.Errorf("%w: Partitions is set, but group %q is not ordered; set Ordered too", transport.ErrPermanent, want.Group)
	}
	return partitionsOf(transport.Subscription{Ordered: ordered, Partitions: cmp.Or(want.Partitions, has)}, source)
}

func (s *session) reshape(ctx context.Context, want transport.GroupChange) error {
	v, err := s.look(ctx, want.Group)
	if err != nil {
		return err
	}
	keeper, err := s.findPlan(ctx, v.name)
	if err != nil {
		return err
	}
	if p := planOf(keeper); p != nil {
		if done, err := v.takeUp(ctx, want, keeper); done || err != nil {
			return err
		}
		if v, err = s.look(ctx, want.Group); err != nil {
			return err
		}
	}
	if len(v.partitions) == 0 || !isGroup(v.record().Config) {
		return s.checkRenamed(ctx, want)
	}
	name, has := cmp.Or(want.NewName, want.Group), partitionCount(v.record().Config)
	partitions, err := partitionsAfter(want, has, v.source)
	if err != nil || partitions == has && name == v.group {
		return err
	}
	if err := v.mayReshape(ctx, name, partitions); err != nil {
		return err
	}
	if keeper, err = v.draw(ctx, name, partitions); err != nil {
		return err
	}
	return s.rebuild(ctx, keeper)
}

// takeUp deals with an earlier plan, and reports whether that has finished what is wanted. Otherwise the plan is gone.
func (v *visit) takeUp(ctx context.Context, want transport.GroupChange, keeper *jetstream.ConsumerInfo) (done bool, err error) {
	p, source := planOf(keeper), keeper.Config.Metadata[streamKey]
	target, err := v.s.look(ctx, p.Name)
	if err != nil {
		return false, err
	}
	untouched := p.Group == v.group && v.plan == nil && v.record() != nil && v.record().Created.Equal(p.Created)
	if untouched || len(target.partitions) > 0 && p.made(target.record()) {
		return false, v.s.dropKeepers(ctx, p, source)
	}
	partitions, err := partitionsAfter(want, p.Was, source)
	if err != nil || p.Group != v.group || cmp.Or(want.NewName, want.Group) != p.Name || partitions != p.Partitions {
		return false, p.unfinished()
	}
	// A member of the first release knows no keeper, and may have made either group meanwhile.
	for _, each := range []*visit{v, target} {
		if err := each.checkIdle(ctx); err != nil {
			return false, err
		}
	}
	return true, v.s.rebuild(ctx, keeper)
}

func (v *visit) checkIdle(ctx context.Context) error {
	roll, err := v.callRoll(ctx)
	if err == nil && roll.members > 0 {
		return event.InUse("group %q has %d members; stop them first", v.group, roll.members)
	}
	return err
}

func (v *visit) mayReshape(ctx context.Context, name string, partitions int) error {
	if v.isBorrowed() {
		return v.refuseBorrowed()
	}
	if partitions > 0 {
		if err := checkRewinds(v.s.conn.ConnectedServerVersion()); err != nil {
			return err
		}
	}
	if err := v.checkIdle(ctx); err != nil {
		return err
	}
	if err := v.checkDeletes(ctx, name != v.group); err != nil || name == v.group {
		return err
	}
	target, err := v.s.look(ctx, name)
	if err != nil {
		return err
	}
	taken := target.record()
	if taken == nil {
		taken, err = v.s.findPlan(ctx, target.name)
	}
	if taken == nil && err == nil && v.source != "" {
		taken, err = target.joinedGroup(v.source).lookUp(ctx, v.s)
	}
	if taken != nil {
		return fmt.Errorf("%w: the name %q is taken, by consumer %q of stream %q", transport.ErrPermanent, name, taken.Name, taken.Stream)
	}
	if err != nil {
		return err
	}
	return target.unmark(ctx) // the pause of an earlier group, whose consumer somebody deleted
}

// checkDeletes refuses beforehand what would stop a reshape halfway.
func (v *visit) checkDeletes(ctx context.Context, renames bool) error {
	streams := []string{v.s.t.names.state()}
	if renames {
		streams = append(streams, v.s.t.names.dead())
	}
	for _, name := range streams {
		stream, err := v.s.findStream(ctx, name)
		if err != nil {
			return fmt.Errorf("stream %q: %w", name, err)
		}
		if stream.CachedInfo().Config.DenyDelete {
			return findings{"deny_delete is set, so a group's messages cannot be moved"}.refuse(fmt.Sprintf("stream %q", name))
		}
	}
	return nil
}

// rebuild replaces the group's consumers by those of the keeper's plan.
func (s *session) rebuild(ctx context.Context, keeper *jetstream.ConsumerInfo) error {
	p, source := planOf(keeper), keeper.Config.Metadata[streamKey]
	if err := s.takeApart(ctx, p, source); err != nil {
		return err
	}
	if err := s.carry(ctx, p); err != nil {
		return err
	}
	_, name := p.names()
	groups := newGroups(name, transport.Subscription{}, p.Partitions, source)
	if source != "" {
		groups = append(groups, s.t.names.joinedGroup(name, transport.Subscription{}, p.Partitions, source))
	}
	create := func(g *group) error { return g.succeed(ctx, s, keeper) }
	if err := forAll(groups[1:], create); err != nil {
		return err
	}
	if err := create(groups[0]); err != nil {
		return err
	}
	return s.dropKeepers(ctx, p, source)
}

// takeApart deletes the consumers and leases under both names. A lease lists what its partition has finished, which
// says nothing of the keys that a new partition of that name gets.
func (s *session) takeApart(ctx context.Context, p *plan, source string) error {
	before, after := p.names()
	stream := s.t.names.events()
	if err := s.deleteConsumer(ctx, stream, before); err != nil {
		return err
	}
	consumers, err := s.consumerNames(ctx, stream)
	if err != nil {
		return fmt.Errorf("list the consumers of stream %q: %w", stream, err)
	}
	consumers = slices.DeleteFunc(consumers, func(name string) bool { return !isPartitionOf(before, name) && !isPartitionOf(after, name) })
	return forAll(union(consumers, partitionNames(before, p.Was), partitionNames(after, p.Partitions)), func(name string) error {
		if err := s.dropLease(ctx, name); err != nil {
			return err
		}
		if err := s.clear(ctx, s.t.names.state(), s.t.names.lockSubject(name)); err != nil {
			return err
		}
		if err := s.dropJoined(ctx, source, name); err != nil {
			return err
		}
		return s.deleteConsumer(ctx, stream, name)
	})
}

// succeed makes g's consumer, which takes over from the keeper.
func (g *group) succeed(ctx context.Context, s *session, keeper *jetstream.ConsumerInfo) error {
	stream, err := s.findStream(ctx, g.stream(s))
	if err != nil {
		return fmt.Errorf("stream %q: %w", g.stream(s), err)
	}
	p, info := planOf(keeper), stream.CachedInfo()
	config := g.successor(s, keeper, p.From, patternsOf(keeper))
	if info.Config.Retention == jetstream.WorkQueuePolicy {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverAllPolicy, 0
	} else if g.joined {
		config.OptStartSeq = p.JoinedFrom
	}
	config.Metadata[reshapedKey], config.Metadata[carriedKey] = p.mark(), strconv.FormatUint(info.State.LastSeq, 10)
	if _, err := s.putConsumer(ctx, g.stream(s), config); err != nil {
		return fmt.Errorf("consumer %q: %w", g.name, err)
	}
	return nil
}
