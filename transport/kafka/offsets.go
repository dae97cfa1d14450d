package kafka

import (
	"context"
	"errors"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
)

const (
	noEpoch     = -1
	notAnswered = -2
)

// position is an offset in a partition, with the epoch of the leader that wrote the record there or just
// before. The epoch tells whether a later leader's log still leads up to it.
type position struct {
	offset int64
	epoch  int32
}

// edge is an end of a partition, or its first record from a time on. The offset of that is -1 if there is none.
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
func (s *session) edges(ctx context.Context, topic string, e edge) ([]int64, error) {
	all, err := s.edgesOf(ctx, []string{topic}, e)
	return all[topic], err
}

// edgesOf is edges for any number of topics, with one request to each of their leaders.
func (s *session) edgesOf(ctx context.Context, topics []string, e edge) (all ends, err error) {
	err = follow(ctx, func() error {
		if all, err = s.askEdges(ctx, topics, e); err != nil {
			for _, topic := range topics {
				s.doubtLayout(topic)
			}
		}
		return err
	})
	return all, err
}

func (s *session) askEdges(ctx context.Context, topics []string, e edge) (ends, error) {
	all, byLeader := ends{}, map[string][]listoffsets.RequestTopic{}
	for topic, l := range s.layoutsOf(ctx, topics) {
		if l.err != nil {
			return nil, aboutTopic(topic, l.err)
		}
		all[topic] = slices.Repeat([]int64{notAnswered}, len(l.leaders))
		led := map[string][]listoffsets.RequestPartition{}
		for i := range int32(len(l.leaders)) {
			at, err := l.leader(i)
			if err != nil {
				return nil, aboutTopic(topic, err)
			}
			led[at.addr] = append(led[at.addr], listoffsets.RequestPartition{Partition: i, CurrentLeaderEpoch: at.epoch, Timestamp: e.timestamp})
		}
		for addr, partitions := range led {
			byLeader[addr] = append(byLeader[addr], listoffsets.RequestTopic{Topic: topic, Partitions: partitions})
		}
	}
	for addr, asked := range byLeader {
		answer, err := call[*listoffsets.Response](ctx, s, addr, &listoffsets.Request{ReplicaID: -1, IsolationLevel: int8(e.isolation), Topics: asked})
		if err != nil {
			return nil, aboutTopic(asked[0].Topic, err)
		}
		for _, t := range answer.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 {
					return nil, aboutTopic(t.Topic, refusal(p.ErrorCode, ""))
				}
				if p.Partition >= 0 && int(p.Partition) < len(all[t.Topic]) {
					all[t.Topic][p.Partition] = p.Offset
				}
			}
		}
	}
	for topic, offsets := range all {
		if slices.Contains(offsets, notAnswered) || e.timestamp < 0 && slices.Contains(offsets, -1) {
			return nil, aboutTopic(topic, errNoAnswer)
		}
	}
	return all, nil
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
