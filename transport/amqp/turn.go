package amqp

import (
	"context"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

// Readings of one queue take turns, since each hides from the others what it holds. The lock is an exclusive queue,
// which goes with its connection. An account may lack the right to make one, so every reading also waits until the
// dead-letter queue has no consumer, and backs off if another began at the same moment.

// turnHeartbeats is how long a reading waits behind another that makes no progress. The broker drops a silent
// connection within three.
const turnHeartbeats = 10

var errTaken = errors.New("it is another's turn")

// takeTurn returns a reading with its first page open, or with none if there are no dead letters.
func (a admin) takeTurn(ctx context.Context, group string) (*reading, error) {
	r, err := a.openReading(ctx, group)
	if err != nil {
		return nil, err
	}
	if err := r.awaitTurn(ctx); err != nil {
		r.close(ctx)
		return nil, err
	}
	return r, nil
}

func (r *reading) awaitTurn(ctx context.Context) error {
	waiting, cancel := progress.WithTimeout(ctx, turnHeartbeats*r.session.node.heartbeat)
	defer cancel()
	var before amqp091.Queue
	for pauses, waited := pace.Backoff(), false; ; waited = true {
		q, err := r.tryTurn(ctx)
		if !errors.Is(err, errTaken) && (err == nil || !waited || ctx.Err() == nil) {
			return err
		}
		r.askForTurn(ctx)
		if q != before {
			before = q
			progress.Note(waiting)
		}
		if !pace.Sleep(waiting, pauses.NextBackOff()) {
			return fmt.Errorf("another listing, replay or consumer is reading %q: %w", r.deadQueue(), event.Interrupted(waiting))
		}
	}
}

// tryTurn returns what it saw of the queue, with errTaken too.
func (r *reading) tryTurn(ctx context.Context) (amqp091.Queue, error) {
	locking := r.lock(ctx)
	q, err := r.lookAtDead(ctx)
	if err == nil && q.Messages == 0 && q.Consumers == 0 { // which a busy queue says too
		q, err = r.lookAtDead(ctx)
	}
	switch {
	case err != nil:
		return q, err
	case locking != nil:
		return q, locking
	case q.Consumers > 0:
		return q, errTaken
	}
	r.left = q.Messages
	if r.total.Store(int64(r.left)); r.left > 0 {
		if err := r.hangBell(ctx); err != nil {
			return q, err
		}
	}
	if err := r.step(ctx, r.turnPage); err != nil || r.newest() == nil {
		return q, err
	}
	if now, err := r.lookAtDead(ctx); err != nil || now.Consumers <= 1 {
		return q, err
	}
	// The other reading may take this one's letter at once, so there is nothing to wait for.
	return q, r.step(ctx, func() error {
		p := r.newest()
		r.pages = nil
		_ = p.ch.Close() // which gives it back either way
		p.skipRest()
		return errTaken
	})
}

// lock returns nil if the connection has the lock, or may not make one.
func (r *reading) lock(ctx context.Context) error {
	if r.lockless || r.cfg.Topology != Declare {
		return nil
	}
	name := r.name("sweep")
	err := r.link.declare(ctx, func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclare(name, false, false, true, false, amqp091.Table{"x-queue-type": string(Classic)})
		return err
	})
	switch {
	case refusedWith(err, amqp091.ResourceLocked):
		return errTaken
	case errors.Is(err, transport.ErrPermanent), refusedWith(err, amqp091.NotFound): // no right, a limit on queues, or a lock on a dead node
		r.lockless = true
		return nil
	}
	return err
}
