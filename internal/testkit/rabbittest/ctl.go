package rabbittest

import (
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/sandbox"
)

// Ctl runs rabbitmqctl against the node and returns its standard output,
// trimmed and without progress messages. If it fails, so does the test. It
// works in clean-up functions too. Each run starts an Erlang VM, which [Node.Eval] does not.
func (n *Node) Ctl(tb testing.TB, args ...string) string {
	tb.Helper()
	out, err := n.run("", filepath.Join(n.scripts, "rabbitmqctl"), append([]string{"--quiet"}, args...)...)
	check(tb, err)
	return out
}

// Eval has the node evaluate Erlang expressions, given without the final full stop, and returns what they
// print, trimmed. If they raise an exception, the test fails.
func (n *Node) Eval(tb testing.TB, expressions string) string {
	tb.Helper()
	out, err := n.eval(expressions)
	check(tb, err)
	return out
}

func (n *Node) eval(expressions string) (string, error) {
	// Callers that overlap need distinct node names.
	out, err := n.run(expressions+", evaluated.\n", "erl_call", "-address", loopback(n.ports.dist), "-h", rand.Text(), "-fetch_stdout", "-e")
	if err != nil {
		return "", err
	}
	// erl_call prints the result last, and exits with 0 even if that is an error.
	printed, ok := strings.CutSuffix(out, "{ok, evaluated}")
	if !ok {
		return "", fmt.Errorf("evaluating %s: %s", expressions, out)
	}
	return strings.TrimSpace(printed), nil
}

func (n *Node) run(input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), sandbox.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	n.box.Enclose(cmd)
	cmd.Env = n.environ()
	cmd.WaitDelay = 5 * time.Second // a script's VM would hold the pipes past a timeout
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %q: %w\n%s%s", filepath.Base(program), args, err, out, stderr.String())
	}
	return strings.TrimSpace(string(out)), nil
}
