package rabbittest

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// Rights are an account's patterns for the names that it may use in the default virtual host.
type Rights struct{ Configure, Write, Read string }

// AllRights lets an account use every name.
var AllRights = Rights{".*", ".*", ".*"}

// AddUser makes an account.
func (n *Node) AddUser(tb testing.TB, user, password string, may Rights) {
	tb.Helper()
	n.Eval(tb, fmt.Sprintf(`ok = rabbit_auth_backend_internal:add_user(<<%[1]q>>, <<%[2]q>>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<%[1]q>>, <<"/">>, <<%[3]q>>, <<%[4]q>>, <<%[5]q>>, <<"test">>)`,
		user, password, may.Configure, may.Write, may.Read))
}

// Names returns those of all queues and exchanges.
func (n *Node) Names(tb testing.TB) []string {
	tb.Helper()
	listed := n.Eval(tb, `[io:format("~s~n", [binary:encode_hex(Name)]) ||
		{resource, _, _, Name} <- rabbit_amqqueue:list_names() ++ rabbit_exchange:list_names()]`)
	var names []string
	for line := range strings.FieldsSeq(listed) {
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
	listed := n.Eval(tb, `[io:format("~0p~n", [B]) ||
		{binding, {resource, _, _, Source}, _, _, _} = B <- rabbit_binding:list(<<"/">>), Source =/= <<>>]`)
	return strings.FieldsFunc(listed, func(r rune) bool { return r == '\n' })
}

// SetMemoryAlarm raises or clears the memory alarm, and returns once the broker
// reports it so. A connection is blocked only after it next publishes.
func (n *Node) SetMemoryAlarm(tb testing.TB, on bool) {
	tb.Helper()
	watermark := "Configured"
	if on {
		watermark = "0.0"
	}
	expr := `{ok, Configured} = application:get_env(rabbit, vm_memory_high_watermark),
		vm_memory_monitor:set_vm_memory_high_watermark(` + watermark + `),
		io:write(lists:keymember({resource_limit, memory, node()}, 1, rabbit_alarm:get_alarms()))`
	check(tb, n.running(tb).Await(func() error {
		if raised := n.Eval(tb, expr); raised != strconv.FormatBool(on) {
			return fmt.Errorf("memory alarm is still %s", raised)
		}
		return nil
	}))
}
