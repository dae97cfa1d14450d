package event

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/transport"
)

// ErrClosed is the outcome of a message that was published after Close.
var ErrClosed = NotSent(transport.ErrClosed)

// ErrSettled is the result of settling a delivery twice.
var ErrSettled = fmt.Errorf("%w: the delivery is already settled", transport.ErrPermanent)

// ErrDenied is [transport.ErrPermanent] for want of a right, which an operator can grant. A caller who
// waits is refused, and the buffer keeps an event that it already holds.
var ErrDenied = fmt.Errorf("%w", transport.ErrPermanent)

// ErrValidation marks a value that its topic's validation refused.
var ErrValidation = errors.New("validation failed")

// ErrLate marks a call whose context had ended before the call, which says nothing of the broker.
var ErrLate = errors.New("the context had ended before Publish was called")

// Unavailable puts cause in the class [transport.ErrUnavailable], unless it is there already or is
// [transport.ErrClosed].
func Unavailable(cause error) error {
	if errors.Is(cause, transport.ErrUnavailable) || errors.Is(cause, transport.ErrClosed) {
		return cause
	}
	return fmt.Errorf("%w: %w", transport.ErrUnavailable, cause)
}

// Interrupted is the error of a call whose context ended before the broker answered.
func Interrupted(ctx context.Context) error { return Unavailable(ctx.Err()) }

// NotSent adds to err that the message did not reach the broker.
func NotSent(err error) error {
	if errors.Is(err, transport.ErrNotSent) {
		return err
	}
	return fmt.Errorf("%w (%w)", err, transport.ErrNotSent)
}

// MayArrive adds to err that the message may have reached the broker.
func MayArrive(err error) error { return fmt.Errorf("%w (the event may still arrive)", err) }

// AfterUnknown adds to err, the failure of a message's last attempt, that an earlier attempt had an
// unknown outcome. The result matches all that err does, except [transport.ErrNotSent].
func AfterUnknown(err error) error { return &afterUnknownError{last: err} }

type afterUnknownError struct{ last error }

func (e *afterUnknownError) Error() string {
	return e.last.Error() + "; an earlier attempt may have arrived"
}

func (e *afterUnknownError) Is(target error) bool {
	return target != transport.ErrNotSent && errors.Is(e.last, target)
}

func (e *afterUnknownError) As(target any) bool { return errors.As(e.last, target) }
func (*afterUnknownError) MayHaveArrived() bool { return true }

// NoSubscriber is the outcome of a message that had to reach a group, and reached none.
func NoSubscriber(topic string) error {
	return fmt.Errorf("%w: no group is subscribed to %q", transport.ErrPermanent, topic)
}

// NoGroup is the error of looking into a group that the broker does not have.
func NoGroup(name string) error {
	return fmt.Errorf("%w: %w: %q", transport.ErrPermanent, transport.ErrNoGroup, name)
}

// InUse is the error of a change that a group's members or events stand in the way of. The text says what does.
func InUse(format string, args ...any) error {
	return fmt.Errorf("%w: %w: %s", transport.ErrPermanent, transport.ErrInUse, fmt.Sprintf(format, args...))
}
