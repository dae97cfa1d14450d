// Package observe delivers a transport's state changes and errors to the Observer.
package observe

import (
	"sync"

	"github.com/holdfast/holdfast/transport"
)

// Hub keeps a transport's status and calls its observer, one call at a time. An observer that panics
// does not take the transport with it. The zero value is ready, and Idle.
type Hub struct {
	mu       sync.Mutex
	observer transport.Observer
	status   transport.Status
}

// Observe sets the observer, and tells it the present status.
func (h *Hub) Observe(o transport.Observer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.observer = o
	tell(o.Status, h.status)
}

// Set records the status, and reports a new state, or the present cause of the same one. Closed is final.
func (h *Hub) Set(state transport.State, cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	was := h.status.State
	if was == transport.Closed {
		return
	}
	h.status = transport.Status{State: state, Err: cause}
	switch {
	case state != was:
		tell(h.observer.Status, h.status)
	case cause != nil:
		tell(h.observer.StillUnavailable, h.status)
	}
}

// Away reports whether the status is anything but connected.
func (h *Hub) Away() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.status.State != transport.Connected
}

// Unrouted reports a message that no group was subscribed to.
func (h *Hub) Unrouted(topic string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	tell(h.observer.Unrouted, topic)
}

// Problem reports a fault that the transport is working around.
func (h *Hub) Problem(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	tell(h.observer.Problem, err)
}

// Notice reports that the transport works, but in a lesser way.
func (h *Hub) Notice(text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	tell(h.observer.Notice, text)
}

func tell[T any](f func(T), news T) {
	defer func() { _ = recover() }() // the observer is the only place that a panic could be reported to
	if f != nil {
		f(news)
	}
}
