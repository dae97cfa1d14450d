package amqp

import (
	"context"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
)

// locked runs use while l has the exclusive queue of that name, which goes with the connection too. It does not keep l from
// itself. ctx ends only the wait for another connection's turn, because a call that was given up on could keep the lock.
func (l *link) locked(ctx context.Context, name string, use func() error) error {
	pauses := pace.Backoff()
	pauses.InitialInterval, pauses.MaxInterval = 10*time.Millisecond, 500*time.Millisecond
	for giveUp := time.Now().Add(turnHeartbeats * l.node.heartbeat); ; {
		ch, err := l.channel(context.WithoutCancel(ctx), func(ch *amqp091.Channel) error {
			_, err := ch.QueueDeclare(name, false, false, true, false, amqp091.Table{"x-queue-type": string(Classic)})
			return err
		})
		switch {
		case err == nil:
			err = use()
			_, _ = ch.QueueDelete(name, false, false, false) // if that fails, so has the connection
			_ = ch.Close()
			return err
		case !refusedWith(err, amqp091.ResourceLocked) && !refusedWith(err, amqp091.NotFound): // the second, as its owner lets go
			return err
		case time.Now().After(giveUp):
			return event.Unavailable(fmt.Errorf("another connection keeps the lock %q", name))
		case !pace.Sleep(ctx, pauses.NextBackOff()):
			return fmt.Errorf("another connection has the lock %q: %w", name, event.Interrupted(ctx))
		}
	}
}
