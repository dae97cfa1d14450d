//go:build unix

package faults

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
)

var kafkaFaults = []fault{
	{"kill-partition-leader", depose(partitionLeader, killNode)},
	{"pause-partition-leader", depose(partitionLeader, pauseNode)},
	{"kill-coordinator", depose(coordinator, killNode)},
	{"pause-coordinator", depose(coordinator, pauseNode)},
	{"kill-controller", depose(controller, killNode)},
	{"pause-controller", depose(controller, pauseNode)},
	{"rolling-restart", (*run).rollingRestart},
	{"join-and-leave", (*run).joinAndLeave},
}

// holder waits until a running node has a role, and returns it.
type holder func() *kafkatest.Node

func partitionLeader(r *run) holder {
	partition := r.random.Int32N(partitions)
	return func() *kafkatest.Node {
		return r.broker.kafka.Leader(r.t, r.broker.namespace+"__topic."+topic, partition)
	}
}

func coordinator(r *run) holder {
	return func() *kafkatest.Node { return r.broker.kafka.Coordinator(r.t, r.broker.namespace+"__group."+group) }
}

func controller(r *run) holder {
	return func() *kafkatest.Node { return r.broker.kafka.Controller(r.t) }
}

func killNode(r *run, n *kafkatest.Node) (repair func()) {
	n.Crash()
	return func() { n.Restart(r.t) }
}

func pauseNode(r *run, n *kafkatest.Node) (repair func()) { return n.Pause(r.t) }

// depose returns a strike that stops the node with a role, until another has it and events flow again.
func depose(role func(*run) holder, stop func(*run, *kafkatest.Node) (repair func())) func(*run) {
	return func(r *run) {
		r.broker.kafka.AwaitInSync(r.t)
		find := role(r)
		old, began := find(), time.Now()
		repair := stop(r, old)
		successor := find() // a running one, and so another
		moved := time.Since(began)
		r.awaitEveryPartition()
		r.t.Logf("  node %d took over from node %d after %v; every partition flowed after %v",
			successor.ID, old.ID, moved.Round(10*time.Millisecond), time.Since(began).Round(10*time.Millisecond))
		repair()
	}
}

func (r *run) rollingRestart() {
	for _, i := range r.random.Perm(len(r.broker.kafka.Nodes)) {
		node := r.broker.kafka.Nodes[i]
		r.broker.kafka.AwaitInSync(r.t)
		node.Shutdown(r.t)
		r.awaitEveryPartition()
		node.Restart(r.t)
	}
}

// joinAndLeave adds a consumer to the group, and closes its bus once it has been given work.
func (r *run) joinAndLeave() {
	s := r.consumers[0].spec
	s.Name = fmt.Sprint("extra-consumer-", r.extras)
	r.extras++
	m := newMember(r.t, s, r.hear)
	r.await(m.Name+" to handle an event", func() bool { return m.said(saysHandled).What != "" })
	m.terminate()
	r.await(m.Name+" to end", m.gone)
	if state := m.now.Load().cmd.ProcessState; !state.Success() {
		r.t.Fatalf("%s did not close its bus in good order: %v", m.Name, state)
	}
	r.awaitEveryPartition()
}

// awaitEveryPartition is awaitRecovery for each partition too, since a fault may stall only one of them.
func (r *run) awaitEveryPartition() {
	r.t.Helper()
	next := r.ledger.next()
	r.awaitRecovery()
	asJava := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	for partition := range partitions {
		r.await(fmt.Sprint("a new event of partition ", partition, " to be handled"), func() bool {
			return r.ledger.anyHandled(next, func(key string) bool {
				return asJava.Partition(&kgo.Record{Key: []byte(key)}, partitions) == partition
			})
		})
	}
}
