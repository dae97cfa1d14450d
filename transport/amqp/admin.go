package amqp

import (
	"context"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

var errNoQueue = errors.New("there is no such queue")

type admin struct{ t *Transport }

// visit is an operator's look at one group. It makes none of the group's objects.
type visit struct {
	*group
	session *session
	link    *link
	looking *amqp091.Channel // idle, or nil
	aimedAt string           // the queue that its last move went to
}

// visit connects. The caller then gives it a link.
func (a admin) visit(ctx context.Context, name string) (*visit, error) {
	g := &group{Subscription: transport.Subscription{Group: name}, cfg: &a.t.cfg, settings: a.t.cfg.Queues[name]}
	if err := g.validate(); err != nil {
		return nil, err
	}
	s, err := a.t.loop.Connect(ctx)
	return &visit{group: g, session: s}, err
}

// visitShared is visit on the consumers' connection. It refuses a group whose name could cost them that connection.
func (a admin) visitShared(ctx context.Context, name string) (*visit, error) {
	v, err := a.visit(ctx, name)
	if err == nil {
		v.link, err = v.session.consumingLink(ctx)
	}
	if err == nil {
		err = v.link.checkAskable(v.cfg.marker(name, runningMark))
	}
	return v, err
}

// look counts a queue's consumers, and its messages that no consumer holds.
func (v *visit) look(ctx context.Context, queue string) (q amqp091.Queue, err error) {
	ch := v.looking
	if v.looking = nil; ch == nil {
		if ch, err = v.link.channel(ctx, func(*amqp091.Channel) error { return nil }); err != nil {
			return q, err
		}
	}
	found := make(chan amqp091.Queue, 1) // the call may outlive ctx
	err = await(ctx, func() error {
		q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		if found <- q; err != nil {
			return classify(err)
		}
		return nil
	})
	if err == nil {
		v.looking = ch
		return <-found, nil
	}
	go func() { <-found; _ = ch.Close() }()
	if isMissing(err) {
		err = fmt.Errorf("%w: %w: %q", transport.ErrPermanent, errNoQueue, queue)
	}
	return q, err
}

func (v *visit) lookAtDead(ctx context.Context) (amqp091.Queue, error) {
	q, err := v.look(ctx, v.deadQueue())
	if errors.Is(err, errNoQueue) {
		err = event.NoGroup(v.Group)
	}
	return q, err
}

// leave is for a visit whose link goes on without it.
func (v *visit) leave() {
	if ch := v.looking; ch != nil {
		go func() { _ = ch.Close() }()
	}
}

func (a admin) Inspect(ctx context.Context, name string) (transport.GroupStatus, error) {
	defer a.t.loop.Hold()()
	v, err := a.visitShared(ctx, name)
	if err != nil {
		return transport.GroupStatus{}, err
	}
	defer v.leave()
	dead, err := v.countDead(ctx)
	if err != nil {
		return transport.GroupStatus{}, err
	}
	status := transport.GroupStatus{Dead: dead}
	if err := v.countQueues(ctx, &status); err != nil {
		return status, err
	}
	status.Members = v.countMembers(ctx, status.Members)
	found, err := v.session.findMark(ctx, v.link, name)
	if errors.Is(err, event.ErrDenied) { // an account with the first release's rights
		return status, nil
	}
	status.Paused = found == pausedMark
	return status, err
}

func (v *visit) countQueues(ctx context.Context, status *transport.GroupStatus) error {
	if err := v.leaveStream(ctx); err != nil {
		return err
	}
	before, err := v.lookForRare(ctx, v.before())
	reshaped := err == nil
	if err != nil && !errors.Is(err, transport.ErrPermanent) {
		return err
	}
	status.Backlog, status.Members = int64(max(before.Messages-1, 0)), before.Consumers // the last is its end mark
	for partition := range slots {
		look := v.look
		if partition > 0 {
			look = v.lookForRare
		}
		q, err := look(ctx, v.queue(v.session, partition))
		if name := v.session.t.described.of(v.Group); partition == 0 && errors.Is(err, errNoQueue) && name != "" {
			q, err = v.look(ctx, name)
		}
		switch missing := errors.Is(err, errNoQueue); {
		case missing && (partition > 0 || reshaped):
			return nil
		case missing:
			return v.homeless(err)
		case err != nil:
			return err
		}
		status.Backlog += int64(q.Messages)
		status.Members = max(status.Members, q.Consumers)
	}
	return nil
}

func (v *visit) homeless(cause error) error {
	return fmt.Errorf("group %q has dead letters, but its queue was deleted or has a name of its own: %w", v.Group, cause)
}
