package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/deletegroups"
	"github.com/segmentio/kafka-go/protocol/deletetopics"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// remove deletes whatever the brokers list under the scratch namespace's prefix, until they list nothing.
func (e *examination) remove(ctx context.Context) (left []string, err error) {
	if !e.began {
		return nil, nil
	}
	left = []string{fmt.Sprintf("the topics and groups that begin with %q", e.prefix())}
	t, err := e.scratch.sibling(e.scratch.cfg) // the scratch transport is closed
	if err != nil {
		return left, err
	}
	defer t.Close(ctx)
	s, err := t.loop.Connect(ctx)
	if err != nil {
		return left, err
	}
	for {
		topics, topicsErr := s.removeTopics(ctx, e.prefix())
		groups, groupsErr := s.removeGroups(ctx, e.prefix())
		if found := slices.Concat(topics, groups); len(found) > 0 {
			left = found
		} else if err = cmp.Or(topicsErr, groupsErr); err == nil {
			return nil, nil
		}
		// Brokers forget a topic a moment after the controller, and a group that was left in mid-join has a member
		// until its session ends. Only a refusal ends the wait, once the other kind is done.
		if stuck(topics, topicsErr) && stuck(groups, groupsErr) || !pace.Sleep(ctx, 100*time.Millisecond) {
			return left, cmp.Or(topicsErr, groupsErr, ctx.Err())
		}
	}
}

// stuck reports whether another round would change nothing.
func stuck(found []string, err error) bool {
	if err == nil {
		return len(found) == 0
	}
	return errors.Is(err, transport.ErrPermanent) || hasCode(err, kafkago.TopicDeletionDisabled)
}

// removeTopics asks for the deletion of the topics that begin with prefix, and returns those that it found.
func (s *session) removeTopics(ctx context.Context, prefix string) (found []string, err error) {
	v, err := s.look(ctx, s.contactAddr(), nil)
	var topics []string
	for name := range v.layouts {
		if strings.HasPrefix(name, prefix) {
			topics, found = append(topics, name), append(found, fmt.Sprintf("topic %q", name))
		}
	}
	if topics == nil {
		return nil, err
	}
	slices.Sort(found)
	return found, s.deleteTopics(ctx, topics)
}

func (s *session) deleteTopics(ctx context.Context, topics []string) error {
	answer, err := callController[*deletetopics.Response](ctx, s, &deletetopics.Request{TopicNames: topics, TimeoutMs: milliseconds(brokerTimeout)})
	if err != nil {
		return err
	}
	for _, r := range answer.Responses {
		if r.ErrorCode != int16(kafkago.UnknownTopicOrPartition) {
			err = cmp.Or(err, refusal(r.ErrorCode, ""))
		}
	}
	return err
}

// removeGroups is removeTopics for groups. Each broker lists and deletes those that it coordinates.
func (s *session) removeGroups(ctx context.Context, prefix string) (found []string, failure error) {
	for _, addr := range s.listed() {
		ids, err := s.groupIDsAt(ctx, addr)
		failure = cmp.Or(failure, err)
		request := &deletegroups.Request{}
		for _, id := range ids {
			if strings.HasPrefix(id, prefix) {
				request.GroupIDs, found = append(request.GroupIDs, id), append(found, fmt.Sprintf("group %q", id))
			}
		}
		if request.GroupIDs == nil {
			continue
		}
		answer, err := call[*deletegroups.Response](ctx, s, addr, request)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		for _, r := range answer.Responses {
			if r.ErrorCode != int16(kafkago.GroupIdNotFound) {
				failure = cmp.Or(failure, refusal(r.ErrorCode, ""))
			}
		}
	}
	return found, failure
}
