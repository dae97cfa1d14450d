package buffer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Config sets a buffer's bounds and behaviour. The zero value is the safe default.
type Config struct {
	// Store, if set, keeps buffered events through a restart, and "buffered" then means stored. The buffer
	// owns it. It changes the defaults to 10,000,000 events, 1 GiB, no MaxAge and [Reject], and implies
	// FromStart.
	Store Store

	// Size is the most events buffered. Unset is 1,000. new(0) turns buffering off: Publish then returns the
	// broker's own answer, and nothing is ever buffered or dropped.
	Size *int

	// MaxBytes is the most bytes buffered, by [transport.Message.Size]. Unset is 64 MiB.
	MaxBytes int

	// MaxAge is how long an event is buffered before it is dropped. Unset is 5 minutes; [Forever] is no
	// limit. It does not set the event's own ExpiresAt.
	MaxAge time.Duration

	// WhenFull is what Publish does when the buffer is full and the broker is unavailable. While the broker
	// is connected, Publish always waits for room. Unset is [DropOldest].
	WhenFull Overflow

	// Wait is how long the oldest event may go unconfirmed before Publish stops waiting for confirms and
	// returns nil for buffered events. Unset is 1 second.
	Wait time.Duration

	// SendTimeout is how long a batch of up to 4 MiB may make no progress before the broker counts as
	// unavailable and the batch is sent again. With Holdfast's transports, sending bytes and receiving
	// confirms both count as progress; with any other publisher, it bounds the whole call. Unset is 30
	// seconds.
	SendTimeout time.Duration

	// Async makes Publish return as soon as its events are queued.
	Async bool

	// FromStart buffers events even if the broker has never been reached. Without it, Publish returns the
	// connection's error until then, so that a wrong address or password shows at once.
	FromStart bool

	// OnDrop is called for each accepted event that will not be sent, in order, on one goroutine of
	// its own. It may publish, but must not call Flush or Close.
	OnDrop func(Drop)

	// Logger gets a warning for each drop. Unset is [slog.Default].
	Logger *slog.Logger
}

// Forever is the [Config.MaxAge] that keeps events for as long as the buffer is open.
const Forever time.Duration = -1

// Overflow is what happens to a new event when the buffer is full and the broker is unavailable.
type Overflow int

// The overflow policies.
const (
	DropOldest Overflow = iota + 1 // make room by dropping the oldest buffered events
	Reject                         // fail the new event with ErrFull
	Block                          // wait for room, or for the context to end
)

// Validate returns an error that names each invalid setting.
func (c Config) Validate() error {
	var errs []error
	for _, s := range []struct {
		name     string
		value    any
		set, bad bool
	}{
		{"MaxBytes", c.MaxBytes, c.MaxBytes != 0, c.MaxBytes < 0},
		{"MaxAge", c.MaxAge, c.MaxAge != 0, c.MaxAge < Forever},
		{"WhenFull", c.WhenFull, c.WhenFull != 0, c.WhenFull < 0 || c.WhenFull > Block},
		{"Wait", c.Wait, c.Wait != 0, c.Wait < 0},
		{"SendTimeout", c.SendTimeout, c.SendTimeout != 0, c.SendTimeout < 0},
		{"Store", nil, c.Store != nil, false},
		{"Async", c.Async, c.Async, false},
		{"FromStart", c.FromStart, c.FromStart, false},
	} {
		switch {
		case s.bad:
			errs = append(errs, fmt.Errorf("buffer: %s is %v, which is out of range", s.name, s.value))
		case s.set && c.Size != nil && *c.Size == 0:
			errs = append(errs, fmt.Errorf("buffer: %s is set, but Size 0 turns buffering off; leave one of them unset", s.name))
		}
	}
	if c.Size != nil && *c.Size < 0 {
		errs = append(errs, fmt.Errorf("buffer: Size is %d; it cannot be negative", *c.Size))
	}
	return errors.Join(errs...)
}

func (c Config) withDefaults() Config {
	if c.Store != nil {
		c.Size, c.MaxBytes = cmp.Or(c.Size, new(10_000_000)), cmp.Or(c.MaxBytes, 1<<30)
		c.MaxAge, c.WhenFull, c.FromStart = cmp.Or(c.MaxAge, Forever), cmp.Or(c.WhenFull, Reject), true
	}
	c.WhenFull = cmp.Or(c.WhenFull, DropOldest)
	c.Size = new(*cmp.Or(c.Size, new(1000)))
	c.MaxBytes = cmp.Or(c.MaxBytes, 64<<20)
	c.MaxAge = cmp.Or(c.MaxAge, 5*time.Minute)
	c.Wait = cmp.Or(c.Wait, time.Second)
	c.SendTimeout = cmp.Or(c.SendTimeout, 30*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}
