package nats

import (
	"context"
	"errors"
	"fmt"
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

func (r registry) Describe(ctx context.Context, group string) (transport.GroupDescription, error) {
	var shape transport.GroupDescription
	if err := r.visit(ctx, group, func(ctx context.Context, v *visit) error {
		roll, err := v.callRoll(ctx)
		if err != nil {
			return err
		}
		shape = transport.GroupDescription{Topics: v.patterns(), Served: roll.served, Ordered: v.ordered, Partitions: partitionCount(v.record().Config)}
		keeper, err := v.s.findPlan(ctx, v.name)
		if err != nil && !errors.Is(err, natsgo.ErrPermissionViolation) {
			return err
		}
		var caveats findings
		caveats.add(roll.silent > 0, "%d of its members did not say what they subscribe to, as ReadOnly ones and those of the first release do not.", roll.silent)
		caveats.add(v.isBorrowed(), "Another program made its consumer on stream %q, whose filters decide what it gets.", v.source)
		caveats.add(planOf(keeper) != nil, "A reshape of it has not finished, and keeps its events in the stream; if it was interrupted, run it again.")
		shape.Caveat = strings.Join(caveats, " ")
		shape.Objects, err = v.objects(ctx, keeper)
		return err
	}); err != nil {
		return transport.GroupDescription{}, err
	}
	return shape, nil
}

func (v *visit) objects(ctx context.Context, keeper *jetstream.ConsumerInfo) ([]string, error) {
	n := v.s.t.names
	var all findings
	for _, info := range v.consumers() {
		all.add(info != v.joined || !v.isBorrowed(), "consumer %q of stream %q", info.Name, info.Stream)
	}
	if p := planOf(keeper); p != nil && v.plan == nil { // with a plan, it is among the consumers
		all.add(p.Group == v.group || p.made(v.record()), "consumer %q of stream %q", keeper.Name, keeper.Stream)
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

func (v *visit) refuseBorrowed() error {
	return fmt.Errorf("%w: another program made consumer %q of stream %q, so Holdfast does not change it", transport.ErrPermanent, v.name, v.source)
}
