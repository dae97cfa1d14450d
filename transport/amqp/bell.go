package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// A reading hides the dead letters that it holds. So it has a bell: an exclusive queue, to which any process can send a
// request. The requests' types, and the decimal answer to the first, are shared with other releases.
const (
	askCount = "count" // how many dead letters are there, with the hidden ones?
	askTurn  = "turn"  // a sweep that does not give way is waiting

	maxRequests = 100 // in a bell's queue

	recountTime  = 500 * time.Millisecond // after which a reading answers with its last count
	bellPatience = 5 * time.Second

	// A queue that takes this long over a passive declare says that it has neither messages nor consumers.
	busyAfter = 250 * time.Millisecond
)

func (g *group) bell() string { return g.name("reader") }

// hangBell returns nil if the reading has its bell, or may have none. A bell is also a lock.
func (r *reading) hangBell(ctx context.Context) error {
	if !r.needsBell {
		return nil
	}
	var requests <-chan amqp091.Delivery
	name, declared := r.bell(), false
	_, err := r.link.channel(ctx, func(ch *amqp091.Channel) (err error) {
		if _, err = ch.QueueDeclare(name, false, false, true, false, amqp091.Table{"x-queue-type": string(Classic), "x-max-length": maxRequests}); err == nil {
			declared = true
			requests, err = ch.Consume(name, "", true, true, false, false, nil)
		}
		return err
	})
	switch {
	case err == nil:
		go r.answer(requests)
	case refusedWith(err, amqp091.ResourceLocked):
		return errTaken
	case errors.Is(err, transport.ErrPermanent):
		if declared {
			r.dropBell(ctx)
		}
	case !refusedWith(err, amqp091.NotFound): // as for the lock
		return err
	}
	r.needsBell = false
	return nil
}

// dropBell is for an account that may not answer it. Others then learn at once that they cannot ask.
func (r *reading) dropBell(ctx context.Context) {
	_ = r.link.declare(ctx, func(ch *amqp091.Channel) error { // or else it goes with the connection
		_, err := ch.QueueDelete(r.bell(), false, false, false)
		return err
	})
}

// answer ends with the reading's connection.
func (r *reading) answer(requests <-chan amqp091.Delivery) {
	out := &laneSlot{link: r.session.publishing}
	defer out.discard()
	var recounted time.Time
	for request := range requests {
		switch {
		case request.Type == askTurn && r.manners.GiveWay != nil:
			r.manners.GiveWay()
		case request.Type == askCount && strings.HasPrefix(request.ReplyTo, directReplyTo) && r.session.accepting() == nil:
			if time.Since(recounted) > recountTime/5 { // many may ask at once
				r.recount()
				recounted = time.Now()
			}
			ctx, cancel := context.WithTimeout(r.session.ctx, bellPatience)
			err := out.sendOne(ctx, outgoing{key: request.ReplyTo, Publishing: amqp091.Publishing{Body: strconv.AppendInt(nil, r.total.Load(), 10)}})
			if refusal(err) != nil {
				r.dropBell(ctx)
			}
			cancel()
		}
	}
}

// recount takes in the dead letters that have arrived since the reading began, if none is on its way to or from a page.
func (r *reading) recount() {
	ctx, cancel := context.WithTimeout(r.session.ctx, recountTime)
	defer cancel()
	if r.moving.Acquire(ctx, 1) != nil {
		return
	}
	defer r.moving.Release(1)
	held := 0
	for _, p := range r.pages {
		if !pace.Wait(ctx, p.arrived) {
			return
		}
		if !p.ch.IsClosed() {
			held += p.count - p.removed
		}
	}
	v := &visit{group: r.group, session: r.session, link: r.link}
	defer v.leave()
	if q, busy, err := v.glanceAtDead(ctx); err == nil && !busy {
		r.total.Store(int64(q.Messages + held))
	}
}

// glanceAtDead also reports whether the answer may be that of a busy queue.
func (v *visit) glanceAtDead(ctx context.Context) (q amqp091.Queue, busy bool, err error) {
	began := time.Now()
	q, err = v.lookAtDead(ctx)
	return q, q.Messages == 0 && q.Consumers == 0 && time.Since(began) >= busyAfter, err
}

// askForTurn asks the reading that has the turn to give way, unless this one would too.
func (r *reading) askForTurn(ctx context.Context) {
	if r.manners.GiveWay != nil || r.unheard || r.session.accepting() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, bellPatience)
	defer cancel()
	out := &laneSlot{link: r.session.publishing}
	defer out.discard()
	err := out.sendOne(ctx, outgoing{key: r.bell(), Publishing: amqp091.Publishing{Type: askTurn}})
	r.unheard = err != nil && !errors.Is(err, errNacked) // as without the right to publish; it then only waits
}

// countDead includes those that a reading holds, if that has a bell and this account may ring it.
func (v *visit) countDead(ctx context.Context) (int64, error) {
	q, busy, err := v.glanceAtDead(ctx)
	if err != nil || q.Consumers == 0 && !busy {
		return int64(q.Messages), err
	}
	for range 2 { // one reading may end, and another begin
		if n, err := v.askCount(ctx); !errors.Is(err, errNoBell) {
			return n, err
		}
		if q, busy, err = v.glanceAtDead(ctx); err != nil || q.Consumers == 0 && !busy {
			break
		}
	}
	return int64(q.Messages), err
}

var errNoBell = errors.New("no reading can be asked")

// askCount uses the publishing connection, since the broker blocks any that publishes during an alarm.
func (v *visit) askCount(asker context.Context) (int64, error) {
	if v.session.accepting() != nil {
		return 0, errNoBell
	}
	ctx, cancel := context.WithTimeout(asker, bellPatience)
	defer cancel()
	var answers <-chan amqp091.Delivery
	returned, bell := make(chan amqp091.Return, 1), v.bell()
	ask := func(ch *amqp091.Channel) error {
		return ch.Publish("", bell, true, false, amqp091.Publishing{Type: askCount, ReplyTo: directReplyTo})
	}
	ch, err := v.session.publishing.channel(ctx, func(ch *amqp091.Channel) (err error) {
		ch.NotifyReturn(returned)
		answers, err = ch.Consume(directReplyTo, "", true, false, false, false, nil)
		return cmp.Or(err, ask(ch))
	})
	if err != nil {
		return 0, cmp.Or(interruption(asker), errNoBell)
	}
	defer func() {
		go func() {
			go func() { _ = ch.Close() }()
			for range returned { // an unread one would stall the connection
			}
		}()
	}()
	for {
		select {
		case answer := <-answers: // or the channel was closed, for want of a right
			n, err := strconv.ParseInt(string(answer.Body), 10, 64)
			if err != nil {
				return 0, errNoBell
			}
			return n, nil
		case <-returned:
			return 0, errNoBell
		case <-time.After(2 * recountTime): // a request goes with its bell
			if v.session.accepting() != nil || await(ctx, func() error { return ask(ch) }) != nil && ctx.Err() == nil {
				return 0, errNoBell
			}
		case <-ctx.Done():
			return 0, cmp.Or(interruption(asker), event.Unavailable(fmt.Errorf("a listing or a replay hides the dead letters in %q, and does not say how many", v.deadQueue())))
		}
	}
}

func interruption(ctx context.Context) error {
	if ctx.Err() != nil {
		return event.Interrupted(ctx)
	}
	return nil
}
