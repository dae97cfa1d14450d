// Package reconnect is the one loop that keeps a transport connected for as long as it is open.
package reconnect

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/observe"
	"github.com/holdfast/holdfast/transport"
)

// Session is one spell of being connected.
type Session interface {
	// Run blocks while the session works. It returns the cause when the session is lost, and returns
	// soon after ctx ends. By then it has freed all that the session holds.
	Run(ctx context.Context) error
}

// A session that lasts this long was a real recovery, and resets the back-off.
const steady = 2 * time.Second

// Loop opens a session on first use, and another whenever it is lost.
type Loop[S Session] struct {
	open  func(context.Context) (S, error)
	hub   *observe.Hub
	start sync.Once
	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	hurry chan struct{} // cuts a back-off short
	done  chan struct{}

	// IdleTimeout, if set before the first use, ends a session that nobody has held for so long. The next
	// Current or Connect opens another, and waits for it.
	IdleTimeout time.Duration

	mu       sync.Mutex
	now      *phase[S]
	holds    int
	lastHeld time.Time
}

// phase is what the loop knows between two changes. It is never modified.
type phase[S Session] struct {
	session S
	up      bool
	idle    bool          // the last session was ended for lack of use
	wasUp   bool          // some session has been opened
	err     error         // why there is no session; nil before the first attempt ends
	over    chan struct{} // closed when the next phase begins
}

// New returns a loop that has not started. open returns a session that is ready for use, with its
// topology in place, and gives up when its context ends.
func New[S Session](hub *observe.Hub, open func(context.Context) (S, error)) *Loop[S] {
	ctx, stop := context.WithCancel(context.Background())
	return &Loop[S]{
		open: open, hub: hub, ctx: ctx, stop: stop,
		hurry: make(chan struct{}, 1), done: make(chan struct{}),
		now: &phase[S]{over: make(chan struct{})},
	}
}

// Current returns the session, or at once the reason for the outage. Before the first session it is
// the same as Connect.
func (l *Loop[S]) Current(ctx context.Context) (S, error) {
	if p := l.phase(); p.wasUp && !p.idle && l.ctx.Err() == nil {
		return p.session, p.err
	}
	return l.Connect(ctx)
}

// Connect returns the session, or the error of the next attempt to open one.
func (l *Loop[S]) Connect(ctx context.Context) (S, error) {
	p := l.phase()
	if p.idle || p.err != nil {
		pace.Signal(l.hurry)
	}
	if !p.up || l.ctx.Err() != nil {
		p = l.after(ctx, p)
	}
	return p.session, p.err
}

// Await returns the session, however long the outage lasts.
func (l *Loop[S]) Await(ctx context.Context) (S, error) {
	p := l.phase()
	for !p.up && ctx.Err() == nil && l.ctx.Err() == nil {
		p = l.after(ctx, p)
	}
	if ctx.Err() != nil || l.ctx.Err() != nil {
		p = l.ended(ctx)
	}
	return p.session, p.err
}

// Close ends the session and the loop, and waits for both until ctx ends.
func (l *Loop[S]) Close(ctx context.Context) error {
	l.stop()
	l.start.Do(func() { close(l.done) })
	l.hub.Set(transport.Closed, nil)
	if !pace.Wait(ctx, l.done) {
		return event.Interrupted(ctx)
	}
	return nil
}

func (l *Loop[S]) phase() *phase[S] {
	l.start.Do(func() { go l.run() })
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.now
}

func (l *Loop[S]) after(ctx context.Context, p *phase[S]) *phase[S] {
	select {
	case <-p.over:
		if l.ctx.Err() == nil {
			return l.phase()
		}
	case <-ctx.Done():
	case <-l.ctx.Done():
	}
	return l.ended(ctx)
}

// ended stands in for a phase when the loop or the caller has given up.
func (l *Loop[S]) ended(ctx context.Context) *phase[S] {
	if l.ctx.Err() != nil {
		return &phase[S]{err: transport.ErrClosed}
	}
	return &phase[S]{err: event.Interrupted(ctx)}
}

func (l *Loop[S]) run() {
	defer close(l.done)
	wait := pace.Backoff()
	for {
		session, err := l.open(l.ctx)
		if err == nil {
			began := time.Now()
			l.enter(&phase[S]{session: session, up: true})
			l.hub.Set(transport.Connected, nil)
			if err = l.serve(session); errors.Is(err, errIdle) {
				l.hub.Set(transport.Idle, nil)
				select {
				case <-l.hurry:
					continue
				case <-l.ctx.Done():
				}
			}
			if time.Since(began) > steady {
				wait.Reset()
			}
		}
		if l.ctx.Err() != nil {
			return
		}
		err = event.Unavailable(err)
		l.hub.Set(transport.Down, err)
		l.enter(&phase[S]{err: err})
		select {
		case <-time.After(wait.NextBackOff()):
		case <-l.hurry:
		case <-l.ctx.Done():
			return
		}
	}
}

func (l *Loop[S]) enter(p *phase[S]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enterLocked(p)
}

func (l *Loop[S]) enterLocked(p *phase[S]) {
	p.wasUp, p.over = p.up || l.now.wasUp, make(chan struct{})
	close(l.now.over)
	l.now = p
}
