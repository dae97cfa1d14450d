package amqp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

// registry is the [transport.Registry]. It makes the changes that it is asked for, whatever the Topology.
type registry struct{ t *Transport }

func (r registry) Groups(ctx context.Context) (list transport.GroupNames, err error) {
	defer r.t.loop.Hold()()
	s, err := r.t.loop.Connect(ctx)
	if err != nil {
		return list, err
	}
	list.Caveat = "RabbitMQ cannot list its queues over AMQP, so this list has only the groups that their members have recorded. To see them all, give a management URL: ManagementURL in Go, or --management-url to the command."
	if api := r.t.api; api != nil {
		names, err := api.groups(ctx, s)
		if err == nil {
			return transport.GroupNames{Names: names}, nil
		}
		list.Caveat = fmt.Sprintf("Only the groups that members have recorded are listed, because the management API failed: %v.", err)
	}
	found, err := s.readCatalog(ctx)
	if err != nil {
		return transport.GroupNames{}, err
	}
	list.Names, err = present(ctx, &visit{link: s.declaringLink()}, slices.Sorted(maps.Keys(found.Groups)), func(name string) object {
		return object{queueObject, (&group{Subscription: transport.Subscription{Group: name}, cfg: &r.t.cfg}).deadQueue()}
	})
	return list, err
}

// with runs use on what it finds of a group, which may be nothing.
func (r registry) with(ctx context.Context, name string, use func(*anatomy) error) error {
	defer r.t.loop.Hold()()
	v, err := admin(r).visitShared(ctx, name)
	if err != nil {
		return err
	}
	defer v.leave()
	a := &anatomy{visit: v}
	if err := a.find(ctx); err != nil {
		return err
	}
	return use(a)
}

func (r registry) Describe(ctx context.Context, name string) (shape transport.GroupDescription, err error) {
	err = r.with(ctx, name, func(a *anatomy) error {
		if !a.exists {
			return event.NoGroup(name)
		}
		objects, err := a.inventory(ctx)
		for _, o := range objects {
			shape.Objects = append(shape.Objects, o.String())
		}
		for _, m := range a.catalog.Members {
			shape.Served = append(shape.Served, m.Topics...)
		}
		slices.Sort(shape.Served)
		shape.Served, shape.Topics, shape.Caveat = slices.Compact(shape.Served), a.record.patterns(), a.caveat()
		if shape.Ordered = a.Ordered; a.Ordered {
			shape.Partitions = a.Partitions
		}
		r.t.described.note(name, a.settings.Name)
		return err
	})
	return shape, err
}

