package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// gain is the partitions that a join has brought. Another goroutine finds where each begins, since that
// reads a topic, which may be throttled or without a leader for longer than the group waits for a heartbeat.
type gain struct {
	partitions []partition            // those of events come before their retries
	offsets    map[partition]position // nil until they are found
	cancel     context.CancelFunc
	done       chan struct{}
}

func (m *member) rebalance(ctx context.Context, s *session) error {
	m.forgoGain()
	m.mustJoin = true
	joining := ctx
	if len(m.claims) > 0 {
		joining = m.c.goodbye // the last commit needs the generation that this join brings
	}
	share, err := m.join(joining, s)
	if err != nil {
		return err
	}
	if m.checkLease(s) {
		return nil // the share was made for claims that have ended
	}
	kept := map[partition]bool{}
	for _, p := range share {
		kept[p] = true
	}
	for p, cl := range m.claims {
		if !kept[p] && cl.drainBy.IsZero() {
			cl.drainBy = time.Now().Add(m.c.t.cfg.RebalanceTimeout)
			cl.drain()
		}
	}
	g := &gain{partitions: slices.DeleteFunc(share, func(p partition) bool { return m.claims[p] != nil }), done: make(chan struct{})}
	ctx, g.cancel = context.WithCancel(ctx)
	m.gain, m.mustJoin = g, false
	m.c.workers.Go(func() { g.find(ctx, s, m.c) })
	pace.Signal(m.c.changed)
	return nil
}

// find tries until it has the offsets, or ctx ends.
func (g *gain) find(ctx context.Context, s *session, c *consumer) {
	defer pace.Signal(c.changed)
	defer close(g.done)
	for pauses, failures := pace.Backoff(), 1; ; failures++ {
		var err error
		if g.offsets, err = g.ask(ctx, s, c); err == nil || !pace.Sleep(ctx, pauses.NextBackOff()) {
			return
		}
		if worthReporting(failures, err) {
			c.complain(s, fmt.Errorf("find where this member's partitions begin: %w", err))
		}
	}
}

func (g *gain) ask(ctx context.Context, s *session, c *consumer) (map[partition]position, error) {
	// A member that joined may have brought new patterns. If the cluster has lost this one's, it may also
	// have lost the events before them.
	if err := c.reread(ctx, s); err != nil {
		return nil, err
	}
	if err := c.group.Load().admits(c); err != nil { // it was changed between Subscribe and this join
		return nil, err
	}
	if !c.sub.ReadOnly {
		c.noticeUnserved(ctx, s)
	} else if err := c.recallPatterns(ctx, s); err != nil {
		return nil, err
	}
	if len(g.partitions) == 0 {
		return map[partition]position{}, nil
	}
	id := c.t.names.groupID(c.sub.Group)
	coordinator, err := s.coordinator(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.committed(ctx, coordinator, id, g.partitions)
}

func (m *member) forgoGain() {
	if m.gain != nil {
		m.gain.cancel()
		<-m.gain.done
		m.gain = nil
	}
}

// takeUp claims what the member has gained, once its offsets are found. A heartbeat that was sent at the
// given time has shown that the share still stands.
func (m *member) takeUp(ctx context.Context, s *session, sent time.Time) error {
	g := m.gain
	if g == nil || !pace.Closed(g.done) || g.offsets == nil {
		return nil
	}
	starts := map[partition]position{}
	for _, p := range g.partitions {
		starts[p] = m.c.group.Load().start(m.c.t.names, p)
	}
	maps.Copy(starts, g.offsets)
	if m.lease == nil && len(starts) > 0 {
		if m.c.sub.Ordered { // its lease needs a commit from the first
			stop := m.meanwhile(ctx, s, m.heartbeat)
			stored, err := m.store(ctx, s, starts)
			if stop(); len(stored) == 0 {
				return err
			}
		}
		m.lease = newLease(m.sessionTimeout(), m.c.sub.Ordered, sent)
	}
	for _, p := range g.partitions {
		m.claims[p] = m.laneFor(p).claim(p, starts[p])
	}
	m.forgoGain()
	return nil
}

// laneFor returns the lane for a new claim on p. A new lane ends with the lease.
func (m *member) laneFor(p partition) *lane {
	if events := m.claims[partition{m.c.order.Topic, m.c.order.lane(p.index)}]; events != nil {
		return events.lane
	}
	l := m.c.newLane()
	if m.c.sub.Ordered {
		l.lease = m.lease
	}
	if m.lease.ctx.Err() != nil { // AfterFunc would leave time for a delivery
		l.end(errTakenBack)
	}
	stop := context.AfterFunc(m.lease.ctx, func() { l.end(errTakenBack) })
	context.AfterFunc(l.ctx, func() { stop() })
	return l
}

// handOver commits, and gives up the claims that have drained or run out of time.
func (m *member) handOver(ctx context.Context, s *session) error {
	leaving := map[*lane]bool{}
	for _, cl := range m.claims {
		if cl.drainBy.IsZero() {
			continue
		}
		drained := cl.drain()
		if !drained && time.Now().Before(cl.drainBy) {
			continue
		}
		if !drained && cl.ctx.Err() == nil {
			m.c.report(s, fmt.Errorf("deliveries from %v were not settled within RebalanceTimeout, and will come again", cl.partition))
		}
		cl.end(errTakenBack)
		leaving[cl.lane] = true
	}
	stop := m.meanwhile(ctx, s, m.heartbeat)
	err := m.commit(ctx, s)
	stop()
	now := time.Now()
	for _, cl := range m.claims {
		if leaving[cl.lane] && (err == nil || now.After(cl.drainBy)) {
			delete(m.claims, cl.partition)
			m.mustJoin = true
		}
	}
	if len(m.claims) == 0 {
		m.lease.end()
		m.lease = nil
	}
	return err
}
