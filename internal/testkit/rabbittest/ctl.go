package rabbittest

import (
	"context"
	"encoding/hex"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/sandbox"
)

// Ctl runs rabbitmqctl against the node and returns its standard output,
// trimmed and without progress messages. If it fails, so does the test. It
// works in clean-up functions too.
func (n *Node) Ctl(tb testing.TB, args ...string) string {
	tb.Helper()
	out, err := n.ctl(args)
	check(tb, err)
	return out
}

func (n *Node) ctl(args []string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), sandbox.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(n.scripts, "rabbitmqctl"), append([]string{"--quiet"}, args...)...)
	n.box.Enclose(cmd)
	cmd.Env = n.environ()
	cmd.WaitDelay = 5 * time.Second // the script's VM would hold the pipes past a timeout
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("rabbitmqctl %q: %w\n%s%s", args, err, out, stderr.String())
	}
	return strings.TrimSpace(string(out)), nil
}

// Rights are an account's patterns for the names that it may use in the default virtual host.
type Rights struct{ Configure, Write, Read string }

// AllRights lets an account use every name.
var AllRights = Rights{".*", ".*", ".*"}

// AddUser makes an account. It takes one run of rabbitmqctl, since each starts an Erlang VM.
func (n *Node) AddUser(tb testing.TB, user, password string, may Rights) {
	tb.Helper()
	n.Ctl(tb, "eval", fmt.Sprintf(`ok = rabbit_auth_backend_internal:add_user(<<%[1]q>>, <<%[2]q>>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<%[1]q>>, <<"/">>, <<%[3]q>>, <<%[4]q>>, <<%[5]q>>, <<"test">>).`,
		user, password, may.Configure, may.Write, may.Read))
}

// Names returns those of all queues and exchanges, in one run of rabbitmqctl.
func (n *Node) Names(tb testing.TB) []string {
	tb.Helper()
	listed := n.Ctl(tb, "eval", `[io:format("~s~n", [binary:encode_hex(Name)]) ||
		{resource, _, _, Name} <- rabbit_amqqueue:list_names() ++ rabbit_exchange:list_names()], ok.`)
	var names []string
	for line := range strings.FieldsSeq(strings.TrimSuffix(listed, "ok")) {
		name, err := hex.DecodeString(line)
		check(tb, err)
		names = append(names, string(name))
	}
	if len(names) == 0 { // a broker always has amq.topic
		tb.Fatalf("rabbittest: no names in %q", listed)
	}
	return names
}

// Bindings describes each binding but the default exchange's, with its source, key, destination and arguments.
func (n *Node) Bindings(tb testing.TB) []string {
	tb.Helper()
	listed := n.Ctl(tb, "eval", `[io:format("~0p~n", [B]) ||
		{binding, {resource, _, _, Source}, _, _, _} = B <- rabbit_binding:list(<<"/">>), Source =/= <<>>], ok.`)
	return strings.FieldsFunc(strings.TrimSuffix(listed, "ok"), func(r rune) bool { return r == '\n' })
}

// SetMemoryAlarm raises or clears the memory alarm, and returns once the broker
// reports it so. A connection is blocked only after it next publishes.
func (n *Node) SetMemoryAlarm(tb testing.TB, on bool) {
	tb.Helper()
	watermark := "Configured"
	if on {
		watermark = "0.0"
	}
	// Setting and asking in one expression saves the start of a second VM.
	expr := `{ok, Configured} = application:get_env(rabbit, vm_memory_high_watermark),
		vm_memory_monitor:set_vm_memory_high_watermark(` + watermark + `),
		lists:keymember({resource_limit, memory, node()}, 1, rabbit_alarm:get_alarms()).`
	check(tb, n.running(tb).Await(func() error {
		if raised := n.Ctl(tb, "eval", expr); raised != strconv.FormatBool(on) {
			return fmt.Errorf("memory alarm is still %s", raised)
		}
		return nil
	}))
}
