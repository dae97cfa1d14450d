package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"

	"github.com/holdfast/holdfast/internal/event"
	"github.com/holdfast/holdfast/internal/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	retryKeep  = 7 * 24 * time.Hour
	replayKeep = 30 * 24 * time.Hour
	headerRoom = 512 << 10 // for the largest headers, escaped
)

// topicSpec is a topic, with the settings to create it with.
type topicSpec struct {
	name       string
	partitions int           // 0 if it is another's to create
	maxBytes   int           // 0 for the broker's default
	retention  time.Duration // 0 for the broker's default; negative for ever
	compact    bool
}

func (t *Transport) eventTopic(name string) topicSpec {
	spec := topicSpec{name: name, partitions: t.cfg.Partitions}
	if t.cfg.MaxBodyBytes > defaultMaxBody {
		spec.maxBytes = t.cfg.MaxBodyBytes + headerRoom
	}
	return spec
}

// copyTopic leaves room for a copy's own headers, and for a record that came compressed.
func (t *Transport) copyTopic(name string, retention time.Duration) topicSpec {
	return topicSpec{name: name, partitions: 1, retention: retention, maxBytes: max(8<<20, t.cfg.MaxBodyBytes+2*headerRoom)}
}

func (spec topicSpec) configs() (all []createtopics.RequestConfig) {
	set := func(name, value string) { all = append(all, createtopics.RequestConfig{Name: name, Value: value}) }
	if spec.maxBytes != 0 {
		set("max.message.bytes", strconv.Itoa(spec.maxBytes))
	}
	if spec.retention != 0 {
		set("retention.ms", strconv.FormatInt(max(spec.retention.Milliseconds(), -1), 10))
		set("retention.bytes", "-1") // or the broker's log.retention.bytes would cut that short
	}
	if spec.compact {
		set("cleanup.policy", "compact")
	} else { // or a broker that compacts by default would keep one event of each key
		set("cleanup.policy", "delete")
	}
	return all
}

// ensure returns a topic's layout, and creates the topic if it is missing.
func (s *session) ensure(ctx context.Context, spec topicSpec) (layout, error) {
	l, err := s.layout(ctx, spec.name)
	if !l.missing() {
		return l, err
	}
	if spec.partitions == 0 || s.t.cfg.NoCreateTopics {
		if l = s.canvass(ctx, spec.name)[spec.name]; !l.missing() { // one stale broker must not cost an event
			return l, l.err
		}
		if spec.partitions == 0 {
			return l, fmt.Errorf("%w: it does not exist", transport.ErrPermanent)
		}
		return l, fmt.Errorf("%w: it does not exist, and NoCreateTopics is set", transport.ErrPermanent)
	}
	if s.creating.Acquire(ctx, 1) != nil {
		return l, event.Interrupted(ctx)
	}
	defer s.creating.Release(1)
	if l, err = s.layout(ctx, spec.name); !l.missing() {
		return l, err
	}
	if err := s.create(ctx, spec); err != nil {
		return l, fmt.Errorf("create it: %w", err)
	}
	err = follow(ctx, func() error { // brokers hear of a new topic a moment after the controller
		l, err = s.layout(ctx, spec.name)
		return err
	})
	for _, c := range s.t.consumers.All() {
		if c.reads(spec.name) {
			pace.Signal(c.look)
		}
	}
	return l, err
}

// create asks for the default replicas even if fewer brokers are up, since a KRaft controller also
// places them on brokers that are restarting.
func (s *session) create(ctx context.Context, spec topicSpec) error {
	if s.t.cfg.Replicas != 0 {
		return s.createWith(ctx, spec, s.t.cfg.Replicas)
	}
	s.mu.Lock()
	up := max(len(s.brokers), 1)
	s.mu.Unlock()
	for replicas := defaultReplicas; ; replicas-- {
		err := s.createWith(ctx, spec, replicas)
		if !hasCode(err, kafkago.InvalidReplicationFactor) {
			return err
		}
		if replicas <= up { // no setting is at fault
			return event.Unavailable(fmt.Errorf("too few brokers can take %d replicas now: %w", replicas, kafkago.InvalidReplicationFactor))
		}
	}
}

func (s *session) createWith(ctx context.Context, spec topicSpec, replicas int) error {
	s.mu.Lock()
	addr, known := s.brokers[s.controller]
	if !known {
		addr = s.contact
	}
	s.mu.Unlock()
	answer, err := call[*createtopics.Response](ctx, s, addr, &createtopics.Request{
		TimeoutMs: milliseconds(brokerTimeout),
		Topics: []createtopics.RequestTopic{{
			Name: spec.name, NumPartitions: int32(spec.partitions), ReplicationFactor: int16(replicas), Configs: spec.configs(),
		}},
	})
	if err != nil {
		return err
	}
	if len(answer.Topics) == 0 {
		return errNoAnswer
	}
	if err = refusal(answer.Topics[0].ErrorCode, answer.Topics[0].ErrorMessage); errors.Is(err, kafkago.TopicAlreadyExists) {
		return nil
	}
	return err
}
