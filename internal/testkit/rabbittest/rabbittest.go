// Package rabbittest runs private RabbitMQ nodes for tests, on loopback only.
//
// HOLDFAST_TEST_RABBITMQ names the directory of the real rabbitmq-server and
// rabbitmqctl scripts, and the matching erl, epmd and erl_call must be on PATH;
// scripts/test arranges both. Without the variable, a test that asks for a node is
// skipped, or fails if HOLDFAST_TEST_NO_SKIP is 1.
package rabbittest

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

// Options adjust a node.
type Options struct {
	// Config is extra lines of rabbitmq.conf. They win over the defaults.
	Config string

	// Management enables the HTTP API, at [Node.ManagementURL].
	Management bool

	// Plugins are more plugins to enable, such as "rabbitmq_auth_backend_oauth2".
	Plugins []string
}

var shared struct {
	once sync.Once
	node *Node
	err  error
}

// Main runs the tests, stops the shared node, says what was skipped, and returns
// the exit code. It leaves no goroutine, so a leak check can follow it.
func Main(m interface{ Run() int }) int {
	code := m.Run()
	reportSkips()
	if shared.node != nil {
		if err := shared.node.stop(); err != nil {
			fmt.Fprintln(os.Stderr, "rabbittest:", err)
			return 1
		}
	}
	return code
}

// Shared returns the test binary's common node, which starts on first use.
// Tests that kill a node or raise an alarm should Start their own.
func Shared(tb testing.TB) *Node {
	tb.Helper()
	scripts := scriptsOrSkip(tb)
	shared.once.Do(func() { shared.node, shared.err = newNode(scripts, Options{}) })
	check(tb, shared.err)
	return shared.node
}

// Start returns a new node that accepts logins. It is removed when the test ends.
func Start(tb testing.TB, opts Options) *Node {
	tb.Helper()
	n, err := newNode(scriptsOrSkip(tb), opts)
	check(tb, err)
	tb.Cleanup(func() { check(tb, n.stop()) })
	return n
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("rabbittest: %v", err)
	}
}
