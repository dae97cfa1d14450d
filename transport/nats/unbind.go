package nats

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// An unbind waits this long for members to finish what waits, and this long for each sign that they are at it.
const drainTime, drainPatience = 30 * time.Second, 5 * time.Second

func (r registry) Unbind(ctx context.Context, group, pattern string) error {
	if err := transport.ValidatePattern(pattern); err != nil {
		return err
	}
	return r.visit(ctx, group, func(ctx context.Context, v *visit) error {
		unbound := unboundOf(v.record())
		switch {
		case v.plan != nil:
			return v.plan.unfinished()
		case v.isBorrowed():
			return v.refuseBorrowed()
		case !slices.Contains(v.patterns(), pattern) && !slices.Contains(unbound, pattern) && len(unbound) < maxUnbound:
			return fmt.Errorf("%w: group %q has no pattern %q; it has %q", transport.ErrPermanent, group, pattern, v.patterns())
		}
		if slices.Contains(v.patterns(), pattern) {
			v.drain(ctx, pattern)
		}
		for _, info := range v.consumers() {
			if err := v.unbind(ctx, info, pattern); err != nil {
				return fmt.Errorf("consumer %q: %w", info.Name, err)
			}
		}
		// A filter may be wider than the patterns, and then the members do the rest. Those that do not hear look within seconds.
		_, _ = v.hearRoll(ctx, patternsChanged)
		return nil
	})
}

func (v *visit) unbind(ctx context.Context, info *jetstream.ConsumerInfo, pattern string) error {
	g := &group{name: info.Name, source: v.source, partition: slices.Index(v.partitions, info)}
	if info == v.joined {
		g = v.joinedGroup(v.source)
	}
	if len(v.partitions) > 0 { // ReadOnly members take no lock
		// Unbinding is a way to make room in a full server.
		if unlock, err := g.lock(ctx, v.s); err == nil {
			defer unlock()
		} else if !isFull(err) {
			return err
		}
	}
	info, err := g.lookUp(ctx, v.s)
	if err != nil || !slices.Contains(patternsOf(info), pattern) {
		return err
	}
	if err := g.checkInheritance(ctx, v.s); err != nil {
		return err
	}
	config := info.Config
	g.partitions = partitionCount(config)
	g.bind(v.s, &config, without(patternsOf(info), []string{pattern}), append(unboundOf(info), pattern))
	_, err = g.put(ctx, v.s, config)
	return err
}

// drain lets members that still subscribe to pattern finish the events that are stored by now, which the group loses
// with the filter. It leaves the unbind half of ctx's time, and does not stop it by failing.
func (v *visit) drain(ctx context.Context, pattern string) {
	if roll, err := v.callRoll(ctx); err != nil || roll.silent == 0 && !slices.Contains(roll.served, pattern) {
		return
	}
	limit := drainTime
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = forAll(v.consumers(), func(info *jetstream.ConsumerInfo) error {
		return (&group{name: info.Name, source: v.source, joined: info == v.joined}).drain(ctx, v.s)
	})
}

func (g *group) drain(ctx context.Context, s *session) error {
	stream, err := s.findStream(ctx, g.stream(s))
	if err != nil {
		return err
	}
	last := stream.CachedInfo().State.LastSeq
	var reached uint64
	for moved := time.Now(); time.Since(moved) < drainPatience; pace.Sleep(ctx, lookInterval) {
		info, err := g.find(ctx, s)
		if err != nil || floorOf(info) >= last || info.NumPending == 0 && info.NumAckPending == 0 {
			return err
		}
		if now := floorOf(info) + min(info.Delivered.Stream, last); now > reached {
			reached, moved = now, time.Now()
		}
	}
	return nil
}
