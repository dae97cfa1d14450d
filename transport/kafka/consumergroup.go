package kafka

import (
	"cmp"
	"context"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/deletegroups"
	"github.com/segmentio/kafka-go/protocol/describegroups"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/listgroups"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// These are the requests about a consumer group that need no place in it.

// atCoordinator follows a group's coordinator until do has reached it.
func (s *session) atCoordinator(ctx context.Context, groupID string, do func(coordinator string) error) error {
	return follow(ctx, func() error {
		coordinator, err := s.coordinator(ctx, groupID)
		if err != nil {
			return err
		}
		return do(coordinator)
	})
}

// visitCommits goes through a group's commits in some partitions, or in all if partitions is empty.
func (s *session) visitCommits(ctx context.Context, coordinator, groupID string, partitions []partition, visit func(p partition, at position, metadata string)) error {
	request := &offsetfetch.Request{GroupID: groupID}
	for _, t := range byTopic(partitions) {
		request.Topics = append(request.Topics, offsetfetch.RequestTopic{Name: t.Topic, PartitionIndexes: t.Partitions})
	}
	answer, err := call[*offsetfetch.Response](ctx, s, coordinator, request)
	if err != nil {
		return err
	}
	if answer.ErrorCode != 0 {
		return refusal(answer.ErrorCode, "")
	}
	for _, t := range answer.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 && kafkago.Error(p.ErrorCode) != kafkago.UnknownTopicOrPartition {
				return aboutTopic(t.Name, refusal(p.ErrorCode, ""))
			}
			if p.ErrorCode == 0 && p.CommittedOffset >= 0 {
				visit(partition{t.Name, p.PartitionIndex}, position{p.CommittedOffset, p.ComittedLeaderEpoch}, p.Metadata)
			}
		}
	}
	return nil
}

// committed returns a group's positions in those of the partitions that have one, or all that it has if
// partitions is empty.
func (s *session) committed(ctx context.Context, coordinator, groupID string, partitions []partition) (map[partition]position, error) {
	positions := map[partition]position{}
	if err := s.visitCommits(ctx, coordinator, groupID, partitions, func(p partition, at position, _ string) { positions[p] = at }); err != nil {
		return nil, err
	}
	return positions, nil
}

// commitsOf returns all of a group's positions. One that no member has joined has none.
func (s *session) commitsOf(ctx context.Context, groupID string) (commits map[partition]position, err error) {
	err = s.atCoordinator(ctx, groupID, func(coordinator string) error {
		commits, err = s.committed(ctx, coordinator, groupID, nil)
		return err
	})
	if hasCode(err, kafkago.GroupIdNotFound) {
		return nil, nil
	}
	return commits, err
}

// commitFor stores the positions of a group that has no member.
func (s *session) commitFor(ctx context.Context, groupID string, positions map[partition]position, metadata func(partition) string) error {
	if len(positions) == 0 {
		return nil
	}
	return s.atCoordinator(ctx, groupID, func(coordinator string) error {
		answer, err := call[*offsetcommit.Response](ctx, s, coordinator, newCommit(groupID, positions, metadata))
		if err != nil {
			return err
		}
		for _, t := range answer.Topics {
			for _, p := range t.Partitions {
				err = cmp.Or(err, aboutTopic(t.Name, refusal(p.ErrorCode, "commit")))
			}
		}
		return err
	})
}

// attendance is a consumer group's members.
type attendance struct {
	members []string
	stable  bool             // otherwise the coordinator tells no offers
	offers  map[string]offer // of the members that are Holdfast's
}

// foreign reports whether the members are known to be another client's.
func (a attendance) foreign() bool { return a.stable && len(a.members) > 0 && len(a.offers) == 0 }

func (s *session) attendance(ctx context.Context, groupID string) (a attendance, err error) {
	err = s.atCoordinator(ctx, groupID, func(coordinator string) error {
		answer, err := call[*describegroups.Response](ctx, s, coordinator, &describegroups.Request{Groups: []string{groupID}})
		switch {
		case err != nil:
			return err
		case len(answer.Groups) != 1:
			return errNoAnswer
		}
		group := answer.Groups[0]
		a = attendance{stable: group.GroupState == "Stable" || len(group.Members) == 0, offers: map[string]offer{}}
		for _, member := range group.Members {
			if a.members = append(a.members, member.MemberID); a.stable && isOurAssignor(group.ProtocolData) {
				a.offers[member.MemberID], _ = decodeOffer(member.MemberMetadata) // one that is unreadable tells nothing
			}
		}
		return refusal(group.ErrorCode, "")
	})
	if hasCode(err, kafkago.GroupIdNotFound) {
		return attendance{stable: true}, nil
	}
	return a, err
}

// awaitAttendance asks until the group is stable and done says so, or patience is over.
func (s *session) awaitAttendance(ctx context.Context, groupID string, patience time.Duration, done func(attendance) bool) (attendance, error) {
	for began := time.Now(); ; {
		a, err := s.attendance(ctx, groupID)
		if err != nil || a.stable && (done == nil || done(a)) || time.Since(began) > patience {
			return a, err
		}
		pace.Sleep(ctx, beatInterval/2) // if ctx ends, the next request says so
	}
}

// groupIDs lists the consumer groups of those brokers that answer.
func (s *session) groupIDs(ctx context.Context) (ids []string, failure error) {
	for _, addr := range s.listed() {
		listed, err := s.groupIDsAt(ctx, addr)
		ids, failure = append(ids, listed...), cmp.Or(failure, err)
	}
	slices.Sort(ids)
	return slices.Compact(ids), failure
}

// groupIDsAt lists the consumer groups that one broker coordinates. It may return some together with an error.
func (s *session) groupIDsAt(ctx context.Context, addr string) (ids []string, err error) {
	listed, err := call[*listgroups.Response](ctx, s, addr, &listgroups.Request{})
	if err != nil {
		return nil, err
	}
	for _, g := range listed.Groups {
		ids = append(ids, g.GroupID)
	}
	return ids, refusal(listed.ErrorCode, "")
}

// deleteGroup removes a consumer group and its offsets. Kafka refuses that while it has members, so with evict it first
// drops them: one that has crashed would stay for its session. One that is running may be back first, and keep the group.
// It leaves a group alone that another client has taken over.
func (s *session) deleteGroup(ctx context.Context, groupID string, evict bool) error {
	a, err := s.awaitAttendance(ctx, groupID, rebalancePatience, nil)
	if err != nil || a.foreign() {
		return err
	}
	err = s.atCoordinator(ctx, groupID, func(coordinator string) error {
		for i := 0; evict && i < len(a.members); i++ {
			s.dropMember(ctx, coordinator, groupID, a.members[i])
		}
		answer, err := call[*deletegroups.Response](ctx, s, coordinator, &deletegroups.Request{GroupIDs: []string{groupID}})
		switch {
		case err != nil:
			return err
		case len(answer.Responses) != 1:
			return errNoAnswer
		}
		return refusal(answer.Responses[0].ErrorCode, "delete it")
	})
	if hasCode(err, kafkago.GroupIdNotFound) || evict && hasCode(err, kafkago.NonEmptyGroup) {
		return nil
	}
	return err
}

// dropMember may fail: the group then drops a member that is gone after SessionTimeout.
func (s *session) dropMember(ctx context.Context, coordinator, groupID, memberID string) {
	_, _ = call[*leavegroup.Response](ctx, s, coordinator, &leavegroup.Request{
		GroupID: groupID, Members: []leavegroup.RequestMember{{MemberID: memberID}},
	})
}
