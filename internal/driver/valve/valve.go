// Package valve makes a consumer a [transport.Suspender].
package valve

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// ErrSuspended is why a suspended consumer's claims end.
var ErrSuspended = fmt.Errorf("%w: the consumer was suspended", transport.ErrUnavailable)

// Valve is passed by each goroutine that asks the broker for deliveries. The zero value is open.
type Valve struct {
	mu      sync.Mutex
	flows   map[*flow]struct{}
	resumed chan struct{} // nil while it is open
	changed chan struct{} // closed at the next Suspend or Resume
}

type flow struct {
	cancel context.CancelCauseFunc
	left   chan struct{}
}

// Enter waits until the valve is open, and fails if ctx ends first. The context that it returns ends with ctx, or at
// Suspend. The caller then sees that the broker sends no more, and calls leave. Leaving twice is fine.
func (v *Valve) Enter(ctx context.Context) (open context.Context, leave func(), ok bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for v.resumed != nil {
		resumed := v.resumed
		v.mu.Unlock()
		ok := pace.Wait(ctx, resumed)
		if v.mu.Lock(); !ok {
			return nil, nil, false
		}
	}
	if ctx.Err() != nil {
		return nil, nil, false
	}
	f := &flow{left: make(chan struct{})}
	open, f.cancel = context.WithCancelCause(ctx)
	if v.flows == nil {
		v.flows = map[*flow]struct{}{}
	}
	v.flows[f] = struct{}{}
	return open, sync.OnceFunc(func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.flows, f)
		f.cancel(nil)
		close(f.left)
	}), true
}

// Suspend implements [transport.Suspender].
func (v *Valve) Suspend(ctx context.Context) error {
	v.mu.Lock()
	if v.resumed == nil {
		v.resumed = make(chan struct{})
		v.announce()
	}
	var flows []*flow
	for f := range v.flows {
		f.cancel(ErrSuspended)
		flows = append(flows, f)
	}
	v.mu.Unlock()
	for _, f := range flows {
		if !pace.Wait(ctx, f.left) {
			return event.Interrupted(ctx)
		}
	}
	return nil
}

// Resume implements [transport.Suspender].
func (v *Valve) Resume() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.resumed != nil {
		close(v.resumed)
		v.resumed = nil
		v.announce()
	}
}

// Shut reports whether the consumer is suspended, and returns a channel that is closed when that changes.
func (v *Valve) Shut() (shut bool, changed <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.resumed != nil, v.changed
}

func (v *Valve) announce() {
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}

// Suspended reports whether Suspend has ended a context that Enter returned.
func Suspended(open context.Context) bool { return errors.Is(context.Cause(open), ErrSuspended) }
