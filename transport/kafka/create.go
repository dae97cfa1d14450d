package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
)

// maxNewPartitions keeps one request well within what brokers can set up in brokerTimeout.
const maxNewPartitions = 100

// creator makes the topics that a session's callers want, with one request for all that wait.
type creator struct {
	mu      sync.Mutex
	waiting []*creation          // the first are being made
	byName  map[string]*creation // the same
}

type creation struct {
	topicSpec
	made layout // with any error in it
	done chan struct{}
}

// create returns a layout for each topic, with any error in it. If ctx ends first, the topics are still made.
func (s *session) create(ctx context.Context, specs []topicSpec) map[string]layout {
	layouts := map[string]layout{}
	if !s.enter() {
		for _, spec := range specs {
			layouts[spec.name] = layout{err: context.Cause(s.ctx)}
		}
		return layouts
	}
	q, own := &s.creator, make([]*creation, len(specs))
	q.mu.Lock()
	if len(q.waiting) == 0 {
		q.byName = map[string]*creation{}
		s.workers.Go(s.runCreator)
	}
	for i, spec := range specs {
		if q.byName[spec.name] == nil {
			q.byName[spec.name] = &creation{topicSpec: spec, done: make(chan struct{})}
			q.waiting = append(q.waiting, q.byName[spec.name])
		}
		own[i] = q.byName[spec.name]
	}
	q.mu.Unlock()
	s.workers.Done()

	for _, c := range own {
		if !pace.Wait(ctx, c.done) {
			layouts[c.name] = layout{err: event.Interrupted(ctx)}
		} else if layouts[c.name] = c.made; c.made.err == nil {
			progress.Note(ctx)
		}
	}
	return layouts
}

func (s *session) runCreator() {
	for taken := s.creator.next(nil); len(taken) > 0; taken = s.creator.next(taken) {
		for left := taken; len(left) > 0; left = s.unfinished(left) {
			s.makeTopics(left)
		}
		s.awaitLayouts(taken)
		consumers := s.t.consumers.All()
		if slices.ContainsFunc(taken, func(made *creation) bool {
			return made.made.err == nil && slices.ContainsFunc(consumers, func(c *consumer) bool { return c.reads(made.name) })
		}) {
			pace.Signal(s.news)
		}
	}
}

// next ends the creations that are finished, and returns those for the next request.
func (q *creator) next(finished []*creation) []*creation {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range finished {
		delete(q.byName, c.name)
		close(c.done)
	}
	q.waiting = q.waiting[len(finished):]
	n := 0
	for partitions := 0; n < len(q.waiting) && partitions < maxNewPartitions; n++ {
		partitions += q.waiting[n].partitions
	}
	return slices.Clone(q.waiting[:n])
}

// makeTopics asks for the default replicas even if fewer brokers are up, since a KRaft controller also
// places them on brokers that are restarting.
func (s *session) makeTopics(all []*creation) {
	if s.t.cfg.Replicas != 0 {
		s.makeWith(all, s.t.cfg.Replicas)
		return
	}
	up := len(s.listed())
	for replicas := defaultReplicas; len(all) > 0; replicas-- {
		s.makeWith(all, replicas)
		all = slices.DeleteFunc(slices.Clone(all), func(c *creation) bool { return !hasCode(c.made.err, kafkago.InvalidReplicationFactor) })
		if replicas <= up { // no setting is at fault
			for _, c := range all {
				c.made.err = event.Unavailable(fmt.Errorf("create it: too few brokers can take %d replicas now: %w", replicas, kafkago.InvalidReplicationFactor))
			}
			return
		}
	}
}

func (s *session) makeWith(all []*creation, replicas int) {
	s.mu.Lock()
	addr, known := s.brokers[s.controller]
	if !known {
		addr = s.contact
	}
	s.mu.Unlock()
	request := &createtopics.Request{TimeoutMs: milliseconds(brokerTimeout)}
	for _, c := range all {
		request.Topics = append(request.Topics, createtopics.RequestTopic{
			Name: c.name, NumPartitions: int32(c.partitions), ReplicationFactor: int16(replicas), Configs: c.configs(),
		})
	}
	outcomes := map[string]error{}
	answer, lost := call[*createtopics.Response](s.ctx, s, addr, request)
	if lost == nil {
		lost = errNoAnswer
		for _, t := range answer.Topics {
			outcomes[t.Name] = refusal(t.ErrorCode, t.ErrorMessage)
		}
	}
	for _, c := range all {
		err, answered := outcomes[c.name]
		if !answered {
			err = lost
		}
		if c.made.err = nil; err != nil && !hasCode(err, kafkago.TopicAlreadyExists) {
			c.made.err = fmt.Errorf("create it: %w", err)
		}
	}
}

// unfinished returns the topics to ask for again after a timeout: those that are still missing, if the cluster
// has made any of the others meanwhile.
func (s *session) unfinished(asked []*creation) (left []*creation) {
	late := slices.DeleteFunc(slices.Clone(asked), func(c *creation) bool {
		return !errors.Is(c.made.err, errTimedOut) && !hasCode(c.made.err, kafkago.RequestTimedOut)
	})
	layouts := s.layoutsOfNew(late)
	for _, c := range late {
		if err := layouts[c.name].err; err == nil || hasCode(err, kafkago.LeaderNotAvailable) {
			c.made.err = nil
		} else {
			left = append(left, c)
		}
	}
	if len(left) == len(asked) {
		return nil
	}
	return left
}

func (s *session) layoutsOfNew(all []*creation) map[string]layout {
	names := make([]string, len(all))
	for i, c := range all {
		names[i] = c.name
	}
	return s.layoutsOf(s.ctx, names)
}

// awaitLayouts waits for those that were made, since brokers hear of a new topic a moment after the controller.
func (s *session) awaitLayouts(all []*creation) {
	all = slices.DeleteFunc(slices.Clone(all), func(c *creation) bool { return c.made.err != nil })
	_ = follow(s.ctx, func() error { // each has its own error
		layouts := s.layoutsOfNew(all)
		for _, c := range all {
			c.made = layouts[c.name]
		}
		if all = slices.DeleteFunc(all, func(c *creation) bool { return !moving(c.made.err) }); len(all) > 0 {
			return all[0].made.err
		}
		return nil
	})
}
