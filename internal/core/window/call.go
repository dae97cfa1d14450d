package window

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// ErrAgain marks the outcome of an event that failed only because an earlier one did. The sender sends it again
// once its key has nothing in flight, and counts no failure.
var ErrAgain = fmt.Errorf("%w: an earlier event was not confirmed", transport.ErrUnavailable)

// ErrBehind is [ErrAgain] for an event that was not written.
var ErrBehind = event.NotSent(ErrAgain)

// Order is what a publisher promises for an event that is written while the one before it is unconfirmed.
type Order int

// The orders.
const (
	Unkept    Order = iota // nothing, so the event must wait
	Kept                   // it is not stored first, but may be stored though the earlier one is refused
	Dependent              // it is stored only if the earlier one is
)

// Rule gives the order for two events of one key. It is asked under the sender's lock, and must return at once.
type Rule interface {
	Order(earlier, next *transport.Message) Order
}

// Way stands for something that keeps events in order, such as a channel. Only its address matters.
type Way struct{ _ byte }

// Step is one attempt to send one event. A nil Step belongs to a call that is not part of a window, and allows all.
type Step struct {
	after     atomic.Pointer[Step] // the event before it in its key, if that was in flight when this one was taken
	way       atomic.Pointer[Way]
	confirmed atomic.Bool
	returned  atomic.Bool
	landed    bool
	unordered bool
}

// May reports whether the event may be written on a way: the event before it is confirmed, or was written there.
// With nil it asks only the first.
func (s *Step) May(on *Way) bool {
	if s == nil {
		return true
	}
	before := s.after.Load()
	return before == nil || before.confirmed.Load() || on != nil && before.way.Load() == on
}

// Unordered reports whether the event need keep no order with the others of its key.
func (s *Step) Unordered() bool { return s != nil && s.unordered }

// Went records where the event was written, so that the next one can follow it. Nil takes that back.
func (s *Step) Went(on *Way) {
	if s != nil {
		s.way.Store(on)
	}
}

// Confirm records that the broker has the event. The sender hears of it at [Call.Report].
func (s *Step) Confirm() {
	if s != nil {
		s.confirmed.Store(true)
	}
}

// Return records that the event's outcome is [ErrAgain], which middleware on the way back may hide.
func (s *Step) Return() {
	if s != nil {
		s.returned.Store(true)
	}
}

// Sender hears from the publisher while a call is under way, on the goroutine of the call.
type Sender interface {
	// Written says that the next call may begin.
	Written()

	// Report says that more of the call's events are confirmed.
	Report()
}

// Call is a Publish call as its publisher sees it. A nil Call is one that is not part of a window.
type Call struct {
	context.Context
	sender Sender
	to     transport.Publisher
	msgs   []*transport.Message
	steps  []Step

	throughMiddleware bool

	rule        atomic.Pointer[Rule] // of the publisher that joined it
	altered     atomic.Bool          // middleware passed on other events than it was given
	intercepted atomic.Bool
}

type callKey struct{}

// Value makes a call the context that carries it.
func (c *Call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Forwarder is a publisher that does nothing but pass its calls on.
type Forwarder interface {
	// Target is asked only during a call that it has passed on.
	Target() transport.Publisher
}

// Join returns the call that ctx carries, if the sender made it directly to self. A transport that a user has
// wrapped gets nil, since the wrapper may split, repeat or copy the call, or change its result.
func Join(ctx context.Context, self transport.Publisher, rule Rule) *Call {
	c, _ := ctx.Value(callKey{}).(*Call)
	if c == nil {
		return nil
	}
	to := c.to
	if f, ok := to.(Forwarder); ok {
		to = f.Target()
	}
	if to != self {
		return nil
	}
	return c.join(rule)
}

// JoinThrough is [Join] for a publisher behind middleware, for a sender that allows it. It returns the call if
// msgs are its events. If they are not, and one of those must follow another, it refuses them: the event that is
// missing may have failed.
func JoinThrough(ctx context.Context, msgs []*transport.Message, rule Rule) (*Call, error) {
	c, _ := ctx.Value(callKey{}).(*Call)
	if c == nil || !c.throughMiddleware {
		return nil, nil
	}
	if c.rule.Load() == nil && slices.EqualFunc(c.msgs, msgs, func(a, b *transport.Message) bool { return a.ID == b.ID && a.Key == b.Key }) {
		return c.join(rule), nil
	}
	c.altered.Store(true)
	behind := false
	for i := range c.steps {
		behind = behind || !c.steps[i].May(nil) || c.steps[i].returned.Load()
	}
	if !behind {
		return nil, nil
	}
	for i := range c.steps {
		if !c.steps[i].confirmed.Load() {
			c.steps[i].Return()
		}
	}
	return nil, ErrBehind
}

// Intercept tells the call that ctx carries, if any, that a user's middleware may fail events which are confirmed.
func Intercept(ctx context.Context) {
	if c, _ := ctx.Value(callKey{}).(*Call); c != nil {
		c.intercepted.Store(true)
	}
}

func (c *Call) join(rule Rule) *Call {
	if !c.rule.CompareAndSwap(nil, &rule) {
		return nil
	}
	return c
}

// Step returns the step of the call's i-th event.
func (c *Call) Step(i int) *Step {
	if c == nil {
		return nil
	}
	return &c.steps[i]
}

// Written lets the sender begin its next call. It is safe at any time, and any number of times: an event that
// would overtake is stopped by [Step.May].
func (c *Call) Written() {
	if c != nil {
		c.sender.Written()
	}
}

// Report tells the sender of the steps that are confirmed. Call it before waiting for the others.
func (c *Call) Report() {
	if c != nil {
		c.sender.Report()
	}
}

// UnlessOvertaken returns an outcome that is err, unless a later event of the key may have been stored. Sending
// the event again could then break the order, and its outcome is refusal.
func UnlessOvertaken(err, refusal error) error { return &overtakableError{err, refusal} }

// IfOvertaken returns the refusal in an outcome of [UnlessOvertaken], or nil.
func IfOvertaken(err error) error {
	if e, ok := errors.AsType[*overtakableError](err); ok {
		return e.refusal
	}
	return nil
}

type overtakableError struct {
	error
	refusal error
}

func (e *overtakableError) Unwrap() error { return e.error }
