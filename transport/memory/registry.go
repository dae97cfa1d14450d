package memory

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// maxUnbound is how many of its former patterns a group remembers.
const maxUnbound = 1000

type registry struct{ t *Transport }

func (r registry) Groups(ctx context.Context) (transport.GroupNames, error) {
	b := r.t.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := r.t.connect(ctx); err != nil {
		return transport.GroupNames{}, err
	}
	return transport.GroupNames{Names: slices.Sorted(maps.Keys(b.named))}, nil
}

func (r registry) Describe(ctx context.Context, name string) (s transport.GroupDescription, err error) {
	err = admin(r).with(ctx, name, func(g *group) error {
		s = transport.GroupDescription{Topics: slices.Sorted(slices.Values(g.patterns)), Ordered: g.ordered, Objects: []string{fmt.Sprintf("queue %q", name)}}
		for _, c := range g.members {
			s.Served = append(s.Served, c.sub.Topics...)
		}
		slices.Sort(s.Served)
		s.Served = slices.Compact(s.Served)
		return nil
	})
	return s, err
}

func (r registry) Unbind(ctx context.Context, name, pattern string) error {
	return admin(r).with(ctx, name, func(g *group) error {
		switch i := slices.Index(g.patterns, pattern); {
		case i >= 0:
			g.patterns, g.unbound = slices.Delete(g.patterns, i, i+1), append(g.unbound[max(len(g.unbound)+1-maxUnbound, 0):], pattern)
			clear(g.broker.routes)
		case !slices.Contains(g.unbound, pattern):
			return fmt.Errorf("%w: group %q is not bound to %q, but to %q", transport.ErrPermanent, name, pattern, g.patterns)
		}
		return nil
	})
}

func (r registry) Change(ctx context.Context, change transport.GroupChange) error {
	if err := change.Validate(); err != nil {
		return err
	}
	return admin(r).with(ctx, change.Group, func(g *group) error {
		switch named := g.broker.named; {
		case len(g.members) > 0:
			return event.InUse("%q has members; stop them first", g.name)
		case change.Partitions > 0 && !change.Ordered && !g.ordered:
			return fmt.Errorf("%w: Partitions is set, but group %q is not ordered; set Ordered too", transport.ErrPermanent, g.name)
		case named[change.NewName] != nil:
			return fmt.Errorf("%w: there is a group %q already", transport.ErrPermanent, change.NewName)
		case change.NewName != "":
			delete(named, g.name)
			g.name, named[change.NewName] = change.NewName, g
		}
		g.ordered = g.ordered || change.Ordered
		return nil
	})
}

// Delete leaves the members with a group that gets no more events.
func (r registry) Delete(ctx context.Context, name string) error {
	return admin(r).with(ctx, name, func(g *group) error {
		delete(g.broker.named, name)
		g.broker.delete(g)
		g.ready, g.dead = nil, nil
		return nil
	})
}
