package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	idleExpiry  = time.Minute // sooner than brokers and most firewalls drop a connection
	spareExpiry = time.Second // for those that were opened because several requests waited at once
)

// purpose picks one of the connections to a broker. A broker works on one request of a connection at a
// time, so each kind of request that may wait is kept from those that it would delay.
type purpose int

const (
	forQuestions purpose = iota // those that a broker answers at once
	forProducing
	forHeartbeats
	forCommits
	forLongFetches
	forShortFetches

	// A join waits for the group's other members, which may be in this process, so it has a connection
	// to itself while it does. Those count up from here.
	forWaiting
)

func purposeOf(api protocol.ApiKey) purpose {
	switch api {
	case protocol.Heartbeat:
		return forHeartbeats
	case protocol.OffsetCommit, protocol.LeaveGroup:
		return forCommits
	case protocol.JoinGroup, protocol.SyncGroup, protocol.CreateTopics:
		return forWaiting
	}
	return forQuestions
}

type route struct {
	addr string
	purpose
}

// pool holds a session's connections, at most one for each route.
type pool struct {
	s *session

	mu       sync.Mutex
	slots    map[route]*slot
	borrowed map[route]bool
}

// slot is one attempt to connect, which all who need the route meanwhile share.
type slot struct {
	ready chan struct{} // closed once conn or err is set
	conn  *conn
	err   error
}

// open returns the slot's connection, or nil if it has none yet or never will.
func (sl *slot) open() *conn {
	if sl == nil || !pace.Closed(sl.ready) {
		return nil
	}
	return sl.conn
}

func (sl *slot) spent() bool { return pace.Closed(sl.ready) && (sl.conn == nil || !sl.conn.usable()) }

func (p *pool) get(ctx context.Context, r route) (*conn, error) {
	p.mu.Lock()
	sl := p.slots[r]
	if sl == nil || sl.spent() {
		if !p.s.enter() {
			p.mu.Unlock()
			return nil, context.Cause(p.s.ctx)
		}
		old := sl.open()
		sl = &slot{ready: make(chan struct{})}
		p.slots[r] = sl
		go p.connect(r.addr, sl, old)
	}
	p.mu.Unlock()
	if !pace.Wait(ctx, sl.ready) {
		return nil, ctx.Err()
	}
	return sl.conn, sl.err
}

// connect lets a connection whose login is ending finish first, so that no request overtakes another.
func (p *pool) connect(addr string, sl *slot, old *conn) {
	s := p.s
	defer s.workers.Done()
	defer close(sl.ready)
	if old != nil {
		old.retire()
		<-old.closed
	}
	if sl.conn, sl.err = s.t.dialer.dial(s.ctx, addr, &s.workers); sl.err != nil {
		return
	}
	s.workers.Go(func() {
		if !pace.Wait(s.ctx, sl.conn.closed) {
			sl.conn.close(context.Cause(s.ctx))
		}
	})
}

// borrow returns a route that nobody else uses until giveBack.
func (p *pool) borrow(addr string) route {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := route{addr, forWaiting}
	for p.borrowed[r] {
		r.purpose++
	}
	p.borrowed[r] = true
	return r
}

// giveBack closes the route's connection if its request was abandoned, which would delay the next.
func (p *pool) giveBack(r route, abandoned bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.borrowed, r)
	if c := p.slots[r].open(); abandoned && c != nil {
		c.close(errRetired)
	}
}

// drop fails all requests to a broker.
func (p *pool) drop(addr string, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r, sl := range p.slots {
		if c := sl.open(); c != nil && r.addr == addr {
			c.close(cause)
		}
	}
}

// sweep closes idle connections.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r, sl := range p.slots {
		c := sl.open()
		if c != nil && r.purpose > forWaiting {
			c.closeIfIdle(spareExpiry)
		} else if c != nil {
			c.closeIfIdle(idleExpiry)
		}
		if pace.Closed(sl.ready) && (sl.conn == nil || pace.Closed(sl.conn.closed)) {
			delete(p.slots, r)
		}
	}
}
