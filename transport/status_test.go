package transport_test

import (
	"fmt"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestStatesPrintTheirNames(t *testing.T) {
	got := fmt.Sprint(transport.Idle, transport.Connected, transport.Blocked, transport.Down, transport.Closed, transport.State(5))
	check.Equal(t, "names", got, "idle connected blocked down closed State(5)")
}
