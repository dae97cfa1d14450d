package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// These name what [assign] does. Kafka admits only members that share one.
const orderedAssignor, unorderedAssignor = "holdfast-ordered", "holdfast-cooperative"

func isOurAssignor(name string) bool { return name == orderedAssignor || name == unorderedAssignor }

func (m *member) assignor() string {
	if m.c.sub.Ordered {
		return orderedAssignor
	}
	return unorderedAssignor
}

func (m *member) locate(ctx context.Context, s *session) error {
	addr, err := s.coordinator(ctx, m.group)
	if err == nil {
		m.coordinator = addr
	}
	return err
}

func (s *session) coordinator(ctx context.Context, groupID string) (addr string, err error) {
	answer, err := call[*findcoordinator.Response](ctx, s, s.contactAddr(), &findcoordinator.Request{Key: groupID})
	if err != nil {
		return "", err
	}
	return hostPort(answer.Host, answer.Port), refusal(answer.ErrorCode, answer.ErrorMessage)
}

// admissible returns the refusal that each join would meet for its group or its SessionTimeout. A
// coordinator checks those first, and then turns this request away, since it names no real member and
// no protocol. Any other fault is left to the joins.
func (m *member) admissible(ctx context.Context, s *session) error {
	timeout := m.sessionTimeout()
	return follow(ctx, func() error {
		if err := m.locate(ctx, s); err != nil {
			return err
		}
		answer, err := call[*joingroup.Response](ctx, s, m.coordinator, &joingroup.Request{
			GroupID: m.group, MemberID: "holdfast-check", ProtocolType: "holdfast-check",
			SessionTimeoutMS: milliseconds(timeout), RebalanceTimeoutMS: milliseconds(joinTimeout(timeout)),
		})
		if err != nil {
			return err
		}
		switch kafkago.Error(answer.ErrorCode) {
		case kafkago.InvalidSessionTimeout:
			return refusal(answer.ErrorCode, fmt.Sprintf("SessionTimeout is %v, which is not within the broker's group.min.session.timeout.ms and group.max.session.timeout.ms", timeout))
		case kafkago.GroupAuthorizationFailed: // finding it needs only leave to describe it
			return refusal(answer.ErrorCode, "the account may not read it")
		}
		return nil
	})
}

// join goes through one rebalance, and returns the member's share. Members join without waiting for their
// handlers, and a join may wait for a crashed member's whole session, so heartbeats and commits go on.
func (m *member) join(ctx context.Context, s *session) ([]partition, error) {
	m.offered, m.revision = *m.c.topics.Load(), m.c.revision.Load()
	data, err := offer{
		Topics: m.offered, Generation: m.generation, Sole: m.c.order.Topic, owned: slices.Collect(maps.Keys(m.claims)),
		Patterns: m.c.served(m.c.group.Load()), Handles: m.c.sub.Handles, Needs: m.c.needs.toOffer(m.generation, m.retryPartitions()),
	}.encode()
	if err != nil {
		return nil, err
	}
	timeout := joinTimeout(m.sessionTimeout())
	stop := m.meanwhile(ctx, s, m.heartbeat, m.commit)
	joined, err := callWithin[*joingroup.Response](ctx, s, m.coordinator, timeout+requestTimeout, &joingroup.Request{
		GroupID: m.group, MemberID: m.id, SessionTimeoutMS: milliseconds(m.sessionTimeout()), RebalanceTimeoutMS: milliseconds(timeout),
		ProtocolType: "consumer", Protocols: []joingroup.RequestProtocol{{Name: m.assignor(), Metadata: data}},
	})
	stop()
	if err != nil {
		return nil, err
	}
	if err = refusal(joined.ErrorCode, ""); err == nil || hasCode(err, kafkago.MemberIDRequired) {
		m.id = joined.MemberID
		m.c.memberID.Store(&joined.MemberID)
	}
	if err != nil {
		return nil, err
	}
	m.generation = joined.GenerationID
	return m.sync(ctx, s, joined)
}

func (m *member) sync(ctx context.Context, s *session, joined *joingroup.Response) (share []partition, err error) {
	request := &syncgroup.Request{GroupID: m.group, GenerationID: m.generation, MemberID: m.id}
	if joined.LeaderID == m.id {
		if request.Assignments, err = lead(joined.Members); err != nil {
			return nil, err
		}
	}
	defer m.meanwhile(ctx, s, m.heartbeat)()
	sent := time.Now()
	synced, err := callWithin[*syncgroup.Response](ctx, s, m.coordinator, joinTimeout(m.sessionTimeout())+requestTimeout, request)
	if err != nil {
		return nil, err
	}
	if synced.ErrorCode != 0 {
		return nil, refusal(synced.ErrorCode, "")
	}
	m.lease.renew(groupStable, sent)
	share, inForce, err := decodeShare(synced.Assignments)
	if !m.c.needs.settle(inForce) {
		m.c.complain(s, errors.New("its leader is of the first release, and moves no partition to a member that handles its events; upgrade every member"))
	}
	return m.withRetries(share), err
}

func lead(members []joingroup.ResponseMember) (all []syncgroup.RequestAssignment, err error) {
	offers := map[string]offer{}
	for _, member := range members {
		if offers[member.MemberID], err = decodeOffer(member.Metadata); err != nil {
			return nil, fmt.Errorf("read the subscription of member %q: %w", member.MemberID, err)
		}
	}
	shares, inForce := assign(offers), needsInForce(offers)
	for id := range offers {
		data, err := encodeShare(shares[id], inForce)
		if err != nil {
			return nil, err
		}
		all = append(all, syncgroup.RequestAssignment{MemberID: id, Assignment: data})
	}
	return all, nil
}

func (m *member) heartbeat(ctx context.Context, s *session) error {
	sent := time.Now()
	answer, err := call[*heartbeat.Response](ctx, s, m.coordinator, &heartbeat.Request{GroupID: m.group, GenerationID: m.generation, MemberID: m.id})
	if err != nil {
		return err
	}
	if err = refusal(answer.ErrorCode, ""); err == nil || hasCode(err, kafkago.RebalanceInProgress) {
		m.lease.renew(memberHeard, sent)
	}
	if err == nil && !m.mustJoin { // between a join and its sync, a broker may answer as if the group were stable
		m.lease.renew(groupStable, sent)
	}
	return err
}

// meanwhile repeats requests while the member waits for another, which meets the same faults. The member
// must not change until it has called stop.
func (m *member) meanwhile(ctx context.Context, s *session, requests ...func(context.Context, *session) error) (stop func()) {
	if m.id == "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var repeating sync.WaitGroup
	for _, request := range requests {
		repeating.Go(func() {
			for last := time.Now(); pace.Sleep(ctx, beatInterval-time.Since(last)); {
				last = time.Now()
				_ = request(ctx, s)
			}
		})
	}
	return func() { cancel(); repeating.Wait() }
}
