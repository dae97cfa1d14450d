// Package window keeps several Publish calls in flight, and each key in order across them.
//
// A sender, which is the buffer or the outbox's relay, takes a [Flight] of events from its [Window] and publishes
// it under a context that carries a [Call]. A publisher that knows of windows joins the call, says when it has
// written the events, and reports confirms as they come. Any other publisher ignores it, and so gets one call at
// a time.
//
// Two things keep the order. The publisher's [Rule] tells the window which events are worth sending behind an
// unconfirmed one. The publisher then checks each [Step] as it writes, since the earlier event may have failed
// meanwhile.
package window

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/holdfast/holdfast/transport"
)

// Event is what a window knows of an event. The sender embeds it in its own record.
type Event struct {
	Msg  *transport.Message
	Key  string
	Size int
	Seq  uint64 // its place in the sender's order

	Strict    bool // it may follow an unconfirmed event only where the order is [Dependent]
	Unordered bool // it follows no event, and none follows it
	Ended     bool // the sender is done with it, and the window passes over it

	Flying    bool // set by the window, from Take until Land
	Overtaken bool // set by the window: it failed, and a later event of its key was stored, or may have been
}

func (e *Event) event() *Event { return e }

// Item is a pointer to a record that embeds [Event].
type Item interface{ event() *Event }

// Source is the sender's side of [Window.Take].
type Source[E Item] interface {
	// Next returns the oldest event that the window has not been given.
	Next() (e E, ok bool)

	// Fit is asked just before an event is sent or made to wait. It may end the event, and then returns false.
	Fit(e E) bool

	// Resting reports whether a key's events must wait. It is asked again after [Window.Review].
	Resting(key string) bool
}

// Size is an amount of events. As a bound, it is reached when either number is, so one event of any size fits.
type Size struct{ Events, Bytes int }

func (s Size) reaches(bound Size) bool { return s.Events >= bound.Events || s.Bytes >= bound.Bytes }

func (s *Size) add(e *Event, n int) { s.Events, s.Bytes = s.Events+n, s.Bytes+n*e.Size }

// Window decides which events may be sent. The sender's lock guards it, and its flights.
type Window[E Item] struct {
	// Bound is the most in flight, and KeyBound the most of one key, which leaves room for the others.
	Bound, KeyBound Size

	rule   Rule // nil unless the last call was joined
	flying Size

	lanes   map[string]*lane[E] // the keys that have events in flight or waiting
	ready   byAge[E]            // the lanes whose first waiting event may be able to go
	resting []*lane[E]
	review  bool
	spare   []*lane[E]
	picked  []slot[E]
}

// lane is the events of one key that the window has been given.
type lane[E Item] struct {
	key     string
	listed  bool // in Window.lanes
	flying  Size
	last    *transport.Message // the newest in flight, and its step
	step    *Step
	waiting []E
	queued  bool   // in Window.ready or Window.resting
	age     uint64 // the Seq that it is queued by

	halted   bool   // an event has failed, so none is sent until all have landed
	returned []E    // the failed events that are to be sent again
	arrived  uint64 // the greatest Seq that the broker has stored since it was last drained, or may have
}

// Order returns the publisher's promise for two events of one key.
func (w *Window[E]) Order(earlier, next *transport.Message) Order {
	if w.rule == nil {
		return Unkept
	}
	return w.rule.Order(earlier, next)
}

// Forget drops the publisher's rule, until it joins another call.
func (w *Window[E]) Forget() { w.rule = nil }

// Behind returns the first event of a key that waits for its turn.
func (w *Window[E]) Behind(key string) (e E, ok bool) {
	if l := w.lanes[key]; l != nil && len(l.waiting) > 0 {
		return l.waiting[0], true
	}
	return e, false
}

// Pending reports whether Take may have events to give besides the source's new ones.
func (w *Window[E]) Pending() bool { return len(w.ready) > 0 || w.review && len(w.resting) > 0 }

// Review has the next Take ask again about the keys that rest.
func (w *Window[E]) Review() { w.review = true }

// Take returns the oldest events that may be sent now, up to most, or nil if there are none.
func (w *Window[E]) Take(from Source[E], most Size) *Flight[E] {
	if w.review {
		for _, l := range w.resting {
			heap.Push(&w.ready, l)
		}
		w.resting, w.review = nil, false
	}
	var taken Size
	for !taken.reaches(most) && !w.flying.reaches(w.Bound) {
		e, l := w.nextWaiting(from)
		if l == nil {
			if e, l = w.nextNew(from); l == nil {
				break
			}
		}
		ev := e.event()
		ev.Flying, l.last = true, ev.Msg
		taken.add(ev, 1)
		l.flying.add(ev, 1)
		w.flying.add(ev, 1)
		w.picked = append(w.picked, slot[E]{e, l})
	}
	if taken.Events == 0 {
		return nil
	}
	f := w.newFlight(w.picked, taken.reaches(most))
	clear(w.picked)
	w.picked = w.picked[:0]
	return f
}

