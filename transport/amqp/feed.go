package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/mailbox"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/custody"
	"github.com/holdfast/holdfast/internal/driver/spill"
	"github.com/holdfast/holdfast/internal/driver/valve"
	"github.com/holdfast/holdfast/transport"
)

// feed is a consumer's channel. Delivery tags mean nothing outside it, so each delivery settles
// through the feed that brought it, and a stale one can never touch another message.
type feed struct {
	consumer   *consumer
	session    *session
	link       *link
	queue      string
	partition  int
	standing   *standing
	cursor     *cursor // nil unless the queue is a stream
	ch         *amqp091.Channel
	closes     chan *amqp091.Error
	deliveries <-chan amqp091.Delivery
	acks       *acker
	account    account

	parked  *mailbox.Box[*delivery] // those that wait for room in the budget
	behind  atomic.Int32            // how many were parked, and are not in the consumer's box yet
	spilled spill.Store
	warned  time.Time // of a failure to spill

	claim  context.Context // of all its deliveries
	revoke context.CancelCauseFunc

	open       context.Context // ends when the consumer is suspended
	leave      func()
	suspended  bool
	yields     chan struct{}
	cancelling sync.WaitGroup
	dry        chan struct{} // closed when the broker sends it no more
}

// settledPoll is how often a feed that gets no more deliveries looks whether it still holds any.
const settledPoll = 100 * time.Millisecond

// errStartsAgain ends a feed whose deliveries are to come again, where they cannot be given back one by one.
var errStartsAgain = fmt.Errorf("%w: the queue is read again from its oldest unsettled event", transport.ErrUnavailable)

func openFeed(ctx context.Context, c *consumer, s *session, partition int, place *standing) (f *feed, err error) {
	open := func() error {
		f, err = newFeed(ctx, c, s, partition, place)
		return err
	}
	if partition == beforeQueue {
		err = s.atBacklog(ctx, c.group, open)
	} else {
		err = open()
	}
	return f, err
}

func newFeed(ctx context.Context, c *consumer, s *session, partition int, place *standing) (*feed, error) {
	f := &feed{
		consumer: c, session: s, queue: c.group.queue(s, partition), partition: partition, standing: place,
		dry: make(chan struct{}), yields: make(chan struct{}, 1),
	}
	args := f.consumeArgs()
	var err error
	f.link, f.ch, err = s.feedChannel(ctx, c.group, func(ch *amqp091.Channel) (err error) {
		if f.closes = ch.NotifyClose(make(chan *amqp091.Error, 1)); partition == streamQueue {
			return nil
		}
		if err := ch.Qos(c.group.Prefetch, 0, false); err != nil {
			return err
		}
		f.deliveries, err = ch.Consume(f.queue, c.group.member, false, false, false, false, args)
		return err
	})
	if err != nil {
		return nil, err
	}
	if partition == streamQueue {
		if f.cursor, err = openCursor(ctx, f); err != nil {
			go func() { _ = f.ch.Close() }()
			return nil, err
		}
	}
	f.acks = newAcker(f.ch, c.group.Prefetch)
	f.account = account{budget: &c.budget, limit: cmp.Or(c.group.PrefetchBytes, transport.DefaultPrefetchBytes)}
	f.parked = mailbox.New[*delivery]()
	f.claim, f.revoke = context.WithCancelCause(context.WithValue(s.ctx, feedKey{}, f))
	if c.group.Ordered {
		f.claim = custody.Checked(f.claim, f.link.watched.whenMute(func() { f.revoke(errMute) }))
	}
	return f, nil
}

// consumeArgs gives an ordered group a timeout of its own, which from RabbitMQ 4.3 overrides the operator's. It is
// well past holdLimit, because the broker's clock also runs while a delivery is on its way.
func (f *feed) consumeArgs() amqp091.Table {
	g := f.consumer.group
	args := g.consumeArgs(f.partition)
	if g.partitioned() {
		args["x-consumer-timeout"] = 2 * g.cfg.AckTimeout.Milliseconds()
		if f.standing.yielded != 0 {
			args["x-priority"] = f.standing.yielded
		}
	}
	return args
}

// aside reports whether the queue is a backlog or a stream. Nothing goes back to those: copies go to the group's own.
func (f *feed) aside() bool { return f.partition < 0 }

// home is the queue that a message of this feed is retried in.
func (f *feed) home(d *amqp091.Delivery) string {
	if g := f.consumer.group; f.aside() {
		return g.queue(f.session, partitionOf(d.Headers, g.Partitions))
	}
	return f.queue
}

// pump moves deliveries to the consumer's box until the feed ends, and returns why it did.
func (f *feed) pump() error {
	var tasks sync.WaitGroup
	defer f.runDry()
	defer tasks.Wait()
	unparked := make(chan struct{})
	go func() { defer close(unparked); f.unpark() }()
	f.revoke(f.follow())
	if f.deliveries != nil {
		tasks.Go(func() { discard(f.deliveries) })
	}

	<-unparked
	f.withdraw(func(*delivery) bool { return true })
	f.account.close()
	f.acks.flush()
	f.cancelling.Wait() // the client takes one call at a time
	// Closing returns the unsettled deliveries in order. Cancelling the consumer first would not.
	_ = f.ch.Close()
	return context.Cause(f.claim)
}

