package amqp

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// session is the connections to one node. They stand and fall together, so that no event is published
// to a broker on which the queues that want it have not been restored.
type session struct {
	t     *Transport
	node  node
	place int // of node, among the transport's
	id    string
	ctx   context.Context // ends with the session
	fail  context.CancelCauseFunc

	publishing              *link
	events, copies, replies *laneSlot
	blocks                  chan amqp091.Blocking
	blocked                 atomic.Pointer[error]

	electedBy time.Time   // see electionTime; zero in the first session
	nacked    atomic.Bool // an event was, before then

	// One call at a time opens channels to find out why events failed, since a window can have hundreds of calls.
	inquiring *semaphore.Weighted
	inService inService // guarded by inquiring

	// A blocked connection stalls its consumers too, so they have their own, opened on first need.
	dialling  *semaphore.Weighted
	consuming atomic.Pointer[link]

	opening     *restoration // of the consumers that the session began with
	gates       gates
	gone        chan string    // to the patrol: exchanges that a publish did not find
	upkeep      sync.WaitGroup // the goroutines that restore and patrol, which end with ctx
	cannotCheck atomic.Bool    // the broker refuses this account's passive declares

	declaring *semaphore.Weighted // held by ensure
	declared  declarations
	survey    *survey
	marks     marks
	absences  absences

	herald     *herald
	consulting *semaphore.Weighted // held while the registry is read
	passing    *semaphore.Weighted // held by atBacklog
}

// open connects to the first node that works.
func (t *Transport) open(ctx context.Context) (*session, error) {
	var failures error
	first := int(t.firstNode.Swap(0))
	for i := range t.nodes {
		s, err := t.openAt(ctx, (first+i)%len(t.nodes))
		switch {
		case err == nil:
			if t.reached.Swap(true) {
				s.electedBy = time.Now().Add(electionTime)
			}
			return s, nil
		case failures == nil:
			failures = err
		default:
			failures = fmt.Errorf("%w; %w", failures, err)
		}
	}
	return nil, failures
}

func (t *Transport) openAt(ctx context.Context, place int) (*session, error) {
	s := &session{
		t: t, node: t.nodes[place], place: place, id: rand.Text(), gone: make(chan string, 1), survey: newSurvey(),
		dialling: semaphore.NewWeighted(1), declaring: semaphore.NewWeighted(1), inquiring: semaphore.NewWeighted(1),
		consulting: semaphore.NewWeighted(1), passing: semaphore.NewWeighted(1),
	}
	s.herald = newHerald(s)
	s.ctx, s.fail = context.WithCancelCause(context.Background())
	s.opening = s.newRestoration(true)
	consuming := make(chan error, 1)
	go func() { // beside the other, since a login takes several round trips
		var err error
		if len(s.opening.groups) > 0 {
			_, err = s.consumingLink(ctx)
		}
		consuming <- err
	}()
	err := s.openPublishing(ctx)
	if err == nil {
		err = <-consuming
	}
	if err != nil {
		s.end(s.ctx, err)
		return nil, err
	}
	s.upkeep.Go(s.herald.run)
	s.upkeep.Go(func() {
		s.opening.run()
		if t.cfg.Topology != LeaveAlone {
			s.upkeep.Go(s.keepBound)
			s.upkeep.Go(func() { s.patrol(queueObject, queuesPerRound, nil) })
			s.patrol(exchangeObject, exchangesPerRound, s.gone)
		}
	})
	return s, nil
}

func (s *session) openPublishing(ctx context.Context) error {
	l, err := dial(ctx, s.node, s.t.cfg.ConnectionName+" publisher")
	if err != nil {
		return err
	}
	s.publishing = l
	s.blocks = l.conn.NotifyBlocked(make(chan amqp091.Blocking, 16))
	s.events = &laneSlot{link: l, returned: func(r amqp091.Return) { s.t.hub.Unrouted(r.Type) }}
	s.copies, s.replies = &laneSlot{link: l}, &laneSlot{link: l}
	s.events.open() // in the round trips that the exchanges take anyway
	if err := s.declareExchanges(ctx, l); err != nil {
		return fmt.Errorf("set up %s: %w", s.node, err)
	}
	return nil
}

// Run implements reconnect.Session.
func (s *session) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			s.end(s.t.goodbye, transport.ErrClosed)
			return transport.ErrClosed
		case <-s.ctx.Done():
			s.end(s.ctx, nil)
			return context.Cause(s.ctx)
		case reply := <-s.publishing.lost:
			s.lose(reply)
		case b, open := <-s.blocks:
			if open {
				s.setBlocked(b)
			}
		}
	}
}

// alive knows of a lost connection even before s.ctx does.
func (s *session) alive() bool {
	l := s.consuming.Load()
	return s.ctx.Err() == nil && !s.publishing.conn.IsClosed() && (l == nil || !l.conn.IsClosed())
}

func (s *session) lose(reply *amqp091.Error) {
	s.fail(event.Unavailable(fmt.Errorf("lost the connection to %s: %w", s.node, closeCause(reply))))
}

func (s *session) setBlocked(b amqp091.Blocking) {
	if !b.Active {
		s.blocked.Store(nil)
		s.t.hub.Set(transport.Connected, nil)
		return
	}
	err := event.Unavailable(fmt.Errorf("the broker has blocked publishing: %s", b.Reason))
	s.blocked.Store(&err)
	s.t.hub.Set(transport.Blocked, err)
}

// end closes both connections, politely for as long as patience lasts.
func (s *session) end(patience context.Context, cause error) {
	s.fail(cause)
	_ = s.dialling.Acquire(context.Background(), 1) // a dial under way ends with s.ctx, and no other begins
	s.dialling.Release(1)
	var closing sync.WaitGroup
	if l := s.consuming.Load(); l != nil {
		closing.Go(func() { l.close(patience) })
	}
	if s.blocked.Load() != nil {
		s.publishing.cut() // the broker is not reading it
	}
	if s.publishing != nil {
		s.publishing.close(patience)
	}
	closing.Wait()
	s.upkeep.Wait()
}

func (s *session) consumingLink(ctx context.Context) (*link, error) {
	if s.dialling.Acquire(ctx, 1) != nil {
		return nil, event.Interrupted(ctx)
	}
	defer s.dialling.Release(1)
	if s.ctx.Err() != nil {
		return nil, context.Cause(s.ctx)
	}
	if l := s.consuming.Load(); l != nil {
		return l, nil
	}
	dialCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	l, err := dial(dialCtx, s.node, s.t.cfg.ConnectionName+" consumer")
	switch {
	case err == nil:
		l.onlyConsumes()
		s.consuming.Store(l)
		go func() { s.lose(<-l.lost) }()
		return l, nil
	case ctx.Err() != nil:
		return nil, event.Interrupted(ctx)
	}
	return nil, event.Unavailable(err)
}
