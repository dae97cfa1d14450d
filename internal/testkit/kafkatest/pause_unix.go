//go:build unix

package kafkatest

import (
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// Pause sends the node SIGSTOP. Resume sends SIGCONT, and returns once it is a broker of the cluster.
func (n *Node) Pause(tb testing.TB) (resume func()) {
	tb.Helper()
	p := n.process.Load()
	n.away.Store(true)
	check.OK(tb, p.Signal(syscall.SIGSTOP))
	return func() {
		tb.Helper()
		check.OK(tb, p.Signal(syscall.SIGCONT))
		check.OK(tb, p.Await(n.serves))
		n.away.Store(false)
	}
}
