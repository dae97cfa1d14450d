package replica

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/eventbus"
)

// Question is a request.
type Question struct {
	Text string
	Fail bool // the server returns Text as its error
}

// Answer is a reply.
type Answer struct {
	Text, Server string
	Stamped      bool   // the request passed the caller's wrapper
	HasDeadline  bool   // the handler's context had one
	RemoteError  string // in place of all else
}

var echo = eventbus.NewFunction(eventbus.NewTopic[Question]("echo.asked"), eventbus.NewTopic[Answer]("echo.answered"))

// AnswerRequests subscribes to questions, in the service's default group.
func (r *Replica) AnswerRequests(None, *None) error {
	c, err := echo.Subscribe(ctx, r.bus, func(ctx context.Context, q Question) (Answer, error) {
		if q.Fail {
			return Answer{}, errors.New(q.Text)
		}
		m := eventbus.DeliveryFrom(ctx).Message
		_, hasDeadline := ctx.Deadline()
		return Answer{Text: q.Text, Server: r.name, Stamped: m.Headers[StampHeader] == Stamp(m), HasDeadline: hasDeadline}, nil
	})
	if err == nil {
		r.consumers = append(r.consumers, c)
	}
	return err
}

// Request asks a question.
func (r *Replica) Request(q Question, a *Answer) (err error) {
	*a, err = echo.Request(ctx, r.bus, q)
	if remote, ok := errors.AsType[*eventbus.RemoteError](err); ok {
		a.RemoteError, err = remote.Text, nil
	}
	return err
}