func (w *Window[E]) nextWaiting(from Source[E]) (none E, _ *lane[E]) {
	for len(w.ready) > 0 {
		l := heap.Pop(&w.ready).(*lane[E])
		for l.queued = false; len(l.waiting) > 0 && (l.waiting[0].event().Ended || !from.Fit(l.waiting[0])); {
			l.shift()
		}
		switch {
		case len(l.waiting) == 0:
			w.retire(l)
		case l.waiting[0].event().Seq != l.age:
			w.enqueue(l)
		case !w.admits(l, l.waiting[0].event()): // it is queued again when an event of it lands
		case from.Resting(l.key):
			l.queued, w.resting = true, append(w.resting, l)
		default:
			e := l.shift()
			w.enqueue(l)
			return e, l
		}
	}
	return none, nil
}

func (w *Window[E]) nextNew(from Source[E]) (E, *lane[E]) {
	for {
		e, ok := from.Next()
		if !ok {
			return e, nil
		}
		if !from.Fit(e) {
			continue
		}
		l := w.laneOf(e.event())
		if len(l.waiting) == 0 && w.admits(l, e.event()) && !from.Resting(l.key) {
			return e, l
		}
		if l.waiting = append(l.waiting, e); l.flying.Events == 0 && !l.queued {
			l.queued, l.age, w.resting = true, e.event().Seq, append(w.resting, l)
		}
	}
}

// admits reports whether e may follow what its key has in flight. A publisher that joins no call gets one at a
// time, and keeps the order within it.
func (w *Window[E]) admits(l *lane[E], e *Event) bool {
	switch {
	case l.flying.Events == 0:
		return true
	case l.halted || l.flying.reaches(w.KeyBound):
		return false
	case w.rule == nil:
		return !e.Strict && l.step == nil
	}
	order := w.rule.Order(l.last, e.Msg)
	return order == Dependent || order == Kept && !e.Strict
}

func (w *Window[E]) laneOf(e *Event) *lane[E] {
	l := w.lanes[e.Key]
	if l != nil && !e.Unordered {
		return l
	}
	if n := len(w.spare); n > 0 {
		l, w.spare = w.spare[n-1], w.spare[:n-1]
	} else {
		l = new(lane[E])
	}
	if l.key, l.listed = e.Key, !e.Unordered; l.listed {
		if w.lanes == nil {
			w.lanes = map[string]*lane[E]{}
		}
		w.lanes[e.Key] = l
	}
	return l
}

// retire lets go of a lane that has no events.
func (w *Window[E]) retire(l *lane[E]) {
	if l.flying.Events > 0 || len(l.waiting) > 0 || l.queued {
		return
	}
	if l.listed {
		delete(w.lanes, l.key)
	}
	if *l = (lane[E]{}); len(w.spare) < w.Bound.Events {
		w.spare = append(w.spare, l)
	}
}

func (w *Window[E]) enqueue(l *lane[E]) {
	if len(l.waiting) > 0 && !l.queued {
		l.queued, l.age = true, l.waiting[0].event().Seq
		heap.Push(&w.ready, l)
	}
}

// drained puts a lane's failed events back ahead of those that wait, now that it has none in flight.
func (l *lane[E]) drained() {
	for _, e := range l.returned {
		e.event().Overtaken = e.event().Seq < l.arrived
	}
	if len(l.returned) > 0 {
		slices.SortFunc(l.returned, func(a, b E) int { return cmp.Compare(a.event().Seq, b.event().Seq) })
		l.waiting = append(l.returned, l.waiting...)
	}
	l.returned, l.halted, l.arrived, l.last, l.step = nil, false, 0, nil, nil
}

func (l *lane[E]) shift() (first E) {
	first, l.waiting[0] = l.waiting[0], first
	l.waiting = l.waiting[1:]
	return first
}

// byAge is a heap of lanes, with the one that has waited longest on top.
type byAge[E Item] []*lane[E]

func (h byAge[E]) Len() int           { return len(h) }
func (h byAge[E]) Less(i, j int) bool { return h[i].age < h[j].age }
func (h byAge[E]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byAge[E]) Push(l any)        { *h = append(*h, l.(*lane[E])) }

func (h *byAge[E]) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
