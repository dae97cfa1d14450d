package replica

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/middleware"
)

// The delays of every group's retry policy.
const (
	Short = 100 * time.Millisecond
	Long  = 2 * time.Second
)

// Group is a subscription.
type Group struct {
	Name, Topic string // with no name it is ephemeral
	Ordered     bool
	Codec       bool // the handler is a typed one, with a codec of the user's own
	JSON        bool // the handler is a typed one, with the default codec
}

// Attempt is one call of a handler.
type Attempt struct {
	Replica             string
	Message             *eventbus.Message
	Number              int
	PostponedAt, DeadAt time.Time
}

// Action is what a handler does with an event.
type Action string

// The actions.
const (
	Accept   Action = "accept"
	Retry    Action = "retry"
	Postpone Action = "postpone"
	Reject   Action = "reject"
)

// Verdict is the ledger's answer to an Attempt.
type Verdict struct {
	Action Action
	Delay  time.Duration
}

// Join subscribes to each group.
func (r *Replica) Join(groups []Group, _ *None) error {
	for _, g := range groups {
		route := eventbus.Route{Topic: g.Topic, Handler: r.handle}
		if g.Codec {
			route = eventbus.NewTopic[[]byte](g.Topic).WithCodec(rawCodec{}).Route(r.handleDecoded)
		}
		if g.JSON {
			route = eventbus.NewTopic[json.RawMessage](g.Topic).Route(func(ctx context.Context, body json.RawMessage) error {
				return r.handleDecoded(ctx, body)
			})
		}
		sub := eventbus.Subscription{
			Group: g.Name, Ephemeral: g.Name == "", Ordered: g.Ordered, Concurrency: 4,
			Retry: eventbus.RetryPolicy{Retries: new(-1), Delays: []time.Duration{Short, Long}},
		}
		c, err := patiently(func() (*eventbus.Consumer, error) { return r.bus.SubscribeRoutes(ctx, sub, route) })
		if err != nil {
			return err
		}
		r.consumers = append(r.consumers, c)
	}
	return nil
}

// Leave stops every subscription.
func (r *Replica) Leave(None, *None) (err error) {
	for _, c := range r.consumers {
		err = errors.Join(err, c.Stop(ctx))
	}
	r.consumers = nil
	return err
}

type rawCodec struct{}

func (rawCodec) ContentType() string                   { return "application/octet-stream" }
func (rawCodec) Marshal(body []byte) ([]byte, error)   { return body, nil }
func (rawCodec) Unmarshal(body []byte) ([]byte, error) { return body, nil }

func (r *Replica) handleDecoded(ctx context.Context, body []byte) error {
	m := eventbus.DeliveryFrom(ctx).Clone()
	m.Body = body
	return r.handle(ctx, m)
}

func (r *Replica) handle(ctx context.Context, m *eventbus.Message) error {
	if r.tables != nil {
		return r.tables.inbox.Once(ctx, func(*sql.Tx) error { return r.obeyLedger(ctx, m) })
	}
	return r.obeyLedger(ctx, m)
}

func (r *Replica) obeyLedger(ctx context.Context, m *eventbus.Message) error {
	d := eventbus.DeliveryFrom(ctx)
	var v Verdict
	must(r.ledger.Call("Ledger.Judge", Attempt{r.name, m, d.Attempt, d.PostponedAt, d.DeadAt}, &v))
	switch cause := errors.New(r.name); v.Action {
	case Retry:
		return eventbus.RetryAfter(cause, v.Delay)
	case Postpone:
		return middleware.Postpone(ctx, cause, v.Delay)
	case Reject:
		return eventbus.Permanent(cause)
	}
	return nil
}

// Status counts what a group has.
func (r *Replica) Status(group string, status *eventbus.GroupStatus) (err error) {
	*status, err = patiently(func() (eventbus.GroupStatus, error) { return r.bus.Group(group).Status(ctx) })
	return err
}

// Dead lists a group's dead letters.
func (r *Replica) Dead(group string, letters *[]eventbus.Dead) (err error) {
	*letters, err = patiently(func() (all []eventbus.Dead, _ error) {
		for d, err := range r.bus.Group(group).Dead(ctx, eventbus.DeadFilter{}) {
			if err != nil {
				return nil, err
			}
			all = append(all, d)
		}
		return all, nil
	})
	return err
}

// Letters are the dead letters that one replica wrote.
type Letters struct{ Group, Writer string }

// Replay replays dead letters, and counts them.
func (r *Replica) Replay(l Letters, n *int) (err error) {
	*n, err = r.bus.Group(l.Group).Replay(ctx, eventbus.DeadFilter{Cause: l.Writer})
	return err
}

// patiently makes a call up to three times, since a broker on a busy machine can miss a transport's timeout.
func patiently[T any](call func() (T, error)) (result T, err error) {
	for range 3 {
		if result, err = call(); !errors.Is(err, eventbus.ErrUnavailable) {
			break
		}
	}
	return result, err
}
