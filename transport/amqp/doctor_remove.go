package amqp

import (
	"cmp"
	"context"
	"slices"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/progress"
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

	var errs []error
	if err := e.connect(ctx, func(l *link, _ node) error {
		errs = e.deleteAll(ctx, l, made)
		return nil
	}); err != nil {
		errs = slices.Repeat([]error{err}, len(made))
	}
	for i, failure := range errs {
		if failure != nil {
			left, err = append(left, made[i].String()), cmp.Or(err, failure)
		}
	}
	return left, err
}

func (e *examination) deleteAll(ctx context.Context, l *link, objects []object) []error {
	errs := make([]error, len(objects))
	var deleting errgroup.Group
	deleting.SetLimit(deleters)
	for i, o := range objects {
		deleting.Go(func() error {
			errs[i] = o.delete(ctx, l)
			progress.Note(ctx)
			return nil
		})
	}
	_ = deleting.Wait() // errs has them
	return errs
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
