package eventbus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// describedAtOnce is how many groups a listing asks the broker about at once.
const describedAtOnce = 8

var errNoRegistry = fmt.Errorf("%w: this transport cannot list, change or delete groups", ErrUnsupported)

// ErrInUse is returned when a group cannot be changed because it has members or events.
var ErrInUse = transport.ErrInUse

// Group is a durable group in the broker, as an operator sees it. Using it does not join the group, so any
// process may. For a name that the broker does not know, its methods return [ErrNoGroup].
type Group struct {
	admin       transport.Admin
	coordinator transport.Coordinator
	registry    transport.Registry
	name        string
	forced      bool
}

// Group returns the group of that name. It does no I/O.
func (b *Bus) Group(name string) Group {
	return Group{admin: b.can.Admin, coordinator: b.can.Coordinator, registry: b.can.Registry, name: name}
}

// GroupInfo is what a group is subscribed to, with its backlog, members and dead letters.
type GroupInfo struct {
	Name string
	transport.GroupDescription
	GroupStatus
}

// GroupList is the groups of a namespace.
type GroupList struct {
	// Groups are in the order of their names.
	Groups []GroupInfo

	// Caveat says in a sentence why the list may be incomplete. It is empty if the list is complete.
	Caveat string
}

// Groups lists the durable groups of the bus's namespace. If the broker refuses to describe one of them, that
// one has only its name, and the reason as its Caveat.
func (b *Bus) Groups(ctx context.Context) (GroupList, error) {
	if b.can.Registry == nil {
		return GroupList{}, errNoRegistry
	}
	found, err := b.can.Registry.Groups(ctx)
	if err != nil {
		return GroupList{}, err
	}
	groups := make([]GroupInfo, len(found.Names))
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(describedAtOnce)
	for i, name := range found.Names {
		asking.Go(func() error {
			switch info, err := b.Group(name).Describe(ctx); {
			case err == nil:
				groups[i] = info
			case errors.Is(err, ErrNoGroup): // it has been deleted meanwhile
			case errors.Is(err, ErrPermanent):
				groups[i].Name, groups[i].Caveat = name, err.Error()
			default:
				return err
			}
			return nil
		})
	}
	if err := asking.Wait(); err != nil {
		return GroupList{}, err
	}
	return GroupList{slices.DeleteFunc(groups, func(g GroupInfo) bool { return g.Name == "" }), found.Caveat}, nil
}

// Describe is [Group.Status] together with the group's topics, its order and its objects in the broker.
func (g Group) Describe(ctx context.Context) (info GroupInfo, err error) {
	if err := g.checkRegistry(); err != nil {
		return info, err
	}
	if info.GroupDescription, err = g.registry.Describe(ctx, g.name); err != nil {
		return GroupInfo{}, err
	}
	switch info.GroupStatus, err = g.Status(ctx); {
	case errors.Is(err, ErrNoGroup):
		info.Caveat = strings.TrimSuffix("only a part of it is left, as after a change that was cut short; "+info.Caveat, "; ")
	case err != nil:
		return GroupInfo{}, err
	}
	info.Name = g.name
	return info, nil
}

// Forced returns the group with the [ErrInUse] checks of [Group.Unbind] and [Group.Delete] turned off.
func (g Group) Forced() Group { g.forced = true; return g }

// Unbind stops the group from getting a topic, which is one of its patterns exactly as it was subscribed.
// Members then discard that topic's remaining events. Deploy the service without the topic first: while a
// member subscribes to it, Unbind returns [ErrInUse].
func (g Group) Unbind(ctx context.Context, topic string) error {
	if err := errors.Join(g.checkRegistry(), transport.ValidatePattern(topic)); err != nil {
		return err
	}
	if !g.forced {
		shape, err := g.registry.Describe(ctx, g.name)
		if err != nil {
			return err
		}
		if slices.Contains(shape.Served, topic) {
			return event.InUse("a member of %q still subscribes to %q; deploy the service without that topic first", g.name, topic)
		}
	}
	return g.registry.Unbind(ctx, g.name, topic)
}

// Delete removes the group permanently, with all that was made for it in the broker. It returns [ErrInUse] if
// the group has members, a backlog or dead letters, as far as the broker can tell. Objects that others own
// stay, with the exceptions that [transport.Registry] lists.
func (g Group) Delete(ctx context.Context) error {
	if err := g.checkRegistry(); err != nil {
		return err
	}
	if !g.forced {
		switch s, err := g.Status(ctx); {
		case errors.Is(err, ErrNoGroup):
			if _, err := g.registry.Describe(ctx, g.name); err != nil {
				return err
			}
			return event.InUse("only a part of %q is left, which may hold events; finish the change that was cut short, or force this", g.name)
		case err != nil:
			return err
		case s.Members > 0 || s.Backlog > 0 || s.Dead > 0:
			return event.InUse("%q has members (%d), a backlog (%d) or dead letters (%d)", g.name, s.Members, s.Backlog, s.Dead)
		}
	}
	return g.registry.Delete(ctx, g.name)
}

// Rename gives the group another name, with its topics, events, dead letters and pause. Stop its members
// first, or it returns [ErrInUse]. Publishers need not stop. No event is lost or reordered, though some may
// come twice. If it is interrupted, call it again. If the group uses an inbox, call the inbox's Rename too.
func (g Group) Rename(ctx context.Context, name string) error {
	if err := (Group{name: name}).checkName(); err != nil {
		return err
	}
	return g.reshape(ctx, transport.GroupChange{Group: g.name, NewName: name})
}

// SetOrdered makes the group an ordered one with that many partitions, or changes the partitions of one that
// is ordered. With 0 it keeps its number of partitions, or gets the transport's default. It works as
// [Group.Rename] does. Start the members again with [Subscription.Ordered] and the same
// [Subscription.Partitions].
func (g Group) SetOrdered(ctx context.Context, partitions int) error {
	return g.reshape(ctx, transport.GroupChange{Group: g.name, Ordered: true, Partitions: partitions})
}

func (g Group) reshape(ctx context.Context, r transport.GroupChange) error {
	if err := g.checkRegistry(); err != nil {
		return err
	}
	if err := r.Validate(); err != nil {
		return err
	}
	return g.registry.Change(ctx, r)
}

func (g Group) checkRegistry() error {
	if g.registry == nil {
		return errNoRegistry
	}
	return g.checkName()
}

func (g Group) checkName() error {
	return transport.Subscription{Group: g.name, Topics: []string{"#"}, Prefetch: 1}.Validate()
}
