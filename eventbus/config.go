package eventbus

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// Config sets up a bus. The zero value is the safe default.
type Config struct {
	// Service names this program. It is the Source of its events, and part of its default groups.
	Service string

	// Buffer says how events are buffered while the broker is unavailable.
	Buffer buffer.Config

	// Lifetime sets the ExpiresAt of each event that has none. Unset, events do not expire.
	Lifetime time.Duration

	// Retry is the retry policy. A subscription can override either of its fields.
	Retry RetryPolicy

	// PublishMiddleware runs, in order, on each Publish call. It is given copies of the caller's
	// messages, with ID, Time and Source filled in and Headers never nil, and may change them.
	PublishMiddleware []PublishMiddleware

	// HandleMiddleware runs, in order, around every handler, inside retry and recover.
	HandleMiddleware []HandleMiddleware

	// Payload, if set, compresses, encrypts or stores bodies after PublishMiddleware, and undoes that before
	// HandleMiddleware. It also covers requests and replies.
	Payload Packer

	// Logger is [slog.Default] when unset.
	Logger *slog.Logger

	// LogBodies adds events' bodies to the log, redacted.
	LogBodies bool

	// Watchers record what happens to each event. Packages eventlog and otel have one each.
	Watchers []Watcher

	// Redact says what to hide from the log, the watchers and the causes of dead letters.
	Redact redact.Policy

	// CloseTimeout bounds a Close or Stop whose context has no deadline. Unset is 30 seconds.
	CloseTimeout time.Duration
}

func (c Config) validate(can transport.Capabilities) error {
	errs := []error{c.Buffer.Validate(), validateRetry(c.Retry, can), c.Redact.Validate(), packing.Check(c.Payload)}
	if c.Service != "" {
		// The name must be good for a group, and "@" keeps two services' default groups apart.
		group := transport.Subscription{Group: c.Service, Topics: []string{"#"}, Prefetch: 1}
		if group.Validate() != nil || strings.Contains(c.Service, "@") {
			errs = append(errs, fmt.Errorf(`the Service %.255q must be at most 255 bytes, with no "@", spaces or invisible characters`, c.Service))
		}
	}
	if c.Lifetime < 0 {
		errs = append(errs, fmt.Errorf("the Lifetime is %v; it cannot be negative", c.Lifetime))
	}
	if c.CloseTimeout < 0 {
		errs = append(errs, fmt.Errorf("CloseTimeout is %v; it cannot be negative", c.CloseTimeout))
	}
	if slices.ContainsFunc(c.PublishMiddleware, func(l PublishMiddleware) bool { return l == nil }) {
		errs = append(errs, errors.New("PublishMiddleware has a nil entry; remove it"))
	}
	if slices.ContainsFunc(c.HandleMiddleware, isNilLink) {
		errs = append(errs, errors.New("HandleMiddleware has a nil entry; remove it"))
	}
	if slices.Contains(c.Watchers, nil) {
		errs = append(errs, errors.New("one of the Watchers is nil"))
	}
	return errors.Join(errs...)
}

func isNilLink(l HandleMiddleware) bool { return l == nil }

func validateRetry(p RetryPolicy, can transport.Capabilities) error {
	for i, d := range p.Delays {
		if d > can.MaxDelay {
			return fmt.Errorf("%w: Retry.Delays[%d] is %v; this transport's longest delay is %v; shorten the delay", ErrUnsupported, i, d, can.MaxDelay)
		}
	}
	return p.Validate()
}
