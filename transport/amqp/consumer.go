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

	recorded atomic.Bool // the registry is to know of it
	founder  atomic.Bool // it has made its group, and the registry does not know that yet
	position atomic.Pointer[position]

	peers       peers
	began       time.Time
	lastArrival atomic.Int64 // of the deliveries that were received, as a time since began
}

// Subscribe implements [transport.Subscriber].
func (t *Transport) Subscribe(ctx context.Context, sub transport.Subscription) (transport.Consumer, error) {
	g, err := newGroup(&t.cfg, sub)
	if err != nil {
		return nil, err
	}
	c := &consumer{t: t, group: g, box: mailbox.New[*delivery](), done: make(chan struct{}), began: time.Now()}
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
		c.dropOwnDelays()
		c.unrecord()
		c.deleteIfEphemeral()
	}()
	if err != nil {
		return nil, err
	}
	return c, nil
}

// redeclare makes c's queues and bindings. If ctx ends first, that goes on in the background.
func (c *consumer) redeclare(ctx context.Context, s *session) error {
	return await(ctx, func() error {
		p := s.newPipeline(nil)
		defer p.close()
		return c.restoreOn(p)
	})
}

func (c *consumer) restoreOn(p *pipeline) error {
	defer p.session.herald.recheck()
	return c.declareOn(p, c.group.steps(p.session))
}

// declareOn does nothing if c is closed: nobody would delete what it made. It uses the consuming connection,
// which the broker never blocks, and which a private queue belongs to.
func (c *consumer) declareOn(p *pipeline, steps []step) (err error) {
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
	return c.group.explain(p.apply(s.ctx, steps))
}

// run keeps a feed open on f's queue, until Close or the end of a backlog.
func (c *consumer) run(f *feed, running *sync.WaitGroup) {
	for pauses := pace.Backoff(); f != nil; {
		began, last := time.Now(), f
		running.Go(func() { c.report(last.session, last.pump()) })
		<-last.dry
		cause := context.Cause(last.claim)
		if errors.Is(cause, errBacklogDone) {
			return
		}
		intact := last.suspended || errors.Is(cause, errYielded)
		if time.Since(began) > pauses.MaxInterval || intact {
			pauses.Reset()
		}
		f = c.nextFeed(last.session, intact, last.partition, last.standing, pauses)
	}
}

// nextFeed tries until it has opened one. It returns nil at Close, and for a backlog that is gone. With intact, all is
// known to be declared on previous.
func (c *consumer) nextFeed(previous *session, intact bool, partition int, place *standing, pauses *backoff.ExponentialBackOff) *feed {
	for pace.Sleep(c.ctx, pauses.NextBackOff()) {
		open, leave, ok := c.Enter(c.ctx)
		if !ok {
			break
		}
		s, err := c.t.loop.Await(open)
		if err == nil {
			var f *feed
			if f, err = c.reopen(s, partition, place, s == previous && intact || s != previous && s.opening.declared(c.ctx, c)); err == nil {
				f.open, f.leave = open, leave
				return f
			}
			if partition == beforeQueue && (object{queueObject, c.group.before()}).isMissingIn(err) {
				leave()
				break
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

func (c *consumer) reopen(s *session, partition int, place *standing, declared bool) (*feed, error) {
	if !declared {
		if err := c.redeclare(c.ctx, s); errors.Is(err, errPartly) {
			c.report(s, err) // the session tries again, and the other exchanges' events go on
		} else if err != nil {
			return nil, err
		}
	}
	ctx, cancel := s.declaringLink().patiently(c.ctx)
	defer cancel()
	return openFeed(ctx, c, s, partition, place)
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
	meant := errors.Is(err, valve.ErrSuspended) || errors.Is(err, errYielded) || errors.Is(err, errBacklogDone) || errors.Is(err, errStartsAgain)
	if err != nil && !meant && c.ctx.Err() == nil && s.alive() {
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
			for at, last := int64(d.arrived.Sub(c.began)), c.lastArrival.Load(); at > last && !c.lastArrival.CompareAndSwap(last, at); {
				last = c.lastArrival.Load()
			}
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
