package saga

import (
	"cmp"
	"context"
	"errors"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/sagas"
)

// Step is a part of a saga whose state is S. [Start], [On], [Late] and [Timer] make them.
//
// A step's function that fails or panics changes nothing, and its event is retried and dead-lettered as any other is.
// It may run again after an outage or a crash, so what it does outside the transaction may be repeated.
type Step[S any] struct{ step sagas.Step }

// Start is the step that begins an instance, whose ID is what key returns. Its state is then the zero S. A saga has one or
// more. An ID is up to 255 bytes of text.
func Start[S, E any](topic eventbus.Topic[E], key func(E) string, f func(context.Context, *Instance[S], E) error) Step[S] {
	return eventStep(sagas.Start, topic, key, f)
}

// On is the step for an event of a running instance, whose ID is what key returns. An event that comes before the start
// is kept, and applied right after it.
func On[S, E any](topic eventbus.Topic[E], key func(E) string, f func(context.Context, *Instance[S], E) error) Step[S] {
	return eventStep(sagas.On, topic, key, f)
}

// Late is the step for an event whose instance has finished, such as a payment to refund. The topic's Start or On step
// finds the instance, which stays finished. Without a Late step, such an event goes to dead letters.
func Late[S, E any](topic eventbus.Topic[E], f func(context.Context, *Instance[S], E) error) Step[S] {
	return eventStep(sagas.Late, topic, func(E) string { return "" }, f)
}

// Timer is the step for the timer of that name, which [Instance.After] sets.
func Timer[S any](name string, f func(context.Context, *Instance[S]) error) Step[S] {
	s := sagas.Step{Kind: sagas.Timer, Name: name, Err: sagas.CheckName("the timer's name", name), Fire: withInstance(f)}
	if f == nil {
		s.Err = errNilFunction
	}
	return Step[S]{s}
}

var errNilFunction = errors.New("a function is nil")

// decodedKey finds the variable into which a topic's route decodes an event.
type decodedKey struct{}

func eventStep[S, E any](kind sagas.Kind, topic eventbus.Topic[E], key func(E) string, f func(context.Context, *Instance[S], E) error) Step[S] {
	s := sagas.Step{Kind: kind, Name: topic.Name(), Route: topic.Route(nil)}
	if s.Err = cmp.Or(topic.Schema().Err, (&eventbus.Message{Topic: s.Name}).Validate()); key == nil || f == nil {
		s.Err = errNilFunction
	}
	decode := topic.Route(func(ctx context.Context, e E) error {
		*ctx.Value(decodedKey{}).(*E) = e
		return nil
	}).Handler
	s.Read = func(ctx context.Context, m *eventbus.Message) (string, sagas.Run, error) {
		var e E
		if err := decode(context.WithValue(ctx, decodedKey{}, &e), m); err != nil {
			return "", nil, err
		}
		return key(e), withInstance(func(ctx context.Context, in *Instance[S]) error { return f(ctx, in, e) }), nil
	}
	return Step[S]{s}
}

func withInstance[S any](f func(context.Context, *Instance[S]) error) sagas.Run {
	return func(ctx context.Context, turn *sagas.Turn) error {
		in := &Instance[S]{ID: turn.ID(), turn: turn}
		return turn.WithState(&in.State, func() error { return f(ctx, in) })
	}
}