func (f *feed) runDry() {
	if !pace.Closed(f.dry) {
		f.leave()
		close(f.dry)
	}
}

// discard reads until the channel is closed. The client would keep all that is not read.
func discard(deliveries <-chan amqp091.Delivery) {
	for open := true; open; {
		_, open = <-deliveries
	}
}

// follow is receive, within the member's turn if the queue is a stream.
func (f *feed) follow() error {
	defer context.AfterFunc(f.consumer.ctx, func() { f.revoke(transport.ErrClosed) })()
	if f.cursor == nil {
		return f.receive()
	}
	defer f.cursor.close()
	if err := f.cursor.awaitTurn(); err != nil {
		return err
	}
	var keeping sync.WaitGroup
	keeping.Go(f.cursor.keep)
	f.revoke(f.receive())
	keeping.Wait()
	return context.Cause(f.claim)
}

func (f *feed) receive() error {
	check := time.NewTimer(0)
	defer check.Stop()
	deliveries, suspend := f.deliveries, f.open.Done()
	var poll, ending, yield <-chan time.Time
	for {
		select {
		case <-suspend:
			if suspend, f.suspended = nil, valve.Suspended(f.open); f.suspended && (f.consumer.group.Ordered || f.partition == beforeQueue) {
				return valve.ErrSuspended
			} else if f.suspended {
				f.cancel()
			}
		case <-poll:
			if f.ch.IsClosed() {
				return f.whyEnded()
			} else if f.acks.longestHeld() == 0 {
				return valve.ErrSuspended
			}
		case <-ending:
			if f.acks.longestHeld() == 0 {
				return f.finishBacklog()
			}
		case <-f.yields:
			if yield == nil {
				yield = time.After(max(f.standing.grace, firstGrace))
			}
		case <-yield:
			f.standing.stepBack(f.acks.progressed())
			return errYielded
		case raw, open := <-deliveries:
			if !open && !f.suspended {
				return f.whyEnded()
			} else if !open {
				deliveries, poll = nil, time.Tick(settledPoll)
				f.runDry()
				continue
			}
			if f.partition == beforeQueue && isEnd(&raw) {
				ending = time.Tick(settledPoll)
				continue
			}
			d := &delivery{parcel: newParcel(raw), feed: f, arrived: time.Now()}
			if f.cursor != nil {
				d.offset = number(raw.Headers[offsetField])
				f.cursor.delivered(d.offset)
			}
			f.acks.delivered(raw.DeliveryTag, d.arrived)
			f.admit(d)
		case <-check.C:
			next, err := f.forestallTimeout()
			if err != nil {
				return err
			}
			check.Reset(next)
		case <-f.claim.Done():
			return context.Cause(f.claim)
		}
	}
}

// cancel has the broker send no more, and keeps the channel for the handlers that are running. The channel never
// consumes again: the client drops a delivery that comes after the cancel, and a later cumulative ack would cover it.
func (f *feed) cancel() {
	f.cancelling.Go(func() { _ = f.ch.Cancel(f.consumer.group.member, false) }) // it fails only as the channel ends
}

// forestallTimeout gives deliveries back before the broker's consumer_timeout takes them, and says when to call again.
func (f *feed) forestallTimeout() (next time.Duration, err error) {
	timeout := f.consumer.t.cfg.AckTimeout
	if f.consumer.group.holds() || f.aside() {
		// A release could reorder, and so does RabbitMQ 4.3's timeout: it returns only what is overdue, and wakes
		// another member. Ending the feed returns everything in order.
		limit := holdLimit(timeout)
		if next = limit - f.acks.longestHeld(); next <= 0 {
			err = event.Unavailable(fmt.Errorf("an ordered delivery was unsettled for %v, so its partition starts again before the AckTimeout of %v", limit, timeout))
		}
		return next, err
	}
	// The broker's timeout would end the feed, under the running handlers too. Once the oldest that waits is
	// overdue all go, or the younger ones would pass it.
	patience, overdue := timeout/4, false
	for _, d := range f.withdraw(func(d *delivery) bool {
		overdue = overdue || time.Since(d.arrived) >= patience
		return overdue
	}) {
		_ = f.acks.reject(d.raw.DeliveryTag, true) // if the channel is gone, so is the delivery
	}
	return patience, nil
}

// holdLimit is the longest that an ordered feed keeps a delivery, running or waiting.
func holdLimit(ackTimeout time.Duration) time.Duration { return ackTimeout - ackTimeout/10 }

func (f *feed) whyEnded() error {
	if f.ch.IsClosed() {
		return event.Unavailable(closeCause(<-f.closes))
	}
	if f.partition == beforeQueue { // another member has finished it, as the next feed will find
		return errStartsAgain
	}
	return event.Unavailable(errors.New("the broker cancelled the consumer, as it does when the queue is deleted or, from RabbitMQ 4.3, at its consumer_timeout"))
}
