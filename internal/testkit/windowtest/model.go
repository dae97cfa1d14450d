// Package windowtest has a model of a transport that joins windows, and the tests that each real one runs.
package windowtest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// Fault is what goes wrong with one attempt to send an event.
type Fault int

// The faults.
const (
	None     Fault = iota
	Unsent         // the client fails it, and writes nothing
	Refused        // the broker does not store it
	Unheard        // it is stored, and then the link is cut: neither it nor any later event on that link is answered
	Cut            // the link is cut just before it
	TimedOut       // it is stored, and never answered
)

// Fate is what a [Model] does with one attempt.
type Fate struct {
	Fault Fault
	Err   error         // the outcome, for Unsent and Refused
	Delay time.Duration // until the answer
}

// ErrLost is the outcome of the events on a link that was cut.
var ErrLost = fmt.Errorf("%w: the link was cut", transport.ErrUnavailable)

// Model is a transport that keeps exactly the order which it promises, and no more. Its functions are called one
// at a time.
type Model struct {
	transport.Transport // for all but Publish; needed only under a bus

	Promise   window.Order
	Decide    func(*transport.Message) Fate
	Stored    func(*transport.Message)
	Confirmed func(*transport.Message) // may be nil

	mu           sync.Mutex
	link         *link
	flying, most int
}

// link takes events until its failure has been heard of.
type link struct {
	way     window.Way
	failure error // the outcome of those that follow
	heard   time.Time
}

// Order implements [window.Rule].
func (m *Model) Order(_, _ *transport.Message) window.Order { return m.Promise }

// MostInFlight returns the most events that have been unanswered at once.
func (m *Model) MostInFlight() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.most
}

// Publish implements [transport.Publisher].
func (m *Model) Publish(ctx context.Context, msgs ...*transport.Message) error {
	call := window.Join(ctx, m, m)
	if call == nil {
		panic("windowtest: the call is not part of a window")
	}
	errs, due := make([]error, len(msgs)), make([]time.Time, len(msgs))
	m.mu.Lock()
	for i, msg := range msgs {
		due[i], errs[i] = m.write(msg, call.Step(i))
	}
	m.flying += len(msgs)
	m.most = max(m.most, m.flying)
	m.mu.Unlock()
	call.Written()
	for left := len(msgs); left > 0; call.Report() {
		next := 0
		for i := range due {
			if !due[i].IsZero() && (due[next].IsZero() || due[i].Before(due[next])) {
				next = i
			}
		}
		if wait := time.Until(due[next]); wait > 0 && !pace.Sleep(ctx, wait) {
			errs[next] = event.Interrupted(ctx)
		}
		m.mu.Lock()
		if m.flying--; errs[next] == nil {
			if call.Step(next).Confirm(); m.Confirmed != nil {
				m.Confirmed(msgs[next])
			}
		}
		m.mu.Unlock()
		due[next], left = time.Time{}, left-1
	}
	return transport.JoinOutcomes(errs)
}

// write returns when the event is answered, and with what.
func (m *Model) write(msg *transport.Message, step *window.Step) (time.Time, error) {
	now := time.Now()
	if m.link == nil || m.link.failure != nil && (!now.Before(m.link.heard) || m.Promise == window.Unkept) {
		m.link = new(link)
	}
	l, way := m.link, &m.link.way
	if m.Promise == window.Unkept {
		way = nil
	}
	if !step.May(way) {
		return now, window.ErrBehind
	}
	fate := m.Decide(msg)
	if fate.Fault == Unsent {
		return now, fate.Err
	}
	due := now.Add(fate.Delay)
	heard := now.Add(min(fate.Delay, 10*time.Second)) // as by a heartbeat
	if step.Went(way); l.failure != nil {
		return slices.MaxFunc([]time.Time{due, l.heard}, time.Time.Compare), l.failure
	}
	switch fate.Fault {
	case Refused:
		if m.Promise == window.Dependent {
			l.failure, l.heard = window.ErrBehind, heard
		}
		if m.Promise == window.Kept { // if this refusal were lost, nothing could tell that later events have passed it
			return heard, fate.Err
		}
		return due, fate.Err
	case Unheard:
		m.Stored(msg)
		fallthrough
	case Cut:
		l.failure, l.heard = ErrLost, heard
		return due, ErrLost
	case TimedOut:
		due = now.Add(time.Hour)
	}
	m.Stored(msg)
	return due, nil
}
