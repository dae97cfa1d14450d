package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// Publishers have stopped when the topic has not grown for quietSpell. It has quietPatience to come to that.
	quietSpell, quietPatience = time.Second, 10 * time.Second

	// growTime is what the steps under one hold may take, which leaves publishers time for a clock that is off.
	growTime = holdTime * 2 / 3
)

// growEvents adds partitions to a topic of events while its publishers hold, and stores the fence between the old
// events and the new. If ctx ends, or the partitions may yet come, the hold lasts until it runs out or the next call ends it.
func (s *session) growEvents(ctx context.Context, c catalog, o order) error {
	for _, other := range c.groups {
		if other.order.Topic == o.Topic && other.exists() { // it would read on past the fence
			if err := s.checkIdle(ctx, other); err != nil {
				return fmt.Errorf("each group that orders it must stop: %w", err)
			}
		}
	}
	asked := false
	err := s.underHold(ctx, o.Topic, func(ctx context.Context) error {
		last, err := s.awaitQuiet(ctx, o.Topic)
		if err != nil {
			return err
		}
		return s.storeAll(ctx, c.withFence(o.Topic, last))
	}, func(ctx context.Context) error {
		asked = true
		return s.grow(ctx, []string{o.Topic}, o.Partitions)
	})
	if ctx.Err() != nil {
		err = event.Interrupted(ctx)
	}
	refused := errors.Is(err, transport.ErrPermanent) || errors.Is(err, transport.ErrQuota)
	switch {
	case ctx.Err() != nil, asked && err != nil && !refused:
		return fmt.Errorf("%w; its publishers buffer their events for up to %v, or until this change is repeated", err, holdTime)
	case errors.Is(err, errOtherHold):
		return err
	}
	return errors.Join(err, s.dropTopics(ctx, []string{s.t.names.hold()}))
}

var errOtherHold = event.Unavailable(errors.New("partitions are being added to another topic of the namespace; try again"))

// underHold renews the hold before each step.
func (s *session) underHold(ctx context.Context, topic string, steps ...func(context.Context) error) error {
	marker := topicSpec{name: s.t.names.hold(), partitions: 1}
	s.doubtLayout(marker.name)
	if err := s.provide(ctx, marker); err != nil {
		return err
	}
	for _, step := range steps {
		limited, cancel := context.WithTimeout(ctx, growTime)
		err := s.hold(limited, topic)
		if err == nil {
			err = step(limited)
		}
		if cancel(); err != nil {
			return err
		}
	}
	return nil
}

// hold has a topic's publishers hold for holdTime. Of two holds the earlier counts, since its end deletes the marker.
func (s *session) hold(ctx context.Context, topic string) (err error) {
	marker := topicSpec{name: s.t.names.hold()}
	if s.send(ctx, []*outgoing{{encoded: new(holdRecord(topic)).encode(), to: marker, outcome: &err}}); err != nil {
		return err
	}
	holds, err := s.readHolds(ctx)
	if first := slices.IndexFunc(holds, hold.running); err == nil && (first < 0 || holds[first].topic != topic) {
		return errOtherHold
	}
	return err
}

// awaitQuiet returns where a topic ends once its publishers have had time to see the hold, and have stopped.
func (s *session) awaitQuiet(ctx context.Context, topic string) (last []int64, err error) {
	pace.Sleep(ctx, holdNotice-quietSpell)
	for began := time.Now(); time.Since(began) < quietPatience; pace.Sleep(ctx, quietSpell) {
		now, err := s.edges(ctx, topic, newest)
		if err != nil || slices.Equal(now, last) {
			return now, err
		}
		last = now
	}
	return nil, event.InUse("some publisher does not hold its events, as other clients and the first release do not; stop it while partitions are added")
}

// releaseStale ends a hold that a call which was cut short has left, unless one on another topic is running.
func (s *session) releaseStale(ctx context.Context, topic string) error {
	marker := s.t.names.hold()
	if !s.canvass(ctx, marker)[marker].present() {
		return nil
	}
	holds, err := s.readHolds(ctx)
	if first := slices.IndexFunc(holds, hold.running); err != nil || first >= 0 && holds[first].topic != topic {
		return err
	}
	return s.dropTopics(ctx, []string{marker})
}
