package verdict

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

type excusedKey struct{}

// Within runs an attempt with a context that ends after d; 0 is no limit.
//
// A call that is made with an ended context fails as unavailable, which costs no attempt, so a handler that always
// overruns would come back for ever. Within makes such an error count, unless it is [Excused].
func Within(ctx context.Context, d time.Duration, attempt func(context.Context) error) error {
	if d == 0 {
		return attempt(ctx)
	}
	excused, nested := ctx.Value(excusedKey{}).(*atomic.Bool)
	if !nested {
		excused = new(atomic.Bool)
		ctx = context.WithValue(ctx, excusedKey{}, excused)
	}
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	err := attempt(ctx)
	if ctx.Err() != nil && !excused.Load() && errors.Is(err, context.DeadlineExceeded) && errors.Is(err, transport.ErrUnavailable) {
		return Late(err)
	}
	return err
}

// Excused returns err, the result of a call that began in time. If that is a failure, the handler's time may have
// gone on waiting for a broker or a database.
func Excused(ctx context.Context, err error) error {
	if err != nil {
		if excused, limited := ctx.Value(excusedKey{}).(*atomic.Bool); limited {
			excused.Store(true)
		}
	}
	return err
}

// InTime makes a call that needs a broker or a database. Its failure is excused if ctx had not ended before it, and
// is late otherwise.
func InTime(ctx context.Context, call func() error) error {
	late := ctx.Err() != nil
	err := call()
	if late && err != nil {
		return Late(err)
	}
	return Excused(ctx, err)
}

// Late makes err match [event.ErrLate], and leaves its text as it is.
func Late(err error) error { return lateError{err} }

type lateError struct{ error }

func (e lateError) Unwrap() error        { return e.error }
func (e lateError) Is(target error) bool { return target == event.ErrLate }
