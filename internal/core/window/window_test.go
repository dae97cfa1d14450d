package window_test

import (
	"testing"

	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// queue is a source, and a publisher whose events depend on those before them.
type queue struct {
	transport.Publisher
	events []*window.Event
}

func (q *queue) Next() (e *window.Event, ok bool) {
	if ok = len(q.events) > 0; ok {
		e, q.events = q.events[0], q.events[1:]
	}
	return e, ok
}

func (*queue) Fit(*window.Event) bool                     { return true }
func (*queue) Resting(string) bool                        { return false }
func (*queue) Order(_, _ *transport.Message) window.Order { return window.Dependent }

func TestAnEventThatMiddlewareDropsLetsNonePassAnUnconfirmedOne(t *testing.T) {
	room := window.Size{Events: 10, Bytes: 10}
	w, q := window.Window[*window.Event]{Bound: room, KeyBound: room}, new(queue)
	for seq := range uint64(3) {
		q.events = append(q.events, &window.Event{Msg: new(transport.Message), Seq: seq + 1, Strict: true})
	}
	one := window.Size{Events: 1, Bytes: 1}
	first := w.Take(q, one)
	window.Join(first.Context(t.Context(), q, nil), q, q)
	first.Learn()

	w.Take(q, one).Land(0, nil)
	check.Equal(t, "the third may go", w.Take(q, one) != nil, false)
	first.Land(0, nil)
	check.Equal(t, "it may go once the first is confirmed", w.Take(q, one) != nil, true)
}
