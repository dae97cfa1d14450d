package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

const (
	// movePage is how many messages a move holds unacknowledged, and so how many may come twice if it is cut short.
	movePage = 2048

	// A move sends this many copies, or bytes, before it waits for their confirms.
	moveBatch, moveBytes = 256, 4 << 20

	// leaveTime is how long the broker may go on counting a consumer that has closed.
	leaveTime = 3 * time.Second
)

// conduit is the exchange that moved messages go by, so that they keep their routing keys.
func (g *group) conduit() string { return g.name("moving") }

// move is the messages of one queue on their way to the end of another. Each leaves once its copy is confirmed.
type move struct {
	*visit
	from, to string
	events   bool // they are for members to handle, and not dead letters or waiting retries
}

// run returns once the queue is empty. It is fine if there is none.
func (m move) run(ctx context.Context) error {
	q, err := m.awaitIdle(ctx)
	if errors.Is(err, errNoQueue) {
		return nil
	}
	if err == nil {
		err = m.aim(ctx)
	}
	for empty := false; err == nil && !empty; {
		if empty, err = m.page(ctx, min(q.Messages, movePage)); err == nil && !empty {
			q, err = m.look(ctx, m.from)
		}
	}
	if err != nil {
		return fmt.Errorf("move %q to %q: %w", m.from, m.to, err)
	}
	return nil
}

// aim has the conduit lead to the destination alone.
func (m move) aim(ctx context.Context) error {
	if m.aimedAt == m.to {
		return nil
	}
	if err := m.remove(ctx, object{exchangeObject, m.conduit()}); err != nil {
		return err
	}
	m.aimedAt = m.to // after a failure, the visit ends
	return m.apply(ctx, func(b *builder) {
		b.exchange(m.conduit(), Fanout, nil)
		b.shunAlternate(Binding{Exchange: m.conduit()})
		b.bindQueue(m.to, Binding{Exchange: m.conduit()})
	})
}

// awaitIdle waits until no consumer could hold some of the messages.
func (m move) awaitIdle(ctx context.Context) (amqp091.Queue, error) {
	for began := time.Now(); ; {
		q, err := m.look(ctx, m.from)
		switch {
		case err != nil || q.Consumers == 0:
			return q, err
		case time.Since(began) > leaveTime:
			return q, event.InUse("the queue has a consumer")
		case !pace.Sleep(ctx, settledPoll):
			return q, event.Interrupted(ctx)
		}
	}
}

// page moves size messages. A busy queue says that it has none, so for a size of 0 it adds an end mark, and reports
// whether that was the first to come.
func (m move) page(ctx context.Context, size int) (empty bool, err error) {
	p, err := openPage(ctx, m.visit, m.from, max(size, 1))
	if err != nil {
		return false, err
	}
	defer p.skipRest()
	defer func() { _ = p.ch.Close() }() // which gives back what is left
	end := endMark(m.from)
	if size == 0 {
		if err := m.send(ctx, []outgoing{end}); err != nil && !errors.Is(err, errNacked) { // a full queue has something to come
			return false, err
		}
	}
	var done []uint64
	var batch []outgoing
	for bytes := 0; ; {
		next, err := p.next(ctx)
		if err != nil {
			return false, err
		}
		if next == nil || len(batch) == moveBatch || bytes > moveBytes {
			if err := m.send(ctx, batch); err != nil {
				return false, err
			}
			batch, bytes = nil, 0
		}
		if next == nil {
			err := p.remove(done)
			return empty || size == 0 && p.count == 0, err
		}
		switch copied := m.copy(&next.raw); {
		case isEnd(&next.raw):
			empty = next.raw.MessageId == end.MessageId
		case headerSize(copied.Publishing) <= m.session.frameSize():
			batch, bytes = append(batch, copied), bytes+next.size
		case !m.events:
			return false, fmt.Errorf("%w: the headers of message %q leave no room for a copy; remove it, and repeat the change", transport.ErrPermanent, next.raw.MessageId)
		default:
			m.session.t.hub.Problem(fmt.Errorf("the broker dead-letters message %q from queue %q as it is: %w", next.raw.MessageId, m.from, errUncopyable))
			_ = p.ch.Reject(next.raw.DeliveryTag, false) // a failure shows in the commit
			continue
		}
		done = append(done, next.raw.DeliveryTag)
	}
}

// copy leaves it to a member to find an event's topic, since an operator does not know where to look.
func (m move) copy(d *amqp091.Delivery) outgoing {
	keepProperties(d)
	delete(d.Headers, returnsHeader)
	delete(d.Headers, "x-acquired-count")
	p := copyOf(d, d.Headers)
	if m.events {
		if p.Headers == nil {
			p.Headers = amqp091.Table{}
		}
		if _, wrapped := p.Headers[exchangeHeader]; !wrapped {
			p.Headers[exchangeHeader] = d.Exchange
		}
		if p.Priority > 0 { // a quorum queue would let the end mark pass some of these
			p.Headers[priorityHeader], p.Priority = int32(p.Priority), 0
		}
	}
	return outgoing{exchange: m.conduit(), key: d.RoutingKey, mustRoute: true, Publishing: p}
}

// send returns the first failure.
func (v *visit) send(ctx context.Context, outs []outgoing) error {
	progress.Note(ctx)
	ctx, cancel := v.session.unlessBlocked(ctx)
	defer cancel()
	if err := cmp.Or(v.session.sendCopies(ctx, outs)...); err != nil {
		return cmp.Or(refusal(err), v.session.accepting(), err)
	}
	return nil
}
