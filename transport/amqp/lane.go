package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

var errNacked = fmt.Errorf("%w: the broker did not store the message: a queue that it routes to is full or out of service", transport.ErrQuota)

var errUnrouted = fmt.Errorf("%w: the message reached no queue", transport.ErrPermanent)

// outgoing is a message that is ready for the wire.
type outgoing struct {
	exchange, key string
	mustRoute     bool // reaching no queue is errUnrouted
	amqp091.Publishing

	// event, if set, is encoded only as it is written, so that the broker can start on those before it.
	event *transport.Message
	step  *window.Step
}

func (o *outgoing) size() int {
	if o.event != nil {
		return len(o.event.Body)
	}
	return len(o.Body)
}

// laneSlot keeps a lane open on a connection: the broker closes a channel to refuse a message.
type laneSlot struct {
	link     *link
	returned func(amqp091.Return) // may be nil

	mu   sync.Mutex
	lane *lane
}

// open returns the slot's lane, which may still be opening. That takes two round trips, which a caller who
// knows of the need can spend on other things.
func (s *laneSlot) open() *lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lane == nil || s.lane.broken() {
		s.lane = &lane{link: s.link, ready: make(chan struct{}), ended: make(chan struct{}), barrier: make(chan struct{})}
		go s.lane.run(s.returned)
	}
	return s.lane
}

func (s *laneSlot) get(ctx context.Context) (*lane, error) {
	l := s.open()
	if !pace.Closed(l.ready) {
		progress.Follow(ctx, s.link.socket.SoFar()) // it opens behind what other lanes have written
	}
	if !pace.Wait(ctx, l.ready) {
		return nil, event.Interrupted(ctx)
	}
	if l.ch == nil {
		return nil, event.Unavailable(l.cause)
	}
	return l, nil
}

func (s *laneSlot) sendOne(ctx context.Context, out outgoing) error {
	l, err := s.get(ctx)
	if err != nil {
		return event.NotSent(err)
	}
	errs := make([]error, 1)
	l.send(ctx, nil, []outgoing{out}, errs)
	return errs[0]
}

// discard closes the slot's lane in the background.
func (s *laneSlot) discard() {
	if l := s.lane; l != nil {
		go func() {
			if <-l.ready; l.ch != nil {
				_ = l.ch.Close()
			}
		}()
	}
}

// lane is a channel in confirm mode.
type lane struct {
	link    *link
	ready   chan struct{} // closed once ch is set, or cause says why it never will be
	ch      *amqp091.Channel
	ended   chan struct{} // closed once cause is set
	cause   error
	barrier chan struct{} // a send succeeds only between two returned messages
	watches watches

	way        window.Way
	unanswered atomic.Int64              // bytes of bodies that calls are waiting on
	nacked     atomic.Pointer[time.Time] // when it last had a nack
}

func (l *lane) broken() bool { return pace.Closed(l.ready) && (l.ch == nil || l.ch.IsClosed()) }

func (l *lane) run(returned func(amqp091.Return)) {
	defer close(l.ended)
	ch, err := l.link.conn.Channel()
	if err == nil {
		err = ch.Confirm(false) // with nowait the client still waits, for an answer that never comes
	}
	if err != nil {
		l.cause = err
		close(l.ready)
		return
	}
	closes := ch.NotifyClose(make(chan *amqp091.Error, 1))
	// The client stalls the whole connection on a return that nobody reads.
	returns := ch.NotifyReturn(make(chan amqp091.Return))
	l.ch = ch
	close(l.ready)
	for {
		select {
		case r, open := <-returns:
			if !open {
				l.cause = l.link.explain(closeCause(<-closes))
				return
			}
			if !l.watches.note(r) && returned != nil {
				returned(r)
			}
		case <-l.barrier:
		}
	}
}

func (l *lane) whyStopped(ctx context.Context) error {
	if !pace.Wait(ctx, l.ended) {
		return event.Interrupted(ctx)
	}
	return event.Unavailable(l.cause)
}

// refusal returns the broker's answer if err says that it closed the channel over some message.
func refusal(err error) error {
	if refusedWith(err, amqp091.AccessRefused) || refusedWith(err, amqp091.PreconditionFailed) {
		reply, _ := errors.AsType[*amqp091.Error](err)
		return classify(reply)
	}
	return nil
}
