package nats

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/socket"
	"github.com/holdfast/holdfast/transport"
)

// maxDeclarations bounds the consumers that are being restored at once.
const maxDeclarations = 64

// session is one connection. On the loop's, the streams and consumers have been restored.
type session struct {
	t    *Transport
	node node
	ctx  context.Context // ends with the session
	fail context.CancelCauseFunc

	conn    *natsgo.Conn
	socket  *socket.Conn
	js      jetstream.JetStream
	api     string // begins the subject of each request to js
	inbox   string // begins the reply subject of each publish
	waiting waiters
	batches batcher
	doubt   chan struct{} // asks Run whether the streams are still there

	up, down linkWindow
	turn     chan struct{} // holds a token while a publisher waits for up
	pulled   budget        // what the pulls of backlogs have taken of down
	sizing   sync.Mutex    // held while a feed looks at the budgets and takes from them
	feeds    atomic.Int64

	declaring chan struct{} // holds a token while the namespace's streams are being declared
	declared  atomic.Bool
	state     jetstream.Stream // set before declared

	later laterState

	blind atomic.Bool // the account may not look for pauses

	sideOnce sync.Once
	side     atomic.Pointer[session] // nil until aside has opened one
}

// open connects to the first node that works. Its errors have no class: whatever the cause, the loop
// tries again, and held events must stay held.
func (t *Transport) open(ctx context.Context) (*session, error) {
	return t.openAny(ctx, (*session).restore)
}

func (t *Transport) openAny(ctx context.Context, setUp func(*session, context.Context) error) (*session, error) {
	var failures error
	for _, n := range t.nodes {
		s, err := t.openAt(ctx, n, setUp)
		switch {
		case err == nil:
			return s, nil
		case failures == nil:
			failures = err
		default:
			failures = fmt.Errorf("%w; %w", failures, err)
		}
	}
	return nil, failures
}

func (t *Transport) openAt(ctx context.Context, n node, setUp func(*session, context.Context) error) (_ *session, err error) {
	s := &session{t: t, node: n, inbox: t.inbox.private(), doubt: make(chan struct{}, 1), turn: make(chan struct{}, 1)}
	s.declaring, s.later.looking, s.later.wake = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	if s.api = jetstream.DefaultAPIPrefix; t.cfg.Domain != "" {
		s.api = "$JS." + t.cfg.Domain + ".API."
	}
	s.ctx, s.fail = context.WithCancelCause(context.Background())
	s.conn, s.socket, err = n.dial(ctx, t, natsgo.ClosedHandler(s.lost), natsgo.ErrorHandler(s.complaint))
	if err != nil {
		s.fail(err)
		return nil, err
	}
	s.up.meter, s.down.meter = s.socket.Sent, s.socket.Received
	go s.keepAlive()
	if err := setUp(s, ctx); err != nil {
		s.end(err)
		return nil, fmt.Errorf("set up %s: %w", n, err)
	}
	return s, nil
}

// prepare readies the connection, and changes nothing on the server.
func (s *session) prepare(context.Context) (err error) {
	if s.js, err = jetstream.NewWithAPIPrefix(s.conn, s.api, jetstream.WithDefaultTimeout(never)); err != nil {
		return err
	}
	_, err = s.listen(s.inbox+">", s.confirmed)
	return err
}

// restore declares the streams and each consumer's group, in case the server came back empty. An event
// that no group wants is confirmed and discarded, so this comes before any publish.
func (s *session) restore(ctx context.Context) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	if err := s.findJoined(ctx); err != nil {
		return err
	}
	// An account that joins another's stream, or only reads, may have no right to the namespace's.
	if t := s.t; t.hadStreams.Load() || len(t.cfg.Streams) == 0 && !t.hasReader.Load() {
		if err := s.needStreams(ctx); err != nil {
			return err
		}
	}
	var declarations errgroup.Group
	var failed atomic.Bool // those under way go on, so that none leaves its lock behind
	declarations.SetLimit(maxDeclarations)
	for _, c := range s.t.consumers.All() {
		for _, g := range c.all() {
			if failed.Load() || g.seen.Load() == nil && (g.partition > 0 || g.source != "") { // Subscribe has yet to settle the group's shape
				break
			}
			declarations.Go(func() error {
				// Waiting cures no refusal. The consumer reports it, and other events go on.
				if _, err := g.declare(ctx, s); err != nil && errors.Is(classOf(err), transport.ErrUnavailable) {
					failed.Store(true)
					return err
				}
				return nil
			})
		}
	}
	return declarations.Wait()
}

// listen subscribes to replies. What was asked for bounds them, and the client must drop none.
func (s *session) listen(subject string, handle natsgo.MsgHandler) (*natsgo.Subscription, error) {
	sub, err := s.conn.Subscribe(subject, handle)
	if err != nil {
		return nil, err
	}
	return sub, sub.SetPendingLimits(-1, -1)
}

// Run implements reconnect.Session.
func (s *session) Run(ctx context.Context) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(s.watchStreams)
	watching.Go(func() {
		forwarding, stop := s.within(ctx)
		defer stop(nil)
		s.forwardDelayed(forwarding)
		s.fail(transport.ErrClosed)
	})
	defer context.AfterFunc(ctx, func() { // the forwarder usually ends the session sooner
		pace.Sleep(s.ctx, handBackTime)
		s.fail(transport.ErrClosed)
	})()
	for {
		select {
		case <-s.ctx.Done():
			s.end(nil)
			return context.Cause(s.ctx)
		case <-s.doubt:
			if err := s.findStreams(); err != nil {
				s.fail(event.Unavailable(err))
			}
			pace.Sleep(s.ctx, 250*time.Millisecond)
		}
	}
}

func (s *session) end(cause error) {
	s.fail(cause)
	s.conn.Close()
	_ = s.socket.Close()
}

// alive knows of a lost connection even before s.ctx does.
func (s *session) alive() bool {
	side := s.side.Load()
	return s.ctx.Err() == nil && !s.conn.IsClosed() && (side == nil || side.alive())
}

func (s *session) lost(conn *natsgo.Conn) {
	cause := conn.LastError()
	if cause == nil {
		cause = natsgo.ErrConnectionClosed
	}
	s.fail(event.Unavailable(fmt.Errorf("lost the connection to %s: %w", s.node, cause)))
}

// within returns a context that also ends with the session, for the session's reason.
func (s *session) within(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.ctx, func() { cancel(context.Cause(s.ctx)) })
	return ctx, func(cause error) { stop(); cancel(cause) }
}

// ask runs one request to the JetStream API, whose subject begins with the given words.
func ask[T any](ctx context.Context, s *session, words string, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := s.within(ctx)
	defer cancel(nil)
	defer s.whenOverdue(func() { cancel(errNoAnswer) })()
	defer s.waiting.take(s.waiting.add(waiter{
		subject: s.api + words, orBelow: true, finish: func(_ uint64, err error) { cancel(err) },
	}))
	answer, err := request(ctx)
	if err != nil && ctx.Err() != nil {
		err = reason(ctx)
	}
	return answer, err
}

// reason is why ctx ended. A caller's own cause keeps the context's error beside it.
func reason(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(cause, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return cause
}
