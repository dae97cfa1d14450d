// Package halt keeps the later events of a key from passing one that failed and may be sent again.
package halt

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// Keys is the keys of one publish that have stopped. The zero value has none.
type Keys struct{ stopped map[string]error }

// Stop stops a key because one of its events failed with err. The first failure stays.
func (k *Keys) Stop(key string, err error) {
	if k.stopped == nil {
		k.stopped = map[string]error{}
	}
	if k.stopped[key] == nil {
		k.stopped[key] = Behind(err)
	}
}

// Err returns the outcome of the key's next event, or nil if that may be sent.
func (k *Keys) Err(key string) error { return k.stopped[key] }

// Behind is the outcome of an event that follows one which failed with err. It has err's class and text, but does not
// wrap it: that event may have arrived, and this one cannot.
func Behind(err error) error {
	class := transport.ErrUnavailable
	for _, other := range []error{transport.ErrQuota, transport.ErrClosed, window.ErrAgain} {
		if errors.Is(err, other) {
			class = other
		}
	}
	return fmt.Errorf("%w: %w behind an earlier event of its key, which failed: %s", class, transport.ErrNotSent, err.Error())
}
