package memory

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/driver/meeting"
	"github.com/holdfast/holdfast/internal/driver/valve"
	"github.com/holdfast/holdfast/transport"
)

type coordinator struct{ t *Transport }

// board is what a group's members are told. Its lock is taken before the broker's, since they may settle deliveries.
type board struct {
	mu       sync.Mutex
	watchers map[*func(bool)]struct{}
	hearers  map[*func([]byte)]struct{}
}

func (c coordinator) find(ctx context.Context, name string) (g *group, err error) {
	err = admin(c).with(ctx, name, func(found *group) error { g = found; return nil })
	return g, err
}

func (c coordinator) SetPaused(ctx context.Context, name string, paused bool) error {
	g, err := c.find(ctx, name)
	if err != nil {
		return err
	}
	g.board.mu.Lock()
	defer g.board.mu.Unlock()
	g.paused.Store(paused)
	for tell := range g.board.watchers {
		(*tell)(paused)
	}
	return nil
}

func (c coordinator) WatchPause(ctx context.Context, name string, tell func(bool)) (stop func(), err error) {
	g, err := c.find(ctx, name)
	if err != nil {
		return nil, err
	}
	b := &g.board
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers[&tell] = struct{}{}
	tell(g.paused.Load())
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watchers, &tell)
	}, nil
}

func (c coordinator) Meet(ctx context.Context, name string, hear func([]byte)) (transport.Meeting, error) {
	g, err := c.find(ctx, name)
	if err != nil {
		return transport.Meeting{}, err
	}
	b := &g.board
	return meeting.Join(ctx, c.t.life, &c.t.hub, func(context.Context) (meeting.Line, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.hearers[&hear] = struct{}{}
		return meeting.Line{Send: b.tellAll, Close: func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			delete(b.hearers, &hear)
		}}, nil
	})
}

func (b *board) tellAll(_ context.Context, note []byte) error {
	b.mu.Lock()
	hearers := slices.Collect(maps.Keys(b.hearers))
	b.mu.Unlock()
	for _, hear := range hearers {
		(*hear)(note)
	}
	return nil
}

// Suspend implements [transport.Suspender].
func (c *consumer) Suspend(context.Context) error {
	c.group.broker.mu.Lock()
	defer c.group.broker.mu.Unlock()
	if c.suspended = true; c.group.ordered {
		c.takeBack(valve.ErrSuspended)
		c.group.dispatch()
	}
	return nil
}

// Resume implements [transport.Suspender].
func (c *consumer) Resume() {
	c.group.broker.mu.Lock()
	defer c.group.broker.mu.Unlock()
	c.suspended = false
	c.group.dispatch()
}