func (a *anatomy) caveat() string {
	var all []string
	say := func(applies bool, format string, args ...any) {
		if applies {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	if c := a.record.Change; c != nil {
		say(true, "A change to %s is unfinished.", c)
	}
	say(a.unread != nil, "The registry cannot be read: %v.", a.unread)
	say(a.unseen != nil, "The management API failed: %v.", a.unseen)
	say(!a.record.Whole, "The group was made before it was recorded, so it may have topics that only a management URL would show.")
	say(a.stream != "", "Its backlog leaves out what it has yet to read of stream %q.", a.stream)
	return strings.Join(all, " ")
}

func (r registry) Unbind(ctx context.Context, name, pattern string) error {
	if err := transport.ValidatePattern(pattern); err != nil {
		return err
	}
	return r.with(ctx, name, func(a *anatomy) error {
		switch {
		case !a.exists:
			return event.NoGroup(name)
		case a.record.Change != nil:
			return a.record.Change.unfinished(name)
		}
		entry := a.entry(nil)
		if _, err := a.look(ctx, a.home()); errors.Is(err, errNoQueue) {
			return a.homeless(err)
		}
		routes, err := a.routesOf(pattern)
		if err == nil {
			err = a.session.dissuade(ctx, a.catalog.Members, pattern)
		}
		if err == nil {
			err = a.unbind(ctx, entry, routes)
		}
		if err != nil {
			return err
		}
		_, bound := a.record.Topics[pattern]
		if _, unbound := a.record.Unbound[pattern]; a.record.Whole && !bound && !unbound {
			return fmt.Errorf("%w: group %q has no topic %q; it has %q", transport.ErrPermanent, name, pattern, a.record.patterns())
		}
		return a.note(ctx, func(c *catalog) { c.group(name).unbind(pattern) })
	})
}

// routesOf returns the bindings that the group has for pattern alone.
func (a *anatomy) routesOf(pattern string) ([]route, error) {
	routes, recorded := a.record.Topics[pattern]
	if !recorded { // a member of the first release would have bound it as this transport would
		sources, err := a.cfg.sources(pattern)
		if err != nil {
			return nil, err
		}
		for _, from := range sources {
			switch e := from.exchange; {
			case e.PerTopic || e.Kind == Headers || e.Kind != Fanout && e.RoutingKey == "":
				routes = append(routes, route(from.binding))
			case a.record.Queue == nil:
				return nil, fmt.Errorf("%w: one binding to exchange %q serves all the topics of group %q, and those are not recorded; run a member of this release once",
					transport.ErrUnsupported, e.Name, a.Group)
			}
		}
	}
	others := record{Topics: maps.Clone(a.record.Topics), Other: a.record.Other}
	delete(others.Topics, pattern)
	needed := others.routes()
	return slices.DeleteFunc(slices.Clone(routes), func(r route) bool { return hasRoute(needed, r) }), nil
}

// note changes the group's record, unless the account is one that may not keep any.
func (a *anatomy) note(ctx context.Context, edit func(*catalog)) error {
	if a.unread != nil {
		return nil
	}
	err := a.session.changeCatalog(ctx, edit)
	if errors.Is(err, transport.ErrPermanent) && a.catalog.Groups[a.Group] == nil {
		return nil
	}
	if err == nil {
		a.session.nudge(ctx, a.catalog.Members)
	}
	return err
}

func (r registry) Delete(ctx context.Context, name string) error {
	return r.with(ctx, name, func(a *anatomy) error {
		if c := a.record.Change; c != nil && c.Name != name {
			if err := r.Delete(ctx, c.Name); err != nil && !errors.Is(err, transport.ErrNoGroup) {
				return err
			}
		}
		objects, err := a.inventory(ctx)
		recorded := a.catalog.Groups[name] != nil
		switch {
		case err != nil:
			return err
		case len(objects) == 0 && !recorded:
			return event.NoGroup(name)
		}
		if err := a.detach(ctx); err != nil {
			return err
		}
		if err := a.remove(ctx, objects...); err != nil || !recorded {
			return err
		}
		return a.note(ctx, func(c *catalog) { delete(c.Groups, name) })
	})
}

// detach stops events from coming, since RabbitMQ 4 nacks those that reach a queue as it goes. From a queue that
// somebody else owns it takes only the bindings that Holdfast made.
func (a *anatomy) detach(ctx context.Context) error {
	routes := a.record.routes()
	if a.settings.Existing || a.stream != "" {
		routes = slices.DeleteFunc(routes, func(r route) bool { return !a.isOwn(r.Exchange) })
		routes = append(routes, a.waysBack([]string{a.entry(nil).name})...)
	}
	if err := a.unbind(ctx, a.entry(nil), routes); err != nil {
		return err
	}
	if a.record.Change != nil {
		if err := a.unbind(ctx, object{queueObject, a.holding()}, routes); err != nil {
			return err
		}
	}
	return letRoute(ctx)
}

// isOwn reports whether an exchange is the namespace's. A binding to another may have been there before the group.
func (g *group) isOwn(exchange string) bool { return exchange == g.cfg.Namespace }

// letRoute waits for the messages that the broker was routing as a binding changed.
func letRoute(ctx context.Context) error {
	if !pace.Sleep(ctx, routingTime) {
		return event.Interrupted(ctx)
	}
	return nil
}

func (v *visit) remove(ctx context.Context, objects ...object) error {
	for _, o := range objects {
		if err := o.delete(ctx, v.link); err != nil {
			return fmt.Errorf("delete %s: %w", o, err)
		}
		progress.Note(ctx)
	}
	return nil
}

// queueNames remembers which described groups have a queue with a name of its own, for Inspect, which is called too
// often to read the registry.
type queueNames struct {
	mu      sync.Mutex
	byGroup map[string]string
}

func (n *queueNames) note(group, queue string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byGroup == nil || len(n.byGroup) >= maxDeclared {
		n.byGroup = map[string]string{}
	}
	if n.byGroup[group] = queue; queue == "" {
		delete(n.byGroup, group)
	}
}

func (n *queueNames) of(group string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byGroup[group]
}
