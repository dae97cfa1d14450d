package kafka

import (
	"context"
	"maps"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
)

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

// commitClaims stores the position of each claim that has moved. An ordered member always stores one, for its lease, and
// a read-only one stores all when it has learnt of more patterns.
func (m *member) commitClaims(ctx context.Context, s *session, claims map[partition]*claim) error {
	positions, g := map[partition]position{}, m.c.group.Load()
	remark := m.c.sub.ReadOnly && g != m.marked
	for p, cl := range claims {
		if at := cl.position(); at != cl.committed || remark || m.c.sub.Ordered && len(positions) == 0 {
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
	if err == nil {
		m.marked = g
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
	request := newCommit(m.group, positions, m.c.mark)
	request.GenerationID, request.MemberID = m.generation, m.id
	return request
}

// newCommit returns the request of one who is no member.
func newCommit(groupID string, positions map[partition]position, metadata func(partition) string) *offsetcommit.Request {
	request := &offsetcommit.Request{GroupID: groupID, GenerationID: -1, RetentionTimeMs: -1}
	for _, t := range byTopic(slices.Collect(maps.Keys(positions))) {
		topic := offsetcommit.RequestTopic{Name: t.Topic}
		for _, index := range t.Partitions {
			p := partition{t.Topic, index}
			at := positions[p]
			topic.Partitions = append(topic.Partitions, offsetcommit.RequestPartition{
				PartitionIndex: index, CommittedOffset: at.offset, CommittedLeaderEpoch: at.epoch, CommittedMetadata: metadata(p),
			})
		}
		request.Topics = append(request.Topics, topic)
	}
	return request
}
