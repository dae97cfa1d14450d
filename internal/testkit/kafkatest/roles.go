package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

const askTimeout = 5 * time.Second

// ask puts a request to this node and no other, on a new connection.
func ask[R kmsg.Response](ctx context.Context, n *Node, request kmsg.Request) (R, error) {
	return askAt[R](ctx, n.Addr(), request)
}

func askAt[R kmsg.Response](ctx context.Context, addr string, request kmsg.Request) (R, error) {
	var none R
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	if err != nil {
		return none, err
	}
	defer client.Close()
	answer, err := client.SeedBrokers()[0].Request(ctx, request)
	if err != nil {
		return none, err
	}
	return answer.(R), nil
}

// serves returns nil if the node lists itself among the brokers.
func (n *Node) serves() error {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	answer, err := ask[*kmsg.MetadataResponse](ctx, n, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
	if err == nil && !slices.ContainsFunc(answer.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == n.ID }) {
		err = errors.New("it is not yet a broker")
	}
	return err
}

// running returns a node that is neither stopped nor paused.
func (c *Cluster) running() *Node {
	return c.Nodes[max(0, slices.IndexFunc(c.Nodes, func(n *Node) bool { return !n.away.Load() }))]
}

func (c *Cluster) await(ready func(context.Context) error) error {
	return c.running().process.Load().Await(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		defer cancel()
		return ready(ctx)
	})
}

// awaitCoordinator has Kafka make its topic of offsets, which it does on first use, and load it.
func (c *Cluster) awaitCoordinator() error {
	return c.await(func(ctx context.Context) error {
		answer, err := (&kmsg.OffsetFetchRequest{Group: "ready"}).RequestWith(ctx, c.client)
		if err == nil && answer.ErrorCode != kerr.GroupIDNotFound.Code {
			err = kerr.ErrorForCode(answer.ErrorCode)
		}
		return err
	})
}

// holder waits until find names a running node.
func (c *Cluster) holder(tb testing.TB, find func(context.Context, *Node) (id int32, err error)) (n *Node) {
	tb.Helper()
	check.OK(tb, c.await(func(ctx context.Context) error {
		id, err := find(ctx, c.running())
		if err != nil || id < 0 || c.Nodes[id].away.Load() {
			return errors.Join(err, fmt.Errorf("node %d has the role", id))
		}
		n = c.Nodes[id]
		return nil
	}))
	return n
}

// Leader waits until a running node leads a partition, and returns it.
func (c *Cluster) Leader(tb testing.TB, topic string, partition int32) *Node {
	tb.Helper()
	return c.holder(tb, func(ctx context.Context, n *Node) (int32, error) {
		answer, err := ask[*kmsg.MetadataResponse](ctx, n, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
		if err != nil {
			return -1, err
		}
		for _, p := range answer.Topics[0].Partitions {
			if p.Partition == partition {
				return p.Leader, nil
			}
		}
		return -1, kerr.ErrorForCode(answer.Topics[0].ErrorCode)
	})
}

// Coordinator waits until a running node coordinates a group, and returns it.
func (c *Cluster) Coordinator(tb testing.TB, groupID string) *Node {
	tb.Helper()
	return c.holder(tb, func(ctx context.Context, n *Node) (int32, error) {
		answer, err := ask[*kmsg.FindCoordinatorResponse](ctx, n, &kmsg.FindCoordinatorRequest{CoordinatorKey: groupID, CoordinatorKeys: []string{groupID}})
		switch {
		case err != nil:
			return -1, err
		case len(answer.Coordinators) > 0:
			return answer.Coordinators[0].NodeID, kerr.ErrorForCode(answer.Coordinators[0].ErrorCode)
		}
		return answer.NodeID, kerr.ErrorForCode(answer.ErrorCode)
	})
}

// Controller waits until a running node is the active controller, and returns it.
func (c *Cluster) Controller(tb testing.TB) *Node {
	tb.Helper()
	return c.holder(tb, func(ctx context.Context, n *Node) (int32, error) {
		if c.zooKeeper != "" {
			answer, err := ask[*kmsg.MetadataResponse](ctx, n, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
			if err != nil {
				return -1, err
			}
			return answer.ControllerID, nil
		}
		// With KRaft, metadata names any broker as the controller. A broker would also forward a question
		// about the quorum to a paused controller and wait 30 s for it, so each voter is asked directly.
		for _, voter := range c.Nodes {
			if !voter.away.Load() && voter.leadsQuorum(ctx) {
				return voter.ID, nil
			}
		}
		return -1, errors.New("no running node leads the quorum")
	})
}

func (n *Node) leadsQuorum(ctx context.Context) bool {
	answer, err := askAt[*kmsg.DescribeQuorumResponse](ctx, n.listeners[controllerListener].addr, &kmsg.DescribeQuorumRequest{
		Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}},
	})
	if err != nil || len(answer.Topics) == 0 {
		return false
	}
	p := answer.Topics[0].Partitions[0]
	return p.ErrorCode == 0 && p.LeaderID == n.ID
}

// AwaitInSync waits until every node says that every replica of every partition is in sync.
func (c *Cluster) AwaitInSync(tb testing.TB) {
	tb.Helper()
	for _, n := range c.Nodes {
		check.OK(tb, c.await(func(ctx context.Context) error {
			answer, err := ask[*kmsg.MetadataResponse](ctx, n, &kmsg.MetadataRequest{})
			if err != nil {
				return err
			}
			for _, t := range answer.Topics {
				for _, p := range t.Partitions {
					if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
						return fmt.Errorf("partition %d of %s has the leader %d, and %v in sync", p.Partition, *t.Topic, p.Leader, p.ISR)
					}
				}
			}
			return nil
		}))
	}
}
