package memory

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// grave holds a dead letter, and is empty once that has been replayed or removed.
type grave struct{ transport.Dead }

type admin struct{ t *Transport }

// with runs f on a durable group, under the broker's lock.
func (a admin) with(ctx context.Context, name string, f func(*group) error) error {
	b := a.t.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := a.t.connect(ctx); err != nil {
		return err
	}
	if b.named[name] == nil {
		return event.NoGroup(name)
	}
	return f(b.named[name])
}

// Inspect counts in the backlog all that is not acknowledged yet.
func (a admin) Inspect(ctx context.Context, name string) (s transport.GroupStatus, err error) {
	err = a.with(ctx, name, func(g *group) error {
		s = transport.GroupStatus{Backlog: int64(g.live.events), Members: len(g.members), Dead: int64(g.deadUsage.events), Paused: g.board.paused.Load()}
		return nil
	})
	return s, err
}

func (a admin) Sweep(ctx context.Context, s transport.Sweep) error {
	var graves []*grave
	if err := a.with(ctx, s.Group, func(g *group) error { graves = slices.Clone(g.dead); return nil }); err != nil {
		return err
	}
	for _, found := range graves {
		var dead transport.Dead
		if err := a.with(ctx, s.Group, func(*group) error { dead = found.Dead; return nil }); err != nil {
			return err
		}
		if dead.Message == nil {
			continue // another sweep took it
		}
		dead.Message = dead.Message.Clone()
		fate, more := s.Decide(dead)
		if fate != transport.Keep {
			if err := a.with(ctx, s.Group, func(g *group) error { return g.exhume(found, fate) }); err != nil {
				return err
			}
			if s.Done != nil {
				s.Done(1)
			}
		}
		if !more {
			break
		}
	}
	return nil
}

func (g *group) exhume(found *grave, fate transport.Fate) error {
	if found.Message == nil {
		return nil
	}
	size := found.Message.Size()
	if fate == transport.Replay {
		if err := g.live.charge(g.broker.cfg, size, "the events"); err != nil {
			return fmt.Errorf("%w, for group %q", err, g.name)
		}
		g.enqueue(&item{msg: found.Message, size: size, deadAt: found.Time})
	}
	found.Dead = transport.Dead{}
	g.deadUsage.add(-1, size)
	if len(g.dead) > 2*g.deadUsage.events { // tidying up each time would make a sweep quadratic
		g.dead = slices.DeleteFunc(g.dead, func(d *grave) bool { return d.Message == nil })
	}
	return nil
}
