package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/transport"
)

// A silent cluster is noticed after one interval and two probes, each of which may be a dial.
const (
	probeInterval = time.Second
	probeTimeout  = 3 * time.Second
)

var errUnlisted = errors.New("the cluster no longer lists the broker")

// session lasts for as long as some broker of the cluster answers.
type session struct {
	t           *Transport
	ctx         context.Context // ends with the session
	fail        context.CancelCauseFunc
	workers     sync.WaitGroup // all its goroutines; see enter
	pool        pool
	throttles   throttles
	copier      copier
	doubt       chan struct{} // asks for a probe
	news        chan struct{} // asks for a survey
	creator     creator
	registry    registry
	pauses      pauseRecords
	holds       holds
	denials     denials
	identifying *semaphore.Weighted
	identity    atomic.Pointer[identity]
	topicCount  atomic.Int64 // at the last survey that listed them all

	mu         sync.Mutex
	contact    string // the address of a broker that answered lately
	cluster    string // its ID
	brokers    map[int32]string
	controller int32
	layouts    map[string]layout    // by topic, at most maxLayouts
	absences   map[string]time.Time // when each escaped name was missing while its real one was not; at most maxLayouts
	fetchers   map[string]*fetcher  // by address, for the brokers that the cluster lists
}

func (t *Transport) open(ctx context.Context) (*session, error) {
	s := &session{
		t: t, doubt: make(chan struct{}, 1), news: make(chan struct{}, 1), layouts: map[string]layout{}, fetchers: map[string]*fetcher{},
		registry: registry{turn: semaphore.NewWeighted(1)}, pauses: pauseRecords{turn: semaphore.NewWeighted(1)}, identifying: semaphore.NewWeighted(1),
		copier: copier{waiting: map[string][]*pendingCopy{}}, throttles: throttles{until: map[quota]time.Time{}},
	}
	s.holds.sighted = make(chan sighting)
	s.pool = pool{s: s, slots: map[route]*slot{}, borrowed: map[route]bool{}}
	s.ctx, s.fail = context.WithCancelCause(context.Background())
	if err := s.findContact(ctx); err != nil {
		s.end(err)
		return nil, err
	}
	return s, nil
}

// Run implements reconnect.Session. It probes the brokers in turn, because one that is cut off from the
// controller goes on answering with what it last knew.
func (s *session) Run(ctx context.Context) error {
	forgetting := time.NewTicker(doubtMemory)
	defer forgetting.Stop()
	s.workers.Go(s.watch)
	for turn := 0; ; turn++ {
		select {
		case <-time.After(probeInterval):
		case <-s.doubt:
		case <-forgetting.C:
			s.t.producer.forget(s.identity.Load())
		case <-ctx.Done():
		}
		listed := s.listed()
		err := s.probe(ctx, listed[turn%len(listed)])
		if err != nil {
			err = s.findContact(ctx)
		}
		if ctx.Err() != nil {
			err = transport.ErrClosed
		}
		if err != nil {
			s.end(err)
			return err
		}
		s.pool.sweep()
	}
}

// enter adds one to the workers, unless the session has ended. A worker can start others without it.
func (s *session) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.workers.Add(1)
	}
	return s.ctx.Err() == nil
}

func (s *session) end(cause error) {
	s.mu.Lock()
	s.fail(outageError{cause})
	s.mu.Unlock()
	s.workers.Wait()
	if id := s.identity.Load(); id != nil { // the cluster may come back empty, and give its number to another
		id.spent.Store(true)
	}
}

func (s *session) contactAddr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.contact
}

// listed returns the brokers' addresses. An open session has at least one.
func (s *session) listed() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Values(s.brokers))
}

// probe makes addr the contact if it answers. Requests to a broker that is silent, or that the cluster has
// fenced, fail at once, so that they can follow its partitions.
func (s *session) probe(ctx context.Context, addr string) error {
	var v view
	_, err := s.connection(ctx, route{addr, forQuestions}, protocol.Metadata) // ConnectTimeout bounds this
	if err == nil {
		v, err = s.glanceForHolds(ctx, addr)
	}
	switch {
	case errors.Is(err, errTimedOut):
		s.pool.drop(addr, errTimedOut)
	case hungUp(err) && s.t.dialer.login == nil && s.contactAddr() == "":
		return fmt.Errorf("%w (the broker hung up; it may want TLS, a client certificate, or a user and password)", err)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	was := s.brokers
	s.contact, s.cluster, s.brokers, s.controller = addr, v.cluster, v.brokers, v.controller
	listed := slices.Collect(maps.Values(v.brokers))
	maps.DeleteFunc(s.fetchers, func(addr string, _ *fetcher) bool { return !slices.Contains(listed, addr) }) // its reads go on to their end
	s.mu.Unlock()
	for id, gone := range was {
		if _, listed := v.brokers[id]; !listed {
			s.pool.drop(gone, errUnlisted)
		}
	}
	return nil
}

// findContact tries every known broker at once, so that silent ones cost one timeout between them.
func (s *session) findContact(ctx context.Context) error {
	addrs := slices.Concat(s.t.dialer.seeds, s.listed())
	slices.Sort(addrs)
	addrs = slices.Compact(addrs)

	ctx, found := context.WithCancel(ctx)
	defer found()
	errs := make([]error, len(addrs))
	var probes sync.WaitGroup
	for i, addr := range addrs {
		probes.Go(func() {
			if errs[i] = s.probe(ctx, addr); errs[i] == nil {
				found()
			}
		})
	}
	probes.Wait()
	if slices.Contains(errs, nil) {
		return nil
	}
	failures := errs[0]
	for _, err := range errs[1:] {
		failures = fmt.Errorf("%w; %w", failures, err)
	}
	return failures
}

// bound returns a context that also ends with the session.
func (s *session) bound(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.ctx, func() { cancel(context.Cause(s.ctx)) })
	return ctx, func() { stop(); cancel(nil) }
}
