// Package oversee is what operators' tools ask of Holdfast's own transports, beyond [transport.Admin]. Another transport
// works without any of it.
package oversee

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Host is a [transport.Admin] through which the operators' tools of a namespace exchange notes.
type Host interface {
	// Convene is [transport.Coordinator.Join] for them. It connects if need be, and makes no object of any group.
	Convene(ctx context.Context, receive func(note []byte)) (transport.Broadcast, error)
}

// Dater is a [transport.Admin] that can tell the age of a backlog.
type Dater interface {
	// Oldest returns when the broker stored the oldest event of a group's backlog. It is the zero time if there is none. It
	// fails with [transport.ErrUnsupported] if that cannot be known of this group.
	Oldest(ctx context.Context, group string) (time.Time, error)
}

type (
	pollKey  struct{}
	sweepKey struct{}
)

// Polling marks calls of [transport.Admin.Inspect] that are repeated for long. A transport may then go by what it has found
// of a group's shape in the last minutes.
func Polling(ctx context.Context) context.Context { return context.WithValue(ctx, pollKey{}, true) }

// IsPolling reports whether ctx comes from [Polling].
func IsPolling(ctx context.Context) bool { return ctx.Value(pollKey{}) != nil }

// Manners are those of a sweep on a broker where it hides dead letters from everybody else. A sweep that has them tells
// others how many it hides.
type Manners struct {
	// GiveWay, if set, is called when another sweep waits, and should end this one soon. It must not block. A sweep that
	// gives way asks no other to.
	GiveWay func()
}

// WithManners returns the context for a [transport.Admin.Sweep] that has them.
func WithManners(ctx context.Context, m Manners) context.Context {
	return context.WithValue(ctx, sweepKey{}, m)
}

// MannersOf returns what [WithManners] has set.
func MannersOf(ctx context.Context) (m Manners, set bool) {
	m, set = ctx.Value(sweepKey{}).(Manners)
	return m, set
}
