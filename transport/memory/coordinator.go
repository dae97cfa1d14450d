package memory

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/driver/meeting"
	"github.com/holdfast/holdfast/internal/driver/valve"
	"github.com/holdfast/holdfast/transport"
)

type coordinator struct{ t *Transport }

// board is what a group's members are told. Its lock is taken before the broker's, since they may settle deliveries.
type board struct {
	paused atomic.Bool

	mu       sync.Mutex
	watchers map[*func(bool)]struct{}
	hearers  map[*func([]byte)]struct{}
}

// boardOf needs no connection, since a member calls it. A wrapper may have subscribed under another name, and then
// gets a board of its own.
func (c coordinator) boardOf(name string) *board {
	b := c.t.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if g := b.named[name]; g != nil {
		return g.board
	}
	return newBoard()
}

func newBoard() *board {
	return &board{watchers: map[*func(bool)]struct{}{}, hearers: map[*func([]byte)]struct{}{}}
}

func (c coordinator) SetPaused(ctx context.Context, name string, paused bool) error {
	if err := admin(c).with(ctx, name, func(*group) error { return nil }); err != nil {
		return err
	}
	b := c.boardOf(name)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.paused.Store(paused)
	for tell := range b.watchers {
		(*tell)(paused)
	}
	return nil
}

func (c coordinator) WatchPause(_ context.Context, name string, tell func(bool)) (stop func(), err error) {
	b := c.boardOf(name)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers[&tell] = struct{}{}
	tell(b.paused.Load())
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watchers, &tell)
	}, nil
}

func (c coordinator) Join(ctx context.Context, name string, receive func([]byte)) (transport.Broadcast, error) {
	return c.t.meet(ctx, meeting.Members, c.boardOf(name), receive)
}

// Convene implements [oversee.Host].
func (a admin) Convene(ctx context.Context, receive func([]byte)) (transport.Broadcast, error) {
	return a.t.meet(ctx, meeting.Operators, a.t.broker.operators, receive)
}

func (t *Transport) meet(ctx context.Context, kind meeting.Kind, b *board, receive func([]byte)) (transport.Broadcast, error) {
	return meeting.Join(ctx, t.life, &t.hub, kind, func(context.Context) (meeting.Line, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.hearers[&receive] = struct{}{}
		return meeting.Line{Send: b.tellAll, Close: func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			delete(b.hearers, &receive)
		}}, nil
	})
}

func (b *board) tellAll(_ context.Context, note []byte) error {
	b.mu.Lock()
	hearers := slices.Collect(maps.Keys(b.hearers))
	b.mu.Unlock()
	for _, receive := range hearers {
		(*receive)(note)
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
