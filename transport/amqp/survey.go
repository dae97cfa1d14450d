package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

const (
	// probeLifetime is how long a probe's answer is trusted. A policy can be set at any time.
	probeLifetime = time.Minute
	probePatience = 5 * time.Second

	// maxExits bounds the quorum queues that one session makes for routing keys.
	maxExits = 1000
)

// survey is what a session has found out about the ladder.
type survey struct {
	oldWayOnly atomic.Bool // the broker refuses all that the first release did not declare

	turn         *semaphore.Weighted // guards the rest
	probedAt     time.Time
	keysReplaced bool
	exits        map[string]bool // by routing key
}

func newSurvey() *survey { return &survey{turn: semaphore.NewWeighted(1), exits: map[string]bool{}} }

// needsExit reports whether an event would lose its routing key in the ladder, to a policy's
// dead-letter-routing-key. An exit is a queue, so they are not made in any case.
func (s *session) needsExit(ctx context.Context, key string) (bool, error) {
	found := s.survey
	if found.turn.Acquire(ctx, 1) != nil {
		return false, event.Interrupted(ctx)
	}
	defer found.turn.Release(1)
	if time.Since(found.probedAt) > probeLifetime {
		switch replaced, err := s.probe(ctx); {
		case err == nil:
			found.keysReplaced = replaced
		case errors.Is(err, transport.ErrUnavailable) && (found.probedAt.IsZero() || ctx.Err() != nil):
			return false, err
		default: // the last answer stands, and a limit that leaves no room for a probe stops nothing
			s.t.hub.Notice(fmt.Sprintf("cannot find out whether a policy sets dead-letter-routing-key, which loses delayed events: %v", err))
		}
		found.probedAt = time.Now()
	}
	if !found.keysReplaced {
		return false, nil
	}
	if !found.exits[key] && len(found.exits) == maxExits {
		return false, fmt.Errorf("%w: a policy sets dead-letter-routing-key on %q, so delayed events need a queue for each routing key, and have %d already",
			transport.ErrPermanent, s.ladder().sink(), maxExits)
	}
	found.exits[key] = true
	return true, nil
}

// probe sends a message through the sink, which like a level has no routing key of its own to give, and reports
// whether it came out with another.
func (s *session) probe(ctx context.Context) (replaced bool, err error) {
	l := s.ladder()
	inbox := object{queueObject, l.name("probe." + s.id)}
	var deliveries <-chan amqp091.Delivery
	p := s.newPipeline(s.publishing)
	defer p.close()
	err = p.apply(ctx, s.t.cfg.steps(func(b *builder) {
		b.add(step{object: inbox, id: "declare", private: true, send: func(ch *amqp091.Channel, noWait bool) error {
			// Auto-delete, so that it goes with the channel.
			_, err := ch.QueueDeclare(inbox.name, false, true, true, noWait, amqp091.Table{"x-queue-type": string(Classic)})
			return err
		}})
		b.bindQueue(inbox.name, byHeader(l.sink(), targetHeader, inbox.name))
		b.add(step{object: inbox, id: "send", private: true, send: func(ch *amqp091.Channel, _ bool) (err error) {
			if deliveries, err = ch.Consume(inbox.name, "", true, true, false, false, nil); err != nil {
				return err
			}
			return ch.Publish(l.out(), inbox.name, false, false, amqp091.Publishing{Headers: amqp091.Table{targetHeader: inbox.name}})
		}})
	}))
	if err == nil {
		select {
		case d, open := <-deliveries:
			if open {
				return d.RoutingKey != inbox.name, nil
			}
		case <-time.After(probePatience):
		case <-ctx.Done():
			return false, event.Interrupted(ctx)
		}
		s.forgetDeclared() // a part of its way may have been deleted
		err = event.Unavailable(errors.New("it did not come back"))
	}
	return false, fmt.Errorf("send a test message through %q: %w", l.sink(), err)
}
