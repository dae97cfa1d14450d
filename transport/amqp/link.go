package amqp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/event"
	"github.com/holdfast/holdfast/internal/pace"
	"github.com/holdfast/holdfast/internal/socket"
	"github.com/holdfast/holdfast/transport"
)

// goodbyeTimeout bounds the wait for the broker to answer a close.
const goodbyeTimeout = 2 * time.Second

// link is one AMQP connection. The client's own Recovery stays off: after a reconnect it confuses old
// delivery tags with new ones.
type link struct {
	conn   *amqp091.Connection
	socket *socket.Conn
	lost   chan *amqp091.Error
}

func dial(ctx context.Context, n node, name string) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	l := &link{}
	inTime := func() bool { return true }
	properties := amqp091.NewConnectionProperties()
	properties.SetClientConnectionName(name)
	conn, err := amqp091.DialConfig(n.url, amqp091.Config{
		SASL: n.logins(properties), Properties: properties, Heartbeat: n.heartbeat, TLSClientConfig: n.tls.Clone(),
		Dial: func(network, addr string) (net.Conn, error) {
			raw, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			l.socket = socket.New(raw)
			inTime = context.AfterFunc(ctx, l.cut)
			return l.socket, nil
		},
	})
	switch {
	case !inTime():
		err = fmt.Errorf("no answer within %v", n.timeout)
	case errors.Is(err, amqp091.ErrCredentials), errors.Is(err, amqp091.ErrVhost):
		// The client's guess at a broken handshake. A real refusal comes in the broker's own words.
		err = errors.New("the connection was lost while logging in")
	case refusedWith(err, amqp091.AccessRefused):
		err = fmt.Errorf("wrong user name or password: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", n, err)
	}
	l.conn, l.lost = conn, conn.NotifyClose(make(chan *amqp091.Error, 1))
	return l, nil
}

// cut closes the socket, which frees every call that waits on the connection.
func (l *link) cut() { _ = l.socket.Close() }

// close says goodbye, so that the broker has read all that was written, unless ctx ends first.
func (l *link) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, goodbyeTimeout)
	defer cancel()
	defer l.cut()
	defer context.AfterFunc(ctx, l.cut)()
	_ = l.conn.Close() // it is closed either way
}

// channel opens a channel and runs setUp on it. Each caller has its own, because a refused declaration
// closes the channel that it was made on. If ctx ends first, the channel is closed in the background.
func (l *link) channel(ctx context.Context, setUp func(*amqp091.Channel) error) (*amqp091.Channel, error) {
	var ch *amqp091.Channel
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		if ch, err = l.conn.Channel(); err == nil {
			err = setUp(ch)
		}
	}()
	finished := pace.Wait(ctx, done)
	if finished && err == nil {
		return ch, nil
	}
	go func() {
		if <-done; ch != nil {
			_ = ch.Close()
		}
	}()
	if !finished {
		return nil, event.Interrupted(ctx)
	}
	return nil, classify(err)
}

// declare runs setUp on a channel that lasts no longer.
func (l *link) declare(ctx context.Context, setUp func(*amqp091.Channel) error) error {
	_, err := l.channel(ctx, func(ch *amqp091.Channel) error {
		if err := setUp(ch); err != nil {
			return err
		}
		return ch.Close()
	})
	return err
}

func classify(err error) error {
	switch {
	case errors.Is(err, transport.ErrPermanent):
		return err
	case refusedWith(err, amqp091.AccessRefused):
		return fmt.Errorf("%w: %w", event.ErrDenied, err)
	case refusedWith(err, amqp091.PreconditionFailed):
		return fmt.Errorf("%w: %w", transport.ErrPermanent, err)
	case errors.Is(err, amqp091.ErrChannelMax):
		return fmt.Errorf("%w: each subscription takes one of the broker's channel_max channels: %w", transport.ErrQuota, err)
	}
	return event.Unavailable(err)
}

// refusedWith reports whether the broker itself answered with the given code.
func refusedWith(err error, code int) bool {
	reply, ok := errors.AsType[*amqp091.Error](err)
	return ok && reply.Server && reply.Code == code
}

// isMissing tells a queue or exchange that does not exist from a queue that is out of service, as while its
// node is down, which has the same code.
func isMissing(err error) bool {
	reply, _ := errors.AsType[*amqp091.Error](err)
	return refusedWith(err, amqp091.NotFound) && strings.HasPrefix(reply.Reason, "NOT_FOUND - no ")
}

// closeCause makes an error of what a close listener received, which is nil after a clean close.
func closeCause(reply *amqp091.Error) error {
	if reply == nil {
		return amqp091.ErrClosed
	}
	return reply
}
