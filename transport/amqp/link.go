package amqp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/socket"
	"github.com/holdfast/holdfast/transport"
)

const (
	// goodbyeTimeout bounds the wait for the broker to answer a close.
	goodbyeTimeout = 2 * time.Second

	// reportPause is how often a link reports a problem that lasts. Health shows each for twice as long.
	reportPause = 30 * time.Second

	// maxLoginSecret is about what fits in the frame that a broker allows by default before a login.
	maxLoginSecret = 3500
)

// link is one AMQP connection. The client's own Recovery stays off: after a reconnect it confuses old
// delivery tags with new ones.
//
// Its bytes pass through the client, frames, TLS if the URL asks for it, wary and the socket, in that order.
type link struct {
	node    node // with the credentials that it logged in with
	conn    *amqp091.Connection
	frames  *frames
	watched *wary
	socket  *socket.Conn
	lost    chan *amqp091.Error // gets the cause, which is nil after a clean close, and is then closed
	dropped atomic.Pointer[amqp091.Error]
}

func dial(ctx context.Context, n node, name string) (*link, error) {
	n, err := n.withCredentials(ctx)
	l := &link{node: n, lost: make(chan *amqp091.Error, 1)}
	if err == nil {
		err = l.connect(ctx, name)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", n, err)
	}
	go l.keep(l.conn.NotifyClose(make(chan *amqp091.Error, 1)))
	return l, nil
}

func (l *link) connect(ctx context.Context, name string) error {
	n := l.node
	secure, err := n.tlsConfig()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", n.address())
	if err != nil {
		return err
	}
	l.socket = socket.New(raw)
	inTime := context.AfterFunc(ctx, l.cut)
	if err = l.handshake(ctx, secure, name); !inTime() || ctx.Err() != nil {
		err = fmt.Errorf("no answer within %v", n.timeout)
	}
	if err == nil {
		return nil
	}
	l.cut()
	// These are the client's guesses at a broken handshake. A real refusal comes in the broker's own words.
	broken := errors.Is(err, amqp091.ErrCredentials) || errors.Is(err, amqp091.ErrVhost)
	switch {
	case broken && len(n.uri.Password) > maxLoginSecret:
		return fmt.Errorf("the connection was lost while logging in; a secret of %d bytes may be over the broker's initial_frame_max", len(n.uri.Password))
	case broken:
		return errors.New("the connection was lost while logging in")
	case refusedWith(err, amqp091.AccessRefused):
		n.refused()
		return fmt.Errorf("wrong user name or password, or a token that is not valid; check the URL or Credentials: %w", err)
	case refusedWith(err, amqp091.NotAllowed): // the vhost, which a token's scopes may not cover
		n.refused()
		return fmt.Errorf("%w; check the vhost, which is the URL's path, and the account's access to it", err)
	}
	return err
}

func (l *link) handshake(ctx context.Context, secure *tls.Config, name string) (err error) {
	l.watched = &wary{Conn: l.socket, opened: time.Now()}
	var stream net.Conn = l.watched
	if secure != nil {
		client := tls.Client(stream, secure)
		if err := client.HandshakeContext(ctx); err != nil {
			return fmt.Errorf("%w; check that the port is the broker's TLS port, and the certificates", err)
		}
		stream = client
	}
	n, properties := l.node, amqp091.NewConnectionProperties()
	properties.SetClientConnectionName(name)
	l.frames = newFrames(stream, n.problem)
	l.frames.wanted = n.frameMax
	l.conn, err = amqp091.Open(l.frames, amqp091.Config{
		SASL: n.logins(properties), Properties: properties, Vhost: n.uri.Vhost, Locale: "en_US",
		Heartbeat: n.heartbeat, ChannelMax: n.uri.ChannelMax, FrameSize: maxReadFrame,
	})
	if err != nil {
		return err
	}
	l.conn.Config.FrameSize = l.frames.frameMax // from here on the client uses it only for what it writes
	l.watched.allow(l.conn.Config.Heartbeat * 3 / 2)
	return nil
}

// keep renews the login for as long as the connection lasts, and then says why it ended.
func (l *link) keep(closed <-chan *amqp091.Error) {
	ctx, stop := context.WithCancel(context.Background())
	var renewing sync.WaitGroup
	renewing.Go(func() { l.renew(ctx) })
	cause := <-closed
	if cause != nil && refusedWith(cause, amqp091.InternalError) {
		l.node.crashes.add()
	}
	stop()
	renewing.Wait()
	l.lost <- cmp.Or(l.dropped.Load(), cause)
	close(l.lost)
}

// drop gives up a connection whose login no longer works.
func (l *link) drop(cause *amqp091.Error) {
	l.node.refused()
	l.dropped.CompareAndSwap(nil, cause)
	l.cut()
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
			closes := ch.NotifyClose(make(chan *amqp091.Error, 1))
			if err = l.explain(setUp(ch)); err == nil {
				go func() { _ = l.explain(closeCause(<-closes)) }() // a later call may be the one that finds the login lapsed
			}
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
		return fmt.Errorf("%w: each subscription takes one of the broker's channel_max channels; raise that limit: %w", transport.ErrQuota, err)
	}
	return event.Unavailable(err)
}

// refusedWith reports whether the broker itself answered with the given code. An expired token is no answer to
// what was asked.
func refusedWith(err error, code int) bool {
	reply, ok := errors.AsType[*amqp091.Error](err)
	return ok && reply.Server && reply.Code == code && !tokenExpired(err)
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
	return explainCrash(reply)
}
