package window

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/holdfast/holdfast/transport"
)

// Flight is the events of one Publish call, as the sender sees them.
type Flight[E Item] struct {
	// Full says that it ended at its bound, so more events may have been ready.
	Full bool

	window   *Window[E]
	slots    []slot[E]
	call     Call
	unlanded int // the index of the first event that may not have landed
}

type slot[E Item] struct {
	event E
	lane  *lane[E]
}

func (w *Window[E]) newFlight(picked []slot[E], full bool) *Flight[E] {
	f := &Flight[E]{Full: full, window: w, slots: slices.Clone(picked)}
	f.call.msgs, f.call.steps = make([]*transport.Message, len(picked)), make([]Step, len(picked))
	for i, s := range picked {
		step := &f.call.steps[i]
		if s.lane.step != nil {
			step.after.Store(s.lane.step)
		}
		f.call.msgs[i], step.unordered, s.lane.step = s.event.event().Msg, !s.lane.listed, step
	}
	return f
}

// Messages returns what to publish.
func (f *Flight[E]) Messages() []*transport.Message { return f.call.msgs }

// Event returns the i-th event.
func (f *Flight[E]) Event(i int) E { return f.slots[i].event }

// Context returns the context to publish under, which only to can [Join].
func (f *Flight[E]) Context(parent context.Context, to transport.Publisher, s Sender) context.Context {
	f.call.Context, f.call.to, f.call.sender = parent, to, s
	return &f.call
}

// ContextThrough is Context for a call that can also be joined with [JoinThrough].
func (f *Flight[E]) ContextThrough(parent context.Context, to transport.Publisher, s Sender) context.Context {
	f.call.throughMiddleware = true
	return f.Context(parent, to, s)
}

// Learn has the window go by the rule of the publisher that joined this call, or by none if none did.
func (f *Flight[E]) Learn() {
	w, rule := f.window, f.call.rule.Load()
	if rule == nil {
		w.Forget()
		return
	}
	if w.rule == nil { // events that were made to wait may now follow
		for _, l := range w.lanes {
			w.enqueue(l)
		}
	}
	w.rule = *rule
}

// Altered reports whether middleware has passed on other events than the call's.
func (f *Flight[E]) Altered() bool { return f.call.altered.Load() }

// Confirmed yields the indexes of the events that the publisher has confirmed, and that have not landed.
func (f *Flight[E]) Confirmed() iter.Seq[int] {
	return func(yield func(int) bool) {
		for f.unlanded < len(f.slots) && f.Landed(f.unlanded) {
			f.unlanded++
		}
		for i := f.unlanded; i < len(f.slots); i++ {
			if s := &f.call.steps[i]; !s.landed && s.confirmed.Load() && !yield(i) {
				return
			}
		}
	}
}

// Intercepted reports whether the call has had an [Intercept].
func (f *Flight[E]) Intercepted() bool { return f.call.intercepted.Load() }

// Joined reports whether a publisher has joined the call.
func (f *Flight[E]) Joined() bool { return f.call.rule.Load() != nil }

// Returned reports whether the i-th event has had a [Step.Return].
func (f *Flight[E]) Returned(i int) bool { return f.call.steps[i].returned.Load() }

// Landed reports whether the i-th event has had its Land.
func (f *Flight[E]) Landed(i int) bool { return f.call.steps[i].landed }

// Follows reports whether the i-th event was sent behind one of its key that has not been confirmed.
func (f *Flight[E]) Follows(i int) bool { return !f.call.steps[i].May(nil) }

// Land ends the i-th event's attempt. If it failed, its key sends nothing until all that it has in flight has
// landed, and then begins again with the oldest event that has not Ended.
func (f *Flight[E]) Land(i int, outcome error) {
	w, l, e, step := f.window, f.slots[i].lane, f.slots[i].event.event(), &f.call.steps[i]
	step.landed, e.Flying = true, false
	if !step.confirmed.Load() && !step.May(nil) { // its success, as when middleware drops it, says nothing of those before it
		l.halted = true
	}
	step.after.Store(nil) // or a busy key would keep all its steps alive
	l.flying.add(e, -1)
	w.flying.add(e, -1)
	if refused := IfOvertaken(outcome) != nil || errors.Is(outcome, transport.ErrQuota); outcome == nil || transport.MayHaveArrived(outcome) && !refused {
		l.arrived = max(l.arrived, e.Seq)
	}
	if outcome == nil {
		step.Confirm()
	} else {
		l.halted, l.returned = true, append(l.returned, f.slots[i].event)
	}
	if l.flying.Events == 0 {
		l.drained()
	}
	if !l.halted {
		w.enqueue(l)
	}
	w.retire(l)
}
