package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// admin is the [transport.Admin]. Each call has a connection of its own, because the transport's would
// declare the streams, with an operator's settings in place of the services'.
type admin struct{ t *Transport }

func (a admin) connect(ctx context.Context, work func(context.Context, *session) error) error {
	if a.t.life.Err() != nil {
		return transport.ErrClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(a.t.life, func() { cancel(transport.ErrClosed) })()
	s, err := a.t.openAny(ctx, (*session).prepare)
	if err == nil {
		defer s.end(nil)
		defer context.AfterFunc(a.t.life, func() { s.end(transport.ErrClosed) })()
		err = work(ctx, s)
	}
	switch {
	case err == nil:
		return nil
	case a.t.life.Err() != nil: // Close may have cut the connection before it has ended ctx
		return transport.ErrClosed
	case ctx.Err() != nil:
		return event.Unavailable(reason(ctx))
	}
	return classify(err)
}

// visit runs work on a group that exists.
func (a admin) visit(ctx context.Context, group string, work func(context.Context, *visit) error) error {
	switch name, err := consumerName(group); {
	case err != nil:
		return err
	case name == "":
		return event.NoGroup(group)
	}
	return a.connect(ctx, func(ctx context.Context, s *session) error {
		v, err := s.look(ctx, group)
		if err != nil {
			return err
		}
		if v.record() == nil {
			return event.NoGroup(group)
		}
		return work(ctx, v)
	})
}

// Inspect counts in the backlog all that is not acknowledged yet.
func (a admin) Inspect(ctx context.Context, group string) (transport.GroupStatus, error) {
	var status transport.GroupStatus
	if err := a.visit(ctx, group, func(ctx context.Context, v *visit) (err error) {
		for _, info := range v.consumers() {
			status.Backlog += int64(info.NumPending) + int64(info.NumAckPending)
		}
		if status.Dead, err = v.countDead(ctx); err != nil {
			return err
		}
		if status.Paused, err = v.isPaused(ctx); err != nil && !errors.Is(err, natsgo.ErrPermissionViolation) {
			return err
		}
		roll, err := v.callRoll(ctx)
		status.Members = roll.members
		return err
	}); err != nil {
		return transport.GroupStatus{}, err
	}
	return status, nil
}

func (v *visit) countDead(ctx context.Context) (int64, error) {
	stream, subject := v.s.t.names.dead(), v.s.t.names.deadSubject(v.name)
	counts, err := v.s.countSubjects(ctx, stream, subject)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) && !v.isReadersDenial(err) {
		return 0, fmt.Errorf("stream %q: %w", stream, err)
	}
	return int64(counts[subject]), nil
}

func (v *visit) isPaused(ctx context.Context) (bool, error) {
	markers, err := v.s.consumerNames(ctx, v.s.t.names.state())
	if err != nil && !isAbsent(err) {
		return false, fmt.Errorf("stream %q: %w", v.s.t.names.state(), err)
	}
	return slices.Contains(markers, v.name+pausedSuffix), nil
}
