package amqp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// routingTime is more than the broker takes from looking up a message's queues to handing it to them.
const routingTime = 250 * time.Millisecond

// change is a group change that has begun. Partitions are 0 for a group that is not ordered.
type change struct {
	Name       string    `json:"name"`
	Partitions int       `json:"partitions,omitempty"`
	Was        int       `json:"was,omitempty"`
	Began      time.Time `json:"began"`
	Stage      int       `json:"stage,omitempty"` // how many are done
}

func (c *change) String() string {
	if c.Partitions == 0 {
		return fmt.Sprintf("the name %q", c.Name)
	}
	return fmt.Sprintf("the name %q with %d partitions", c.Name, c.Partitions)
}

func (c *change) unfinished(group string) error {
	return fmt.Errorf("%w: the change of group %q to %s is unfinished; repeat that first", transport.ErrPermanent, group, c)
}

// Change has a connection of its own, which is cut when ctx ends. It takes the lock of the group's sweeps.
func (r registry) Change(ctx context.Context, want transport.GroupChange) error {
	if err := want.Validate(); err != nil {
		return err
	}
	defer r.t.loop.Hold()()
	v, err := admin(r).visit(ctx, want.Group)
	if err != nil {
		return err
	}
	if v.link, err = v.dial(ctx); err != nil {
		return err
	}
	defer v.link.close(ctx)
	defer context.AfterFunc(ctx, v.link.cut)()
	defer context.AfterFunc(v.session.ctx, v.link.cut)()
	err = v.link.locked(ctx, v.name("sweep"), func() error { return (&anatomy{visit: v}).reshape(ctx, want) })
	if err != nil && ctx.Err() != nil {
		return event.Interrupted(ctx)
	}
	return err
}

func (a *anatomy) reshape(ctx context.Context, want transport.GroupChange) error {
	if err := a.find(ctx); err != nil {
		return err
	}
	if !a.exists {
		if heir := a.catalog.Groups[want.NewName]; heir != nil && slices.ContainsFunc(heir.Forwards, func(f forward) bool { return f.Group == a.Group }) {
			return nil // an earlier call has finished, though it may not have heard so
		}
		return event.NoGroup(a.Group)
	}
	c, err := a.plan(want)
	if c == nil || err != nil {
		return err
	}
	r, err := a.newRebuilding(ctx, c)
	if err != nil {
		return err
	}
	return r.run(ctx)
}

// plan returns the change that want asks for, or nil if there is nothing to do.
func (a *anatomy) plan(want transport.GroupChange) (*change, error) {
	c := &change{Name: cmp.Or(want.NewName, a.Group), Began: time.Now()}
	if a.Ordered {
		c.Was = a.Partitions
	}
	if c.Partitions = c.Was; a.Ordered || want.Ordered {
		c.Partitions = cmp.Or(want.Partitions, c.Was, defaultPartitions)
	}
	switch begun := a.record.Change; {
	case want.Partitions > 0 && c.Partitions == 0:
		return nil, fmt.Errorf("%w: Partitions is %d, but group %q is not ordered", transport.ErrPermanent, want.Partitions, a.Group)
	case begun != nil && (begun.Name != c.Name || begun.Partitions != c.Partitions):
		return nil, begun.unfinished(a.Group)
	case begun != nil:
		return begun, nil
	case c.Name == a.Group && c.Partitions == c.Was:
		return nil, nil //nolint:nilnil // there is nothing to do
	}
	return c, cmp.Or(a.unread, a.unseen, a.odd)
}

// newRebuilding refuses what cannot be done. It changes nothing.
func (a *anatomy) newRebuilding(ctx context.Context, c *change) (*rebuilding, error) {
	q := a.record.Queue
	switch {
	case q == nil:
		return nil, fmt.Errorf("%w: the bindings of group %q are not recorded; run a member of this release once with the Topology Declare, or give a management URL",
			transport.ErrUnsupported, a.Group)
	case c.Partitions > 0 && a.stream != "":
		return nil, fmt.Errorf("%w: group %q reads a stream, which has no partitions; give its members Ordered and the queue Type Stream", transport.ErrUnsupported, a.Group)
	case c.Partitions > 0 && (q.Existing || q.Args["x-max-priority"] != nil):
		return nil, fmt.Errorf("%w: group %q has an Existing queue or a MaxPriority, so it cannot be ordered", transport.ErrUnsupported, a.Group)
	case !q.Existing && a.stream == "" && slices.ContainsFunc(a.record.routes(), func(r route) bool { return r.Exchange == "" }):
		return nil, fmt.Errorf("%w: group %q gets events by the default exchange, which would lose them while queue %q is declared anew", transport.ErrUnsupported, a.Group, a.home())
	}
	cfg := *a.cfg
	cfg.Topology, cfg.QueueType = Declare, q.Shared
	a.cfg = &cfg
	fresh := *a.group
	fresh.Group, fresh.Ordered, fresh.Partitions = c.Name, c.Partitions > 0, max(c.Partitions, 1)
	if err := fresh.validate(); err != nil {
		return nil, err
	}
	if a.record.Change == nil {
		if err := a.mayBecome(ctx, &fresh); err != nil {
			return nil, err
		}
	}
	r := &rebuilding{anatomy: a, change: *c, fresh: &fresh}
	if c.Stage < len(stages)-1 { // the last lets members in
		return r, a.awaitNoMembers(ctx)
	}
	return r, nil
}

// mayBecome refuses to begin a change that could not be finished, or whose new name is taken.
func (a *anatomy) mayBecome(ctx context.Context, fresh *group) error {
	was := *fresh
	was.Group = a.Group
	if err := cmp.Or(a.link.checkChangeable(fresh), a.link.checkChangeable(&was)); err != nil || fresh.Group == a.Group {
		return err
	}
	if a.link.checkAskable(object{exchangeObject, a.ownDelay(delay.Max)}) != nil { // the last stage must be able to list what it deletes
		if _, err := a.inventory(ctx); err != nil {
			return err
		}
	}
	taken, err := a.link.has(ctx, object{queueObject, fresh.deadQueue()})
	if err == nil && taken {
		return fmt.Errorf("%w: there is a group %q already", transport.ErrPermanent, fresh.Group)
	}
	return err
}

func (a *anatomy) awaitNoMembers(ctx context.Context) error {
	for began := time.Now(); ; {
		var status transport.GroupStatus
		if err := a.countQueues(ctx, &status); err != nil {
			return err
		}
		switch members := a.countMembers(ctx, status.Members); {
		case members == 0:
			return nil
		case time.Since(began) > leaveTime:
			return event.InUse("%q has members (%d); stop them first", a.Group, members)
		case !pace.Sleep(ctx, leaveTime/6):
			return event.Interrupted(ctx)
		}
	}
}
