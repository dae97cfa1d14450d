package kafka

import (
	"context"
	"maps"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"
)

// committed returns a group's positions in those of the partitions that have one, or all that it has if
// partitions is empty.
func (s *session) committed(ctx context.Context, coordinator, groupID string, partitions []partition) (map[partition]position, error) {
	request := &offsetfetch.Request{GroupID: groupID}
	for _, t := range byTopic(partitions) {
		request.Topics = append(request.Topics, offsetfetch.RequestTopic{Name: t.Topic, PartitionIndexes: t.Partitions})
	}
	answer, err := call[*offsetfetch.Response](ctx, s, coordinator, request)
	if err != nil {
		return nil, err
	}
	if answer.ErrorCode != 0 {
		return nil, refusal(answer.ErrorCode, "")
	}
	positions := map[partition]position{}
	for _, t := range answer.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 && kafkago.Error(p.ErrorCode) != kafkago.UnknownTopicOrPartition {
				return nil, aboutTopic(t.Name, refusal(p.ErrorCode, ""))
			}
			if p.ErrorCode == 0 && p.CommittedOffset >= 0 {
				positions[partition{t.Name, p.PartitionIndex}] = position{p.CommittedOffset, p.ComittedLeaderEpoch}
			}
		}
	}
	return positions, nil
}

func (m *member) commit(ctx context.Context, s *session) error {
	return m.commitClaims(ctx, s, m.claims)
}

// commitLost saves the group from repeating what was settled just before an outage or the lease's end. The
// coordinator takes it only if the partitions have not been shared out again.
func (m *member) commitLost(ctx context.Context, s *session) error {
	if err := m.commitClaims(ctx, s, m.lost); moving(err) || ctx.Err() != nil {
		return err
	}
	m.lost = nil
	return nil
}

// commitClaims stores the position of each claim that has moved. An ordered member always stores one, for its lease.
func (m *member) commitClaims(ctx context.Context, s *session, claims map[partition]*claim) error {
	positions := map[partition]position{}
	for p, cl := range claims {
		if at := cl.position(); at != cl.committed || m.c.sub.Ordered && len(positions) == 0 {
			positions[p] = at
		}
	}
	if len(positions) == 0 {
		return nil
	}
	stored, err := m.store(ctx, s, positions)
	for _, p := range stored {
		claims[p].committed = positions[p]
	}
	return err
}

func (m *member) store(ctx context.Context, s *session, positions map[partition]position) (stored []partition, err error) {
	answer, sent, err := m.sendCommit(ctx, s, m.commitRequest(positions))
	if err != nil {
		return nil, err
	}
	for _, t := range answer.Topics {
		for _, got := range t.Partitions {
			p := partition{t.Name, got.PartitionIndex}
			switch _, asked := positions[p]; {
			case !asked:
			case got.ErrorCode == 0:
				stored = append(stored, p)
				m.lease.renew(commitStored, sent)
			case kafkago.Error(got.ErrorCode) != kafkago.UnknownTopicOrPartition: // a deleted topic needs no offset
				err = aboutTopic(t.Name, refusal(got.ErrorCode, "commit"))
			}
		}
	}
	return stored, err
}

// sendCommit uses the connection that all groups share. An ordered member's lease cannot wait for other
// groups' commits, so after a third of the session it sends its own again on a connection to itself.
func (m *member) sendCommit(ctx context.Context, s *session, request *offsetcommit.Request) (answer *offsetcommit.Response, sent time.Time, err error) {
	sent, shared := time.Now(), ctx
	if m.c.sub.Ordered {
		var cancel func()
		shared, cancel = context.WithTimeout(ctx, m.sessionTimeout()/3)
		defer cancel()
	}
	if answer, err = call[*offsetcommit.Response](shared, s, m.coordinator, request); err != nil && shared.Err() != nil && ctx.Err() == nil {
		sent = time.Now()
		answer, err = callAlone[*offsetcommit.Response](ctx, s, m.coordinator, requestTimeout, request)
	}
	return answer, sent, err
}

func (m *member) commitRequest(positions map[partition]position) *offsetcommit.Request {
	request := &offsetcommit.Request{GroupID: m.group, GenerationID: m.generation, MemberID: m.id, RetentionTimeMs: -1}
	for _, t := range byTopic(slices.Collect(maps.Keys(positions))) {
		topic := offsetcommit.RequestTopic{Name: t.Topic}
		for _, index := range t.Partitions {
			at := positions[partition{t.Topic, index}]
			topic.Partitions = append(topic.Partitions, offsetcommit.RequestPartition{
				PartitionIndex: index, CommittedOffset: at.offset, CommittedLeaderEpoch: at.epoch,
			})
		}
		request.Topics = append(request.Topics, topic)
	}
	return request
}
