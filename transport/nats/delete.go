package nats

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

func (r registry) Delete(ctx context.Context, group string) error {
	return r.visit(ctx, group, func(ctx context.Context, v *visit) error {
		if len(v.partitions) == 0 { // a ReadOnly group is only its consumer
			if v.isBorrowed() {
				return v.refuseBorrowed()
			}
			return v.s.deleteConsumer(ctx, v.source, v.name)
		}
		keeper, err := v.s.findPlan(ctx, v.name)
		if err != nil {
			return err
		}
		plan, partitions := planOf(keeper), len(v.partitions)
		if plan != nil && plan.Name == group && plan.Group != group && !plan.made(v.record()) {
			plan = nil // it is another group's, which wanted this name
		}
		if plan != nil {
			partitions = max(partitions, plan.Was, plan.Partitions)
		}
		if v.plan != nil && plan != nil && plan.Name != group { // a part of the group has its new name
			if err := v.s.wipeUnfinished(ctx, plan, v.source); err != nil {
				return err
			}
		}
		// What the next call would find the group by goes last.
		if err := v.wipe(ctx, partitions); err != nil {
			return err
		}
		if plan != nil {
			if err := v.s.dropKeepers(ctx, plan, v.source); err != nil {
				return err
			}
		}
		return v.s.deleteConsumer(ctx, v.s.t.names.events(), v.name)
	})
}

// wipeUnfinished removes what a reshape has made under the new name, unless that is a whole group by now.
func (s *session) wipeUnfinished(ctx context.Context, p *plan, source string) error {
	target, err := s.look(ctx, p.Name)
	if err != nil || len(target.partitions) > 0 {
		return err
	}
	target.source = source
	return target.wipe(ctx, p.Partitions)
}

// wipe removes all of the group but its first consumer.
func (v *visit) wipe(ctx context.Context, partitions int) error {
	s, n := v.s, v.s.t.names
	consumers, err := s.consumerNames(ctx, n.events())
	if err != nil {
		return fmt.Errorf("list the consumers of stream %q: %w", n.events(), err)
	}
	// A member that was cut off during a reshape may have made partitions of the old shape again.
	consumers = slices.DeleteFunc(consumers, func(name string) bool { return !isPartitionOf(v.name, name) })
	if err := forAll(union(consumers, partitionNames(v.name, partitions)), func(name string) error {
		if err := s.dropLease(ctx, name); err != nil {
			return err
		}
		for _, filter := range []string{n.retryPrefix(name) + "*", n.lockSubject(name), n.lockSubject(name + keeperSuffix)} {
			if err := s.clear(ctx, n.state(), filter); err != nil {
				return err
			}
		}
		if name == v.name {
			return nil
		}
		return s.deleteConsumer(ctx, n.events(), name)
	}); err != nil {
		return err
	}
	if err := s.clear(ctx, n.dead(), n.deadSubject(v.name)); err != nil {
		return err
	}
	if err := v.unmark(ctx); err != nil {
		return err
	}
	return s.dropJoined(ctx, v.source, v.name)
}

// dropLease removes a partition's lease, with its list of finished events, and its stand-in.
func (s *session) dropLease(ctx context.Context, partition string) error {
	if err := s.clear(ctx, s.t.names.state(), s.t.names.leaseSubject(partition)); err != nil {
		return err
	}
	return s.deleteConsumer(ctx, s.t.names.state(), partition)
}

// dropJoined deletes a consumer on a joined stream, if there is one and this namespace made it.
func (s *session) dropJoined(ctx context.Context, source, name string) error {
	if source == "" {
		return nil
	}
	info, err := (&group{name: name, source: source, joined: true}).lookUp(ctx, s)
	if err != nil || !s.isOurs(info) {
		return err
	}
	return s.deleteConsumer(ctx, source, name)
}

// partitionNames has the group's own name even if it has no partitions.
func partitionNames(consumer string, partitions int) []string {
	all := make([]string, max(partitions, 1))
	for p := range all {
		all[p] = partitionName(consumer, p)
	}
	return all
}

// forAll overlaps the round trips of work. After a failure it begins no more.
func forAll[T any](items []T, work func(T) error) error {
	jobs, going := errgroup.WithContext(context.Background())
	jobs.SetLimit(maxRequests)
	for _, item := range items {
		if going.Err() == nil {
			jobs.Go(func() error { return work(item) })
		}
	}
	return jobs.Wait()
}
