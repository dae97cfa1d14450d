package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	// fencing is how long Kafka takes, by default, to notice a dead broker. Until then the writes that
	// it should replicate wait, and so do the requests behind them.
	fencing = 9 * time.Second

	// A broker is asked to give up a little before the request does, so that it can say why.
	brokerTimeout  = fencing + 3*time.Second
	requestTimeout = brokerTimeout + 3*time.Second

	maxMoves = 11 // times that one call follows a leader, which takes about 13 s
)

// call makes one request of the broker at addr.
func call[R protocol.Message](ctx context.Context, s *session, addr string, request protocol.Message) (R, error) {
	return callWithin[R](ctx, s, addr, requestTimeout, request)
}

func callWithin[R protocol.Message](ctx context.Context, s *session, addr string, patience time.Duration, request protocol.Message) (R, error) {
	if p := purposeOf(request.ApiKey()); p != forWaiting {
		return callOn[R](ctx, s, route{addr, p}, patience, request)
	}
	return callAlone[R](ctx, s, addr, patience, request)
}

// callAlone has a connection to itself.
func callAlone[R protocol.Message](ctx context.Context, s *session, addr string, patience time.Duration, request protocol.Message) (R, error) {
	r := s.pool.borrow(addr)
	answer, err := callOn[R](ctx, s, r, patience, request)
	s.pool.giveBack(r, err != nil)
	return answer, err
}

// callController is callAlone for a request that a cluster with ZooKeeper takes only at its controller.
func callController[R protocol.Message](ctx context.Context, s *session, request protocol.Message) (answer R, err error) {
	v, err := s.look(ctx, s.contactAddr(), []string{})
	if err != nil {
		return answer, err
	}
	return callAlone[R](ctx, s, cmp.Or(v.brokers[v.controller], s.contactAddr()), requestTimeout, request)
}

func callOn[R protocol.Message](ctx context.Context, s *session, r route, patience time.Duration, request protocol.Message) (answer R, err error) {
	for {
		c, err := s.connection(ctx, r, request.ApiKey())
		if err != nil {
			return answer, err
		}
		e, err := c.send(request, patience)
		switch {
		case err == nil:
			return answerTo[R](ctx, s, r.addr, c, e)
		case !errors.Is(err, errRetired):
			return answer, s.broken(ctx, r.addr, fmt.Errorf("%v request to %s: %w", request.ApiKey(), r.addr, err))
		}
	}
}

// connection returns a route's connection, once the broker's quota allows a request of this kind.
func (s *session) connection(ctx context.Context, r route, api protocol.ApiKey) (*conn, error) {
	if ctx.Err() != nil || !s.throttles.await(ctx, s, r.addr, api) {
		return nil, s.broken(ctx, r.addr, ctx.Err())
	}
	c, err := s.pool.get(ctx, r)
	if err != nil {
		return nil, s.broken(ctx, r.addr, fmt.Errorf("connect to %s: %w", r.addr, err))
	}
	return c, nil
}

func answerTo[R protocol.Message](ctx context.Context, s *session, addr string, c *conn, e *exchange) (R, error) {
	answer, err := await[R](ctx, e)
	if err != nil {
		return answer, s.broken(ctx, addr, fmt.Errorf("%v request to %s: %w", e.api, addr, err))
	}
	c.excuse(s.throttles.note(addr, answer))
	return answer, nil
}

// broken returns the error for a request that got no answer.
func (s *session) broken(ctx context.Context, addr string, err error) error {
	switch {
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case ctx.Err() != nil:
		return event.Interrupted(ctx)
	case errors.Is(err, errNotOffered):
		return err
	}
	if addr == s.contactAddr() {
		pace.Signal(s.doubt)
	}
	if login, refused := errors.AsType[loginError](err); refused {
		s.t.complaints.make(fmt.Errorf("log in to Kafka: %w", login))
		return event.Unavailable(err)
	}
	return event.Unavailable(lostError{err})
}

// follow repeats try while it fails because a leader or coordinator is moving.
func follow(ctx context.Context, try func() error) error {
	pauses := pace.Backoff()
	for moves := 0; ; moves++ {
		if err := try(); !moving(err) || moves == maxMoves || !pace.Sleep(ctx, pauses.NextBackOff()) {
			return err
		}
	}
}

func milliseconds(d time.Duration) int32 { return int32(d.Milliseconds()) }
