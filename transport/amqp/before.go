package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// While publishers go on, nothing can be put ahead of what a queue has. So a group change leaves the backlog in a queue of its
// own, with an end mark behind it. One member at a time works on that, and none turns to the group's own queues until it has
// seen the mark with nothing unsettled, or finds the queue gone.

// beforeQueue and streamQueue stand where a partition's number would.
const (
	beforeQueue = -1
	streamQueue = -2
)

const (
	endType = "holdfast.end"

	// endPause is how often a waiting member looks whether a policy has dropped the end mark.
	endPause = 10 * time.Second
)

var errBacklogDone = errors.New("the backlog of a group change is done")

func (g *group) before() string { return g.name("before") }

func (g *group) declareBefore(b *builder) {
	b.queue(g.before(), g.settings.Type, amqp091.Table{
		singleConsumerArg: true, "x-overflow": "reject-publish", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": g.deadQueue(),
	})
}

func endMark(queue string) outgoing {
	return outgoing{key: queue, Publishing: amqp091.Publishing{
		MessageId: rand.Text(), Type: endType, DeliveryMode: amqp091.Persistent, Headers: amqp091.Table{endHeader: true},
	}}
}

func isEnd(d *amqp091.Delivery) bool {
	return d.Type == endType && len(d.Body) == 0 && d.Headers[endHeader] == true
}

// lookBack finds out whether c's group is new, and whether it has a backlog from a group change. It refuses to join one that is
// being reshaped, which always has that queue.
func (c *consumer) lookBack(ctx context.Context, p *pipeline) (backlog bool, err error) {
	g := c.group
	look := func(o object) (there, known bool) {
		if err != nil || p.link.checkAskable(o) != nil {
			return false, false
		}
		answer := p.send(ctx, []step{o.check()})
		if answer != nil && !isMissing(answer) && !refusedWith(answer, amqp091.AccessRefused) {
			err = o.check().explain(answer)
		}
		return answer == nil, answer == nil || isMissing(answer)
	}
	if g.cfg.Topology == Declare && !g.ReadOnly {
		if there, known := look(object{queueObject, g.deadQueue()}); known && !there {
			c.founder.Store(true)
			return false, nil
		}
	}
	if backlog, _ = look(object{queueObject, g.before()}); !backlog {
		return false, err
	}
	if changing, _ := look(g.cfg.marker(g.Group, reshapingMark)); changing {
		return true, fmt.Errorf("%w: group %q is being renamed or ordered; if that was interrupted, repeat it", transport.ErrPermanent, g.Group)
	}
	return true, err
}

// drain works on the backlog, and then on the group's own queues.
func (c *consumer) drain(ctx context.Context, s *session, running *sync.WaitGroup) error {
	f, err := c.firstFeed(ctx, s, beforeQueue)
	if err != nil && !isMissing(err) {
		return err
	}
	waiting, done := context.WithCancel(c.ctx)
	running.Go(func() { c.keepEnd(waiting) })
	running.Go(func() {
		c.run(f, running)
		done()
		for _, partition := range c.group.feeds() {
			running.Go(func() { c.run(c.nextFeed(s, true, partition, new(standing), pace.Backoff()), running) })
		}
	})
	return nil
}

// keepEnd adds an end mark whenever the backlog's queue has nothing ready. Behind the last event, one more does no harm.
func (c *consumer) keepEnd(ctx context.Context) {
	for !c.group.ReadOnly && pace.Sleep(ctx, endPause) {
		s, err := c.t.loop.Current(ctx)
		if err != nil || s.accepting() != nil {
			continue
		}
		v := &visit{session: s, link: s.declaringLink()}
		if q, err := v.look(ctx, c.group.before()); err == nil && q.Messages == 0 && q.Consumers > 0 {
			_ = s.copies.sendOne(ctx, endMark(c.group.before())) // the next round tries again
		}
		v.leave()
	}
}

// finishBacklog is for a feed that holds nothing but end marks. If it may not delete the queue, they go back for the next member.
func (f *feed) finishBacklog() error {
	if g := f.consumer.group; g.cfg.Topology == Declare && !g.ReadOnly {
		_ = f.session.atBacklog(f.claim, g, func() error { return object{queueObject, f.queue}.delete(f.session.ctx, f.link) })
	}
	return errBacklogDone
}

func (g *group) backlogLock() string { return g.name("turn") }

// atBacklog has members take turns at joining and deleting a backlog's queue. The broker closes the whole connection of a
// consumer that joins a quorum queue as it goes. One that may not take the lock goes without.
func (s *session) atBacklog(ctx context.Context, g *group, use func() error) error {
	if g.cfg.Topology != Declare || g.ReadOnly {
		return use()
	}
	if s.passing.Acquire(ctx, 1) != nil {
		return event.Interrupted(ctx)
	}
	result := make(chan error, 1)
	turn, over := make(chan struct{}), make(chan struct{})
	defer close(over)
	go func() { // the lock's own calls may outlast ctx
		defer s.passing.Release(1)
		result <- s.declaringLink().locked(ctx, g.backlogLock(), func() error { close(turn); <-over; return nil })
	}()
	select {
	case <-turn:
	case err := <-result:
		if !errors.Is(err, transport.ErrPermanent) {
			return err
		}
	case <-ctx.Done():
		return event.Interrupted(ctx)
	}
	return use()
}
