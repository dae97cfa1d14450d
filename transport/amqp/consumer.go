package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/event"
	"github.com/holdfast/holdfast/internal/mailbox"
	"github.com/holdfast/holdfast/internal/pace"
	"github.com/holdfast/holdfast/transport"
)

// consumer is a member of a group. It outlives its feeds: for each partition, a goroutine opens another
// whenever a channel or the connection is lost.
type consumer struct {
	t      *Transport
	group  *group
	box    *mailbox.Box[*delivery]
	budget budget
	ctx    context.Context // ends at Close
	stop   context.CancelFunc
	done   chan struct{}

	declaring  sync.Mutex // held even by a set-up whose caller has given up
	declaredOn *session
}

// Subscribe implements [transport.Subscriber].
func (t *Transport) Subscribe(ctx context.Context, sub transport.Subscription) (transport.Consumer, error) {
	g, err := newGroup(&t.cfg, sub)
	if err != nil {
		return nil, err
	}
	c := &consumer{t: t, group: g, box: mailbox.New[*delivery](), done: make(chan struct{})}
	c.ctx, c.stop = context.WithCancel(context.Background())
	release := t.loop.Hold()
	var running sync.WaitGroup
	err = c.start(ctx, &running)
	if err != nil {
		c.stop()
		t.consumers.Remove(c)
	}
	go func() {
		defer close(c.done)
		defer release()
		running.Wait()
		c.deleteIfEphemeral()
	}()
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *consumer) start(ctx context.Context, running *sync.WaitGroup) error {
	s, err := c.t.loop.Connect(ctx)
	if err != nil {
		return err
	}
	if err := c.t.consumers.Add(c); err != nil {
		return err
	}
	if err := c.redeclare(ctx, s); err != nil {
		return err
	}
	for partition := range c.group.Partitions {
		f, err := openFeed(ctx, c, s, partition)
		if err != nil {
			return err
		}
		running.Go(func() { c.run(f, partition) })
	}
	running.Go(c.keepBound)
	return nil
}

// redeclare makes c's queues and bindings, unless c is closed: nobody would delete them. It uses the
// consuming connection, which the broker never blocks.
func (c *consumer) redeclare(ctx context.Context, s *session) error {
	l, err := s.consumingLink(ctx)
	if err != nil {
		return err
	}
	err = c.t.cfg.build(ctx, l, func(b *builder) {
		c.declaring.Lock()
		defer c.declaring.Unlock()
		if c.ctx.Err() == nil {
			c.declaredOn = s
			c.group.declare(b, s)
		}
	})
	if err != nil {
		return c.group.explain(err)
	}
	return c.bind(ctx, l, s)
}

var errUnbound = errors.New("the group is not bound to all of its exchanges")

// bind binds c's group to each source that the broker allows, and returns errUnbound if it refused any.
func (c *consumer) bind(ctx context.Context, l *link, s *session) (unbound error) {
	for rest := c.group.sources; ; {
		err := c.t.cfg.build(ctx, l, func(b *builder) {
			for ; len(rest) > 0 && b.err == nil; rest = rest[1:] {
				c.group.bind(b, s, rest[0])
			}
		})
		switch {
		case err == nil:
			return unbound
		case !errors.Is(err, transport.ErrPermanent):
			return err
		case unbound == nil:
			unbound = fmt.Errorf("%w: %w", errUnbound, err)
		}
	}
}

// keepBound declares again from time to time. Deleting an exchange takes its bindings with it, and tells
// no consumer.
func (c *consumer) keepBound() {
	for pace.Sleep(c.ctx, min(c.t.cfg.AckTimeout, time.Minute)) {
		ctx, cancel := context.WithTimeout(c.ctx, declareTimeout)
		if s, err := c.t.loop.Current(ctx); err == nil {
			c.report(s, c.redeclare(ctx, s))
		}
		cancel()
	}
}

func (c *consumer) run(f *feed, partition int) {
	for pauses := pace.Backoff(); ; {
		began := time.Now()
		c.report(f.session, f.pump())
		if time.Since(began) > pauses.MaxInterval {
			pauses.Reset()
		}
		previous := f.session
		for f = nil; f == nil; {
			if !pace.Sleep(c.ctx, pauses.NextBackOff()) {
				return
			}
			s, err := c.t.loop.Await(c.ctx)
			if err != nil {
				return
			}
			f, err = c.reopen(s, partition, s != previous && s.restored[c])
			c.report(s, err)
			previous = s
		}
	}
}

func (c *consumer) reopen(s *session, partition int, declared bool) (*feed, error) {
	ctx, cancel := context.WithTimeout(c.ctx, declareTimeout)
	defer cancel()
	if !declared {
		if err := c.redeclare(ctx, s); errors.Is(err, errUnbound) {
			c.report(s, err) // keepBound tries again, and the other exchanges' events go on
		} else if err != nil {
			return nil, err
		}
	}
	return openFeed(ctx, c, s, partition)
}

// deleteIfEphemeral may fail, and the queue then goes with its connection.
func (c *consumer) deleteIfEphemeral() {
	c.declaring.Lock()
	s := c.declaredOn
	c.declaring.Unlock()
	if c.group.Ephemeral && s != nil {
		_ = s.consuming.Load().declare(s.ctx, func(ch *amqp091.Channel) error {
			_, err := ch.QueueDelete(c.group.queue(s, 0), false, false, false)
			return err
		})
	}
}

// report tells the observer why c is not consuming, unless the transport's status says so already.
func (c *consumer) report(s *session, err error) {
	if err != nil && c.ctx.Err() == nil && s.alive() {
		c.t.hub.Problem(fmt.Errorf("queue %q may be missing events: %w", c.group.queue(s, 0), err))
	}
}

func (c *consumer) Receive(ctx context.Context) (*transport.Delivery, error) {
	for {
		d, err := c.box.Take(ctx)
		if err != nil {
			return nil, err
		}
		if d.feed.claim.Err() == nil {
			return d.open(), nil
		}
	}
}

func (c *consumer) Close(ctx context.Context) error {
	c.box.Close()
	c.stop()
	c.t.consumers.Remove(c)
	goodbye, cancel := context.WithTimeout(ctx, goodbyeTimeout)
	defer cancel()
	if !pace.Wait(goodbye, c.done) && ctx.Err() != nil {
		return event.Interrupted(ctx)
	}
	return nil
}
