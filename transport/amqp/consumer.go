package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/mailbox"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/valve"
	"github.com/holdfast/holdfast/transport"
)

// consumer is a member of a group. It outlives its feeds: for each partition, a goroutine opens another
// whenever a channel or the connection is lost.
type consumer struct {
	valve.Valve

	t      *Transport
	group  *group
	box    *mailbox.Box[*delivery]
	budget budget
	ctx    context.Context // ends at Close
	stop   context.CancelFunc
	done   chan struct{}

	declaring  sync.Mutex // held even by a set-up whose caller has given up
	declaredOn *session
	watched    atomic.Pointer[[]step] // what the patrol looks after; nil until it has been declared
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
	c.watched.Store(new(c.group.watched(s)))
	var opening errgroup.Group
	for partition := range c.group.Partitions {
		opening.Go(func() error {
			f, err := openFeed(ctx, c, s, partition)
			if err == nil {
				f.open, f.leave, _ = c.Enter(context.Background()) // nobody can have suspended it yet
				running.Go(func() { c.run(f, partition, running) })
			}
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		return err
	}
	running.Go(c.attend)
	return nil
}

// redeclare makes c's queues and bindings. If ctx ends first, that goes on in the background.
func (c *consumer) redeclare(ctx context.Context, s *session) error {
	return await(ctx, func() error {
		p := s.newPipeline(nil)
		defer p.close()
		return c.declareOn(p)
	})
}

// declareOn does nothing if c is closed: nobody would delete what it made. It uses the consuming connection,
// which the broker never blocks, and which a private queue belongs to.
func (c *consumer) declareOn(p *pipeline) (err error) {
	s := p.session
	c.declaring.Lock()
	defer c.declaring.Unlock()
	if c.ctx.Err() != nil {
		return nil
	}
	if p.link, err = s.consumingLink(s.ctx); err != nil {
		return err
	}
	c.declaredOn = s
	return c.group.explain(p.apply(s.ctx, c.group.steps(s)))
}

func (c *consumer) run(f *feed, partition int, running *sync.WaitGroup) {
	for pauses := pace.Backoff(); f != nil; {
		began, last := time.Now(), f
		running.Go(func() { c.report(last.session, last.pump()) })
		<-last.dry
		if time.Since(began) > pauses.MaxInterval || last.suspended {
			pauses.Reset()
		}
		f = c.nextFeed(last, partition, pauses)
	}
}

// nextFeed tries until it has opened one, and returns nil at Close.
func (c *consumer) nextFeed(last *feed, partition int, pauses *backoff.ExponentialBackOff) *feed {
	for previous, intact := last.session, last.suspended; pace.Sleep(c.ctx, pauses.NextBackOff()); {
		open, leave, ok := c.Enter(c.ctx)
		if !ok {
			break
		}
		s, err := c.t.loop.Await(open)
		if err == nil {
			var f *feed
			if f, err = c.reopen(s, partition, s == previous && intact || s != previous && s.opening.declared(c.ctx, c)); err == nil {
				f.open, f.leave = open, leave
				return f
			}
			c.report(s, err)
			previous, intact = s, false
		}
		if leave(); s == nil && errors.Is(err, transport.ErrClosed) {
			break
		}
	}
	return nil
}

func (c *consumer) reopen(s *session, partition int, declared bool) (*feed, error) {
	if !declared {
		if err := c.redeclare(c.ctx, s); errors.Is(err, errPartly) {
			c.report(s, err) // the session tries again, and the other exchanges' events go on
		} else if err != nil {
			return nil, err
		}
	}
	ctx, cancel := s.declaringLink().patiently(c.ctx)
	defer cancel()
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
	if err != nil && !errors.Is(err, valve.ErrSuspended) && c.ctx.Err() == nil && s.alive() {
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
