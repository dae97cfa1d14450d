package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/pause"
	"github.com/holdfast/holdfast/transport"
)

// A group is paused while the state stream has an idle consumer with the group's name and this suffix. A record would
// expire, and could not be written while storage is full. It is a stored format.
const pausedSuffix = "@paused"

// coordinator is the [transport.Coordinator].
type coordinator struct{ t *Transport }

func (c coordinator) SetPaused(ctx context.Context, group string, paused bool) error {
	err := admin(c).visit(ctx, group, func(ctx context.Context, v *visit) error {
		if v.plan != nil {
			return v.plan.unfinished()
		}
		if paused {
			return v.mark(ctx)
		}
		return v.unmark(ctx)
	})
	if err == nil && paused {
		pause.Spread(ctx)
	}
	return err
}

func (v *visit) mark(ctx context.Context) error {
	s, stream, name := v.s, v.s.t.names.state(), v.name+pausedSuffix
	marker, err := s.putConsumer(ctx, stream, jetstream.ConsumerConfig{
		Durable: name, AckPolicy: jetstream.AckNonePolicy, DeliverPolicy: jetstream.DeliverNewPolicy,
	})
	if err != nil {
		return fmt.Errorf("a pause is the consumer %q on stream %q: %w", name, stream, err)
	}
	if limit := marker.Config.InactiveThreshold; limit > 0 {
		refusal := fmt.Errorf("%w: the consumer_limits.inactive_threshold of stream %q would end the pause after %v", transport.ErrPermanent, stream, limit)
		return errors.Join(refusal, v.unmark(ctx))
	}
	return nil
}

func (v *visit) unmark(ctx context.Context) error {
	return v.s.deleteConsumer(ctx, v.s.t.names.state(), v.name+pausedSuffix)
}

func (c coordinator) WatchPause(ctx context.Context, group string, tell func(bool)) (stop func(), err error) {
	paused, err := c.t.readPauses(ctx, []string{group})
	// Only the cluster's meta leader answers this, and there may be an election.
	for tries := 1; tries < 3 && errors.Is(err, transport.ErrUnavailable) && !c.t.hub.Away() && pace.Sleep(ctx, time.Second); tries++ {
		paused, err = c.t.readPauses(ctx, []string{group})
	}
	if err != nil {
		return nil, err
	}
	return c.t.pauses.Add(group, paused[group], tell), nil
}

func (t *Transport) readPauses(ctx context.Context, groups []string) (map[string]bool, error) {
	s, err := t.loop.Current(ctx)
	if err != nil || s.blind.Load() {
		return nil, err
	}
	markers, err := s.consumerNames(ctx, t.names.state())
	switch {
	case errors.Is(err, natsgo.ErrPermissionViolation):
		if !s.blind.Swap(true) {
			t.hub.Notice(fmt.Sprintf("this transport's members will not hear of a pause: %v", err))
		}
		return nil, nil
	case errors.Is(err, jetstream.ErrStreamNotFound): // the session puts it back
		return nil, nil
	case err != nil:
		return nil, classify(err)
	}
	paused := make(map[string]bool, len(groups))
	for _, group := range groups {
		name, _ := consumerName(group) // it has subscribed
		paused[group] = slices.Contains(markers, name+pausedSuffix)
	}
	return paused, nil
}
