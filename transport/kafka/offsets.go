package kafka

import (
	"context"
	"errors"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
)

const noEpoch = -1

// position is an offset in a partition, with the epoch of the leader that wrote the record there or just
// before. The epoch tells whether a later leader's log still leads up to it.
type position struct {
	offset int64
	epoch  int32
}

// edge is an end of a partition.
type edge struct {
	timestamp int64
	isolation kafkago.IsolationLevel
}

var (
	oldest = edge{kafkago.FirstOffset, kafkago.ReadUncommitted}
	newest = edge{kafkago.LastOffset, kafkago.ReadUncommitted}
	stable = edge{kafkago.LastOffset, kafkago.ReadCommitted} // before the first transaction that is still open
)

// edges returns an edge of each partition of a topic.
func (s *session) edges(ctx context.Context, topic string, e edge) (offsets []int64, err error) {
	err = follow(ctx, func() error {
		if offsets, err = s.askEdges(ctx, topic, e); err != nil {
			s.doubtLayout(topic)
		}
		return err
	})
	return offsets, aboutTopic(topic, err)
}

func (s *session) askEdges(ctx context.Context, topic string, e edge) ([]int64, error) {
	l, err := s.layout(ctx, topic)
	if err != nil {
		return nil, err
	}
	byLeader := map[string][]listoffsets.RequestPartition{}
	for i := range int32(len(l.leaders)) {
		at, err := l.leader(i)
		if err != nil {
			return nil, err
		}
		byLeader[at.addr] = append(byLeader[at.addr], listoffsets.RequestPartition{Partition: i, CurrentLeaderEpoch: at.epoch, Timestamp: e.timestamp})
	}
	offsets := make([]int64, len(l.leaders))
	for addr, asked := range byLeader {
		answer, err := call[*listoffsets.Response](ctx, s, addr, &listoffsets.Request{
			ReplicaID: -1, IsolationLevel: int8(e.isolation), Topics: []listoffsets.RequestTopic{{Topic: topic, Partitions: asked}},
		})
		if err != nil {
			return nil, err
		}
		if len(answer.Topics) != 1 || len(answer.Topics[0].Partitions) != len(asked) {
			return nil, errNoAnswer
		}
		for _, p := range answer.Topics[0].Partitions {
			if p.ErrorCode != 0 {
				return nil, refusal(p.ErrorCode, "")
			}
			if p.Partition >= 0 && int(p.Partition) < len(offsets) {
				offsets[p.Partition] = p.Offset
			}
		}
	}
	return offsets, nil
}

// span returns where each partition of a topic begins and ends.
func (s *session) span(ctx context.Context, topic string) (first, last []int64, err error) {
	if first, err = s.edges(ctx, topic, oldest); err != nil {
		return nil, nil, err
	}
	if last, err = s.edges(ctx, topic, newest); err != nil {
		return nil, nil, err
	}
	n := min(len(first), len(last))
	return first[:n], last[:n], nil
}

// endOfEpoch returns where a leader's log stops having the records of an earlier epoch. The offset is
// negative if the broker cannot tell.
func (s *session) endOfEpoch(ctx context.Context, p partition, at leader, epoch int32) (position, error) {
	answer, err := call[*epochAnswer](ctx, s, at.addr, &epochRequest{ReplicaID: -1, Topics: []epochTopic{{
		Name: p.topic, Partitions: []epochPartition{{Index: p.index, CurrentEpoch: at.epoch, Epoch: epoch}},
	}}})
	switch {
	case errors.Is(err, errNotOffered):
		return position{-1, noEpoch}, nil
	case err != nil:
		return position{}, err
	case len(answer.Topics) != 1 || len(answer.Topics[0].Partitions) != 1:
		return position{}, errNoAnswer
	}
	got := answer.Topics[0].Partitions[0]
	return position{got.End, got.Epoch}, refusal(got.ErrorCode, "")
}
