package nats

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// admin is the [transport.Admin]. Each call has a connection of its own, because the transport's would
// declare the streams, with an operator's settings in place of the services'.
type admin struct{ t *Transport }

// visit is one call's view of a group.
type visit struct {
	s       *session
	group   string
	name    string // of the group, escaped
	ordered bool

	partitions []*jetstream.ConsumerInfo // one, if it is not ordered; nil for one that is missing
}

func (a admin) visit(ctx context.Context, group string, work func(context.Context, *visit) error) error {
	name, err := consumerName(group)
	switch {
	case err != nil:
		return err
	case name == "":
		return event.NoGroup(group)
	case a.t.life.Err() != nil:
		return transport.ErrClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(a.t.life, func() { cancel(transport.ErrClosed) })()
	s, err := a.t.openAny(ctx, (*session).prepare)
	if err == nil {
		defer s.end(nil)
		defer context.AfterFunc(a.t.life, func() { s.end(transport.ErrClosed) })()
		v := &visit{s: s, group: group, name: name}
		if err = v.findPartitions(ctx); err == nil {
			err = work(ctx, v)
		}
	}
	if err != nil && ctx.Err() != nil {
		return event.Unavailable(reason(ctx))
	}
	return classify(err)
}

func (v *visit) findPartitions(ctx context.Context) error {
	first, err := v.find(ctx, 0)
	if err != nil {
		return err
	}
	if first == nil {
		return event.NoGroup(v.group)
	}
	count, _ := strconv.Atoi(first.Config.Metadata[partitionsKey])
	v.ordered, v.partitions = count > 0, []*jetstream.ConsumerInfo{first}
	for p := 1; p < min(count, keySlots); p++ {
		info, err := v.find(ctx, p)
		if err != nil {
			return err
		}
		v.partitions = append(v.partitions, info)
	}
	return nil
}

// find returns a partition's consumer, or nil.
func (v *visit) find(ctx context.Context, partition int) (*jetstream.ConsumerInfo, error) {
	g := group{name: partitionName(v.name, partition)}
	info, err := g.find(ctx, v.s)
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound), errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("consumer %q: %w", g.name, err)
	}
	return info, nil
}

// Inspect counts in the backlog all that is not acknowledged yet.
func (a admin) Inspect(ctx context.Context, group string) (transport.GroupStatus, error) {
	var status transport.GroupStatus
	if err := a.visit(ctx, group, func(ctx context.Context, v *visit) error {
		for _, info := range v.partitions {
			if info != nil {
				status.Backlog += int64(info.NumPending) + int64(info.NumAckPending)
			}
		}
		stream, subject := a.t.names.dead(), a.t.names.deadSubject(v.name)
		counts, err := v.s.countSubjects(ctx, stream, subject)
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return fmt.Errorf("stream %q: %w", stream, err)
		}
		status.Dead = int64(counts[subject])
		markers, err := v.s.stateConsumers(ctx)
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) && !errors.Is(err, natsgo.ErrPermissionViolation) {
			return fmt.Errorf("stream %q: %w", a.t.names.state(), err)
		}
		status.Paused = markers[v.name+pausedSuffix]
		status.Members, err = v.callRoll(ctx)
		return err
	}); err != nil {
		return transport.GroupStatus{}, err
	}
	return status, nil
}
