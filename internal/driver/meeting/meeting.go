// Package meeting keeps a process in a [transport.Broadcast] through reconnects.
package meeting

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/driver/observe"
	"github.com/holdfast/holdfast/transport"
)

const (
	// patience bounds the opening of a line after the first, and the sending of a note.
	patience = 30 * time.Second

	// So many failures in a row are reported.
	worthReporting = 8

	// farewell is how long Close waits for the last note to be sent.
	farewell = 250 * time.Millisecond
)

// Kind is who meets, as what it means when they cannot.
type Kind string

// The kinds of meeting.
const (
	Members   Kind = "a member cannot share its group's rate, and keeps the share that it had"
	Operators Kind = "a console cannot share its replays with the others"
)

// Line is one spell in a meeting. Whoever opens it sees that the notes are heard.
type Line struct {
	Send  func(ctx context.Context, note []byte) error
	Lost  <-chan struct{}
	Close func()
}

// Join opens a line within ctx, and another whenever that is lost, until Close or the end of life. Failures that last
// go to hub.
func Join(ctx, life context.Context, hub *observe.Hub, kind Kind, open func(context.Context) (Line, error)) (transport.Broadcast, error) {
	line, err := open(ctx)
	if err != nil {
		return transport.Broadcast{}, err
	}
	m := &member{open: open, hub: hub, kind: kind, notes: make(chan []byte, 1), leaving: make(chan struct{}, 1)}
	life, stop := context.WithCancel(life)
	done := make(chan struct{})
	go func() {
		defer close(done)
		m.attend(life, line)
	}()
	return transport.Broadcast{Send: m.say, Close: func() {
		defer time.AfterFunc(farewell, stop).Stop()
		defer stop()
		pace.Signal(m.leaving)
		pace.Wait(life, done)
	}}, nil
}

type member struct {
	open    func(context.Context) (Line, error)
	hub     *observe.Hub
	kind    Kind
	notes   chan []byte // the latest that is not sent yet; it outdates those before it
	leaving chan struct{}
}

func (m *member) say(note []byte) {
	for {
		select {
		case m.notes <- note:
			return
		case <-m.notes:
		}
	}
}

func (m *member) attend(life context.Context, line Line) {
	pauses, failures := pace.Backoff(), 0
	for {
		began := time.Now()
		left, err := m.speak(life, line)
		if line.Close(); left {
			return
		}
		if time.Since(began) > patience {
			pauses.Reset()
			failures = 0
		}
		for opened := false; !opened; opened = err == nil {
			if err != nil && life.Err() == nil && !m.hub.Away() {
				if failures++; failures%worthReporting == 0 {
					m.hub.Problem(fmt.Errorf("%s: %w", m.kind, err))
				}
			}
			if !pace.Sleep(life, pauses.NextBackOff()) {
				return
			}
			ctx, cancel := progress.WithTimeout(life, patience)
			line, err = m.open(ctx)
			cancel()
		}
	}
}

func (m *member) speak(life context.Context, line Line) (left bool, err error) {
	send := func(note []byte) error {
		ctx, cancel := progress.WithTimeout(life, patience)
		defer cancel()
		return line.Send(ctx, note)
	}
	for {
		select {
		case note := <-m.notes:
			if err := send(note); err != nil {
				return false, err
			}
		case <-line.Lost:
			return false, nil
		case <-life.Done():
			return true, nil
		case <-m.leaving:
			select {
			case note := <-m.notes:
				_ = send(note) // without it, the others take a moment longer to notice
			default:
			}
			return true, nil
		}
	}
}
