package verdict

import "context"

// Sequel is the context of an attempt whose delivery an engine will settle. It answers [SequelKey] with itself.
type Sequel interface {
	// Then has f called once, with what became of the delivery.
	Then(f func(Outcome))
}

// SequelKey is the context key of a [Sequel].
type SequelKey struct{}

// Then lets a link record what really follows from a failed attempt. That can differ from the verdict in err: a
// copy may not be stored, and a breaker may spare the event. Outside an engine, f is given the verdict at once.
func Then(ctx context.Context, err error, attempt int, f func(Outcome)) {
	if err != nil {
		if sequel, ok := ctx.Value(SequelKey{}).(Sequel); ok {
			sequel.Then(f)
			return
		}
	}
	f(Of(err, attempt))
}
