package amqp

import (
	"cmp"
	"context"
	"slices"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/progress"
)

// deleters is how many channels delete at once.
const deleters = 8

// remove deletes what the scratch transport's sessions have declared. Exclusive queues went with its connections.
func (e *examination) remove(ctx context.Context) (left []string, err error) {
	made := []object{{exchangeObject, e.scratch.cfg.Namespace}} // a session that failed to open may have made it
	e.mu.Lock()
	for _, s := range e.sessions {
		made = append(made, s.declaredObjects()...)
	}
	e.mu.Unlock()
	slices.SortFunc(made, func(a, b object) int { return cmp.Compare(a.String(), b.String()) })
	made = slices.Compact(made)

	// What fails is tried again one at a time, in case the account may not have so many channels.
	for _, channels := range []int{deleters, 1} {
		if err = e.connect(ctx, func(l *link, _ node) (err error) {
			made, err = deleteAll(ctx, l, made, channels)
			return err
		}); err == nil {
			return nil, nil
		}
	}
	for _, o := range made {
		left = append(left, o.String())
	}
	return left, err
}

// deleteAll returns the objects that it could not delete, and the first reason.
func deleteAll(ctx context.Context, l *link, objects []object, channels int) (left []object, err error) {
	failed := make([]bool, len(objects))
	var deleting errgroup.Group
	deleting.SetLimit(channels)
	for i, o := range objects {
		deleting.Go(func() error {
			err := o.delete(ctx, l)
			failed[i] = err != nil
			progress.Note(ctx)
			return err
		})
	}
	err = deleting.Wait()
	for i, o := range objects {
		if failed[i] {
			left = append(left, o)
		}
	}
	return left, err
}

func (o object) delete(ctx context.Context, l *link) error {
	err := l.declare(ctx, func(ch *amqp091.Channel) error {
		if o.kind == exchangeObject {
			return ch.ExchangeDelete(o.name, false, false)
		}
		_, err := ch.QueueDelete(o.name, false, false, false)
		return err
	})
	// To declare takes the same right as to delete, so what is refused here was most likely never made.
	if isMissing(err) || refusedWith(err, amqp091.AccessRefused) && o.absent(ctx, l) {
		return nil
	}
	return err
}

// absent reports whether o is not there, as far as the account may ask.
func (o object) absent(ctx context.Context, l *link) bool {
	err := l.declare(ctx, func(ch *amqp091.Channel) error { return o.check().send(ch, false) })
	return isMissing(err) || refusedWith(err, amqp091.AccessRefused)
}
