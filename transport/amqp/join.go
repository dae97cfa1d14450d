package amqp

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

// start joins c's group, and opens its first feeds.
func (c *consumer) start(ctx context.Context, running *sync.WaitGroup) error {
	s, err := c.t.loop.Connect(ctx)
	if err != nil {
		return err
	}
	if err := c.group.checkLongName(ctx, s); err != nil {
		return err
	}
	if err := c.group.recognise(ctx, s); err != nil {
		return err
	}
	backlog, err := c.enrol(ctx, s)
	if err != nil {
		return err
	}
	c.watched.Store(new(c.group.watched(s)))
	if backlog {
		err = c.drain(ctx, s, running)
	} else {
		err = c.openAll(ctx, s, running)
	}
	if err == nil {
		running.Go(c.attend)
	}
	return err
}

// enrol declares all that c needs, and reports whether a group change has left a backlog. If ctx ends first, that goes on in
// the background.
func (c *consumer) enrol(ctx context.Context, s *session) (bool, error) {
	l, err := s.consumingLink(ctx)
	if err != nil {
		return false, err
	}
	g, backlog := c.group, false
	if err := await(ctx, func() (err error) {
		p := s.newPipeline(l)
		defer p.close()
		if !g.Ephemeral {
			if backlog, err = c.lookBack(ctx, p); err != nil {
				return err
			}
		}
		if err := c.t.consumers.Add(c); err != nil {
			return err
		}
		defer func() {
			if c.ctx.Err() != nil { // Subscribe has given up
				c.t.consumers.Remove(c)
			}
		}()
		if err := c.declareOn(p, g.plan(func(b *builder) { g.declare(b, s) })); err != nil {
			return err
		}
		c.record(ctx, s)
		return c.declareOn(p, g.steps(s))
	}); err != nil {
		return false, err
	}
	return backlog, nil
}

func (c *consumer) openAll(ctx context.Context, s *session, running *sync.WaitGroup) error {
	var opening errgroup.Group
	for _, partition := range c.group.feeds() {
		opening.Go(func() error {
			f, err := c.firstFeed(ctx, s, partition)
			if err == nil {
				running.Go(func() { c.run(f, running) })
			}
			return err
		})
	}
	return opening.Wait()
}

func (c *consumer) firstFeed(ctx context.Context, s *session, partition int) (*feed, error) {
	f, err := openFeed(ctx, c, s, partition, new(standing))
	if err == nil {
		f.open, f.leave, _ = c.Enter(context.Background()) // nobody can have suspended it yet
	}
	return f, err
}
