package transport

import (
	"errors"
	"fmt"
	"slices"
)

// The classes of error. Each error from a transport matches one of them with [errors.Is], and wraps the client's
// own error where there is one. The buffer treats an error with no class as ErrUnavailable.
var (
	// ErrUnavailable means that the broker is down, blocked or did not answer in time. Trying again
	// may work.
	ErrUnavailable = errors.New("broker unavailable")

	// ErrQuota means that a queue or stream is full. Later messages work once there is room.
	ErrQuota = errors.New("quota exceeded")

	// ErrPermanent means that this message or request is invalid, too large or denied. Trying again
	// will not help, and others are not affected.
	ErrPermanent = errors.New("refused")

	// ErrClosed means that Close was called.
	ErrClosed = errors.New("closed")

	// ErrUnsupported means that this transport cannot do what was asked.
	ErrUnsupported = errors.New("not supported")
)

// ErrNotSent is wrapped together with the class when a message certainly did not reach the broker.
var ErrNotSent = errors.New("not sent")

// MayHaveArrived reports whether a message whose publish failed with err may still reach a subscriber. For a
// [*BatchError] it reports whether any of the failed messages may. An error that covers several attempts can give
// the answer itself, with a method MayHaveArrived() bool.
func MayHaveArrived(err error) bool {
	if batch, ok := errors.AsType[*BatchError](err); ok {
		return slices.ContainsFunc(batch.Errs, MayHaveArrived)
	}
	if e, ok := errors.AsType[arrivalError](err); ok {
		return e.MayHaveArrived()
	}
	return err != nil && !errors.Is(err, ErrNotSent) && !errors.Is(err, ErrPermanent) && !errors.Is(err, ErrUnsupported)
}

type arrivalError interface {
	error
	MayHaveArrived() bool
}

// BatchError is the outcome of each message of a Publish call that did not wholly succeed.
type BatchError struct {
	// Errs has one entry per message, in order; nil is success.
	Errs []error
}

// Error counts the failures and quotes the first.
func (e *BatchError) Error() string {
	first := slices.IndexFunc(e.Errs, isError)
	if first < 0 {
		return "no message failed"
	}
	return fmt.Sprintf("%d of %d messages failed, first at index %d: %v", len(e.Unwrap()), len(e.Errs), first, e.Errs[first])
}

// Unwrap returns the failures, so that [errors.Is] matches the class of any of them.
func (e *BatchError) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e.Errs), func(err error) bool { return err == nil })
}

// JoinOutcomes turns one outcome per message into Publish's result: nil if none failed, the error
// itself for a single message, and otherwise a [*BatchError].
func JoinOutcomes(errs []error) error {
	switch {
	case !slices.ContainsFunc(errs, isError):
		return nil
	case len(errs) == 1:
		return errs[0]
	}
	return &BatchError{Errs: errs}
}

// Outcomes turns the result of publishing n messages into one outcome per message.
func Outcomes(err error, n int) []error {
	if batch, ok := errors.AsType[*BatchError](err); ok && len(batch.Errs) == n {
		return slices.Clone(batch.Errs)
	}
	return slices.Repeat([]error{err}, n)
}

func isError(err error) bool { return err != nil }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrPermanent, fmt.Sprintf(format, args...))
}
