package amqp

import (
	"errors"
	"testing"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// When a channel closes in mid-call, the messages that were not written are sent singly.
func TestNoMessageGoesSinglyAheadOfOneThatWasHandedBack(t *testing.T) {
	unwritten := event.NotSent(transport.ErrUnavailable)
	msgs, errs := []*transport.Message{{Key: "a"}, {Key: "a"}, {Key: "b"}, {Key: "a"}}, []error{nil, window.ErrBehind, unwritten, unwritten}
	returnFollowers(msgs, make([]outgoing, len(msgs)), errs)
	check.Is(t, errs[3], window.ErrAgain, transport.ErrNotSent)
	check.Equal(t, "the other key is handed back", errors.Is(errs[2], window.ErrAgain), false)
}
