package reconnect

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

var errIdle = errors.New("the session was not in use")

// Hold keeps sessions from ending as idle, until release is called. With an IdleTimeout, call it before
// asking for a session.
func (l *Loop[S]) Hold() (release func()) {
	if l.IdleTimeout == 0 {
		return func() {}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds++
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.holds--
		l.useUntilLocked(time.Now())
	})
}

// UseUntil counts the session as in use until t.
func (l *Loop[S]) UseUntil(t time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.useUntilLocked(t)
}

func (l *Loop[S]) useUntilLocked(t time.Time) {
	if t.After(l.lastHeld) {
		l.lastHeld = t
	}
}

// serve runs a session until it is lost, or returns errIdle.
func (l *Loop[S]) serve(session S) error {
	if l.IdleTimeout == 0 {
		return session.Run(l.ctx)
	}
	ctx, stop := context.WithCancel(l.ctx)
	idle := make(chan bool)
	go func() {
		retired := false
		for wait := l.IdleTimeout; !retired && pace.Sleep(ctx, wait); {
			wait, retired = l.retireIfIdle()
		}
		stop()
		idle <- retired
	}()
	err := session.Run(ctx)
	if stop(); <-idle {
		return errIdle
	}
	return err
}

// retireIfIdle takes the session away from callers, or says when to look again.
func (l *Loop[S]) retireIfIdle() (wait time.Duration, retired bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds > 0 {
		return l.IdleTimeout, false
	}
	if wait := time.Until(l.lastHeld.Add(l.IdleTimeout)); wait > 0 {
		return wait, false
	}
	select {
	case <-l.hurry: // left by a caller who has had an answer since
	default:
	}
	l.enterLocked(&phase[S]{idle: true})
	return 0, true
}
