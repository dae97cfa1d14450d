package buffer

import (
	"iter"
	"time"

	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

// entry is an event in the queue. It is held once call is nil.
type entry struct {
	window.Event
	added time.Time

	call  *call // the Publish call that waits for the outcome
	index int   // of the outcome in call.errs

	refusal error // its outcome if it turns out to be overtaken; see [window.UnlessOvertaken]

	mayBeThere bool // an earlier attempt ended with an unknown outcome
	suspect    bool // it was in a batch that was refused part of the way through, at an unknown event
	behind     bool // it is in the spool's queue, not the buffer's
	storing    bool // it has been given to the spool to write
	stored     bool

	prev, next *entry
}

func eventOf(m *transport.Message) window.Event {
	return window.Event{Msg: m, Key: m.Key, Size: m.Size()}
}

func (e *entry) mayHaveArrived() bool { return e.Flying || e.mayBeThere || e.suspect }

// queue is a FIFO from which any entry can be removed.
type queue struct {
	head, tail *entry
	len, bytes int
}

func (q *queue) push(e *entry) {
	e.prev = q.tail
	if q.tail == nil {
		q.head = e
	} else {
		q.tail.next = e
	}
	q.tail = e
	q.len++
	q.bytes += e.Size
}

func (q *queue) remove(e *entry) {
	if e.prev == nil {
		q.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		q.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
	q.len--
	q.bytes -= e.Size
}

// all yields the entries, oldest first. The loop's body may remove the one that it was given.
func (q *queue) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := q.head; e != nil; {
			next := e.next
			if !yield(e) {
				return
			}
			e = next
		}
	}
}
