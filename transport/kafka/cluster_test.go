package kafka_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
)

// The subtests take turns on one cluster. No other test runs meanwhile, since three brokers keep a small
// machine busy.
func TestOnThreeNodes(t *testing.T) {
	cluster := kafkatest.Start(t, kafkatest.Options{Nodes: 3})
	for _, test := range []struct {
		name string
		run  func(*rig, *kafkatest.Cluster)
	}{
		{"ALeaderThatShutsDownIsFollowed", aLeaderShutsDown},
		{"EventsAreHeldThroughTooFewInSyncReplicas", tooFewAreInSync},
		{"TheDeathOfTheCoordinatorsFollowerCancelsNothing", aFollowerDies},
		{"AGroupSkipsNothingAfterAnUncleanElection", anElectionIsUnclean},
	} {
		if !t.Run(test.name, func(t *testing.T) {
			cluster.AwaitInSync(t)
			test.run(rigOn(t, cluster.Links(t), kafkatest.Namespace()), cluster)
		}) {
			return // it may have left a node stopped
		}
	}
}

func aLeaderShutsDown(r *rig, cluster *kafkatest.Cluster) {
	tr := r.producing()
	check.Equal(r, "replicas", len(r.describe(r.topic("n"))[0].Replicas), 3)
	c := r.join(r.open(), "g", "n") // on tr, it would bring the leader up to date
	r.send(tr, "n", "b")
	r.expect(c, "b")
	leader := cluster.Leader(r, r.topic("n"), 0)
	leader.Shutdown(r)
	defer leader.Restart(r)
	r.send(tr, "n", "c")
	r.expect(c, "c")
}

func tooFewAreInSync(r *rig, cluster *kafkatest.Cluster) {
	r.createAs(kmsg.CreateTopicsRequestTopic{Topic: r.topic("n"), NumPartitions: 1, ReplicationFactor: 3}, "min.insync.replicas=3")
	cluster.AwaitInSync(r)
	node := cluster.Nodes[2]
	node.Shutdown(r)
	r.eventually("the replica is out", func() bool { return len(r.describe(r.topic("n"))[0].ISR) == 2 })
	check.Is(r, r.open().Publish(r.ctx, events("n", "k", "refused")...), transport.ErrUnavailable, transport.ErrNotSent)
	r.heldUntil(func() { node.Restart(r) }, "fewer in-sync replicas than min.insync.replicas")
}

func aFollowerDies(r *rig, cluster *kafkatest.Cluster) {
	tr, c := r.producing(), r.subscribe(ordered("g", "n"))
	r.send(tr, "n", "acknowledged", "held")
	first, held := r.receive(c), r.receive(c)
	spared := []*kafkatest.Node{cluster.Coordinator(r, r.groupID()), cluster.Controller(r)}
	follower := cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(n *kafkatest.Node) bool { return !slices.Contains(spared, n) })]
	follower.Crash()
	defer follower.Restart(r)
	r.ack(first)
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, stamped("next")...) == nil })
	r.awaitBeats(2)
	r.ack(held)
	r.expect(c, "next")
}

func anElectionIsUnclean(r *rig, cluster *kafkatest.Cluster) {
	r.createAs(kmsg.CreateTopicsRequestTopic{
		Topic: r.topic("n"), NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0, 1}}},
	}, "min.insync.replicas=1", "unclean.leader.election.enable=true")
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "on both")
	cluster.Nodes[1].Shutdown(r)
	r.send(tr, "n", "lost 1", "lost 2")
	r.expect(c, "on both", "lost 1", "lost 2")
	check.OK(r, c.Close(r.ctx))

	cluster.Nodes[0].Crash()
	defer cluster.Nodes[0].Restart(r)
	cluster.Nodes[1].Restart(r)
	check.Equal(r, "the new leader", cluster.Leader(r, r.topic("n"), 0).ID, 1)
	tr = r.open()
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, stamped("x", "y", "z")...) == nil })
	r.expect(r.join(tr, "g", "n"), "x", "y", "z")
	r.awaitProblem("has lost offsets 1 to 2")
}
