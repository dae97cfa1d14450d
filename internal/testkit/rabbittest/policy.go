package rabbittest

import (
	"encoding/json"
	"fmt"
	"regexp"
	"testing"
)

// Policy is the keys of a policy, such as "max-length", and their values.
type Policy map[string]any

// hosted is what Amazon MQ's default policy sets on every queue, less the keys for classic queues alone:
// a policy that has one of those does not match a quorum queue.
var hosted = Policy{"max-length": 8_000_000, "overflow": "reject-publish"}

// Host returns the prefix of the namespaces that have a hosted broker's policy.
func (n *Node) Host(tb testing.TB) (prefix string) {
	tb.Helper()
	n.hosting.Do(func() { n.SetPolicy(tb, "hosted", hosted) })
	return "hosted"
}

// SetPolicy gives p to the queues and exchanges of a namespace, in the whole cluster, in place of an earlier one.
func (n *Node) SetPolicy(tb testing.TB, namespace string, p Policy) {
	tb.Helper()
	n.setPolicy(tb, "parse_set", "all", namespace, p)
}

// SetOperatorPolicy is SetPolicy for an operator policy, which applies to queues beside the other.
func (n *Node) SetOperatorPolicy(tb testing.TB, namespace string, p Policy) {
	tb.Helper()
	n.setPolicy(tb, "parse_set_op", "queues", namespace, p)
}

// With no namespace, it is for every object that has no other.
func (n *Node) setPolicy(tb testing.TB, function, to, namespace string, p Policy) {
	tb.Helper()
	definition, err := json.Marshal(p)
	check(tb, err)
	priority := "1"
	if namespace == "" {
		priority = "0"
	}
	n.Eval(tb, fmt.Sprintf(`ok = rabbit_policy:%s(<<"/">>, <<%q>>, <<%q>>, <<%q>>, <<%q>>, <<%q>>, <<"test">>)`,
		function, "policy-"+namespace, "^"+regexp.QuoteMeta(namespace), definition, priority, to))
}
