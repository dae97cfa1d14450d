package amqp

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/oversee"
)

const absenceLasts = 2 * time.Minute

// absences remembers the queues that a poll did not find. Most groups lack several, and the broker logs an error for each miss.
type absences struct {
	mu     sync.Mutex
	since  time.Time
	queues map[string]error
}

// lookForRare is [visit.look] for a queue that comes only with a change of the group's shape.
func (v *visit) lookForRare(ctx context.Context, queue string) (amqp091.Queue, error) {
	if err := v.link.checkAskable(object{queueObject, queue}); err != nil {
		return amqp091.Queue{}, err
	}
	if !oversee.IsPolling(ctx) {
		return v.look(ctx, queue)
	}
	known := &v.session.absences
	known.mu.Lock()
	if time.Since(known.since) > absenceLasts || len(known.queues) >= maxDeclared {
		known.since, known.queues = time.Now(), map[string]error{}
	}
	missing := known.queues[queue]
	known.mu.Unlock()
	if missing != nil {
		return amqp091.Queue{}, missing
	}
	q, err := v.look(ctx, queue)
	if errors.Is(err, errNoQueue) {
		known.mu.Lock()
		defer known.mu.Unlock()
		known.queues[queue] = err
	}
	return q, err
}
