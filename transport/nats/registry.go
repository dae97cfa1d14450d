package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// registry is the [transport.Registry]. The consumers and their metadata are all that it goes by.
type registry struct{ t *Transport }

// visit does not take another program's consumer on the namespace's stream for a group.
func (r registry) visit(ctx context.Context, group string, work func(context.Context, *visit) error) error {
	return admin(r).visit(ctx, group, func(ctx context.Context, v *visit) error {
		if v.source == "" && !isGroup(v.record().Config) {
			return event.NoGroup(group)
		}
		return work(ctx, v)
	})
}

func (r registry) Groups(ctx context.Context) (transport.GroupNames, error) {
	var found transport.GroupNames
	if err := admin(r).connect(ctx, func(ctx context.Context, s *session) error {
		others, denied, err := s.otherStreams(ctx)
		if err != nil {
			return fmt.Errorf("list the streams: %w", err)
		}
		own := r.t.names.events()
		for _, stream := range append([]string{own}, others...) {
			consumers, err := list[*jetstream.ConsumerInfo](ctx, s, "CONSUMER.LIST."+stream)
			if stream != own && err != nil && !isAbsent(err) && ctx.Err() == nil && s.alive() {
				denied = true
			} else if err != nil && !isAbsent(err) {
				return fmt.Errorf("list the consumers of stream %q: %w", stream, err)
			}
			for _, info := range consumers {
				name, ok := groupName(info.Name)
				if plan := planOf(info); plan != nil && stream == own {
					found.Names = append(found.Names, plan.Group)
				} else if ok && isGroup(info.Config) && (stream == own || s.isOurs(info)) {
					found.Names = append(found.Names, name)
				}
			}
		}
		if denied {
			found.Caveat = "Not every stream of the account could be looked into, so a ReadOnly group on another's stream may be missing."
		}
		return nil
	}); err != nil {
		return transport.GroupNames{}, err
	}
	found.Names = union(found.Names)
	return found, nil
}

func (r registry) Describe(ctx context.Context, group string) (transport.GroupShape, error) {
	var shape transport.GroupShape
	if err := r.visit(ctx, group, func(ctx context.Context, v *visit) error {
		roll, err := v.callRoll(ctx, "")
		if err != nil {
			return err
		}
		shape = transport.GroupShape{Topics: v.patterns(), Served: roll.served, Ordered: v.ordered, Partitions: partitionCount(v.record().Config)}
		var caveats findings
		caveats.add(roll.silent > 0, "%d of its members did not say what they subscribe to, as ReadOnly ones and those of the first release do not.", roll.silent)
		caveats.add(v.isBorrowed(), "Another program made its consumer on stream %q, whose filters decide what it gets.", v.source)
		caveats.add(v.plan != nil, "A reshape of it has not finished.")
		shape.Caveat = strings.Join(caveats, " ")
		shape.Objects, err = v.objects(ctx)
		return err
	}); err != nil {
		return transport.GroupShape{}, err
	}
	return shape, nil
}

func (v *visit) objects(ctx context.Context) ([]string, error) {
	n := v.s.t.names
	var all findings
	for _, info := range v.consumers() {
		all.add(info != v.joined || !v.isBorrowed(), "consumer %q of stream %q", info.Name, info.Stream)
	}
	dead, err := v.countDead(ctx)
	if err != nil {
		return nil, err
	}
	paused, err := v.isPaused(ctx)
	if err != nil && !errors.Is(err, natsgo.ErrPermissionViolation) {
		return nil, err
	}
	all.add(paused, "consumer %q of stream %q", v.name+pausedSuffix, n.state())
	all.add(dead > 0, "subject %q of stream %q", n.deadSubject(v.name), n.dead())
	all.add(len(v.partitions) > 0, "its retry records and leases in stream %q", n.state())
	return all, nil
}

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

func (v *visit) refuseBorrowed() error {
	return fmt.Errorf("%w: another program made consumer %q of stream %q, so Holdfast does not change it", transport.ErrPermanent, v.name, v.source)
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
