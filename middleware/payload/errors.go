package payload

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/transport"
)

// The reasons why a body cannot be unpacked. A bus sends such an event to dead letters as it came.
var (
	ErrTampered   = packing.ErrTampered
	ErrUnknownKey = errors.New("unknown key")
	ErrMissing    = errors.New("the stored body is missing")
	ErrTooLarge   = errors.New("the body is too large")
)

// failure describes an error of a Store or of Keys. That is an outage, unless the error says that it will last.
func failure(what string, err error) error {
	if errors.Is(err, ErrMissing) || errors.Is(err, ErrUnknownKey) || errors.Is(err, transport.ErrPermanent) {
		return fmt.Errorf("%s: %w", what, err)
	}
	return &outageError{what, err}
}

// outageError is [transport.ErrUnavailable], with a text that does not blame the broker.
type outageError struct {
	what string
	err  error
}

func (e *outageError) Error() string   { return fmt.Sprintf("%s: unavailable: %v", e.what, e.err) }
func (e *outageError) Unwrap() []error { return []error{transport.ErrUnavailable, e.err} }
