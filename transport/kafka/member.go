package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// beatInterval is the time between heartbeats, and between commits.
const beatInterval = 500 * time.Millisecond

// member is a consumer's place in its Kafka group, which one goroutine keeps. Rebalances are
// cooperative: a claim goes on through them unless its partition moves, so a new topic or retry tier
// stops nothing.
type member struct {
	c           *consumer
	group       string
	coordinator string // "" when it must be found
	id          string // kept through outages, or the group would wait for the old one to time out
	generation  int32
	offered     map[string]int32 // the topics at the last join
	revision    int64            // the consumer's, at the last join
	mustJoin    bool
	gain        *gain // nil unless the last join has yet to be acted on
	claims      map[partition]*claim
	marked      *storedGroup         // whose patterns its commits have, if it is read-only
	lease       *lease               // ends the claims; nil while there are none
	lost        map[partition]*claim // those that have ended, and whose last commit is still to be tried
}

func newMember(c *consumer) *member {
	return &member{c: c, group: c.t.names.groupID(c.sub.Group), generation: -1, claims: map[partition]*claim{}}
}

func (m *member) run() {
	for {
		s, err := m.c.t.loop.Await(m.c.ctx)
		if err != nil {
			return
		}
		m.serve(s)
	}
}

// serve takes part in the group until the session or the consumer ends.
func (m *member) serve(s *session) {
	ctx, release := s.bound(m.c.ctx)
	defer release()
	m.coordinator, m.mustJoin = "", true
	pauses, failures := pace.Backoff(), 0
	for ctx.Err() == nil {
		began := time.Now()
		switch err := m.step(ctx, s); {
		case err == nil:
			failures = 0
			pauses.Reset()
			if !m.mustJoin {
				m.rest(ctx, beatInterval-time.Since(began))
			}
		case hasCode(err, kafkago.RebalanceInProgress, kafkago.MemberIDRequired):
			m.mustJoin = true
		default:
			failures++
			m.mend(s, err, failures)
			pause := pauses.NextBackOff()
			if m.lease != nil { // it is running out
				pause = min(pause, beatInterval/4)
			}
			pace.Sleep(ctx, pause)
		}
	}
	m.forgoGain()
	if s.ctx.Err() == nil {
		m.leave(s)
	}
	m.dropAll(event.Unavailable(context.Cause(ctx)))
	if m.c.ctx.Err() == nil {
		pace.Sleep(m.c.ctx, pauses.InitialInterval) // the loop needs a moment to let go of s
	}
}

func (m *member) rest(ctx context.Context, while time.Duration) {
	select {
	case <-time.After(while):
	case <-m.c.changed:
	case <-ctx.Done():
	}
}

// mend readies the member for another step after a failed one.
func (m *member) mend(s *session, err error, failures int) {
	dropped := hasCode(err, kafkago.UnknownMemberId, kafkago.IllegalGeneration, kafkago.GroupMaxSizeReached)
	if dropped && len(m.claims) > 0 {
		m.c.report(s, fmt.Errorf("this member was dropped, and joins again: %w", err))
	} else if worthReporting(failures, err) {
		m.c.complain(s, fmt.Errorf("keep this member's membership and offsets: %w", err))
	}
	if !dropped {
		m.coordinator = ""
		return
	}
	if !hasCode(err, kafkago.IllegalGeneration) {
		m.id = ""
	}
	m.dropAll(errTakenBack)
	m.lost = nil
}

func (m *member) step(ctx context.Context, s *session) error {
	m.checkLease(s)
	if !slices.Contains(s.listed(), m.coordinator) { // one that the cluster has fenced may go on answering
		if err := m.locate(ctx, s); err != nil {
			return err
		}
	}
	if err := m.commitLost(ctx, s); err != nil {
		return err
	}
	if m.mustJoin || m.revision != m.c.revision.Load() || !maps.Equal(m.offered, *m.c.topics.Load()) {
		return m.rebalance(ctx, s)
	}
	sent := time.Now()
	beat := m.heartbeat(ctx, s)
	if beat != nil && !hasCode(beat, kafkago.RebalanceInProgress) {
		return beat
	}
	if beat == nil {
		if err := m.takeUp(ctx, s, sent); err != nil {
			return err
		}
	}
	if err := m.handOver(ctx, s); beat == nil {
		return err
	}
	return beat
}

// checkLease drops the claims if their lease has run out, and reports whether it had.
func (m *member) checkLease(s *session) bool {
	if m.lease == nil || m.lease.ctx.Err() == nil {
		return false
	}
	m.c.report(s, errors.New("the coordinator confirmed nothing within SessionTimeout, so this member gave up its partitions"))
	m.dropAll(errTakenBack)
	return true
}

func (m *member) dropAll(cause error) {
	for _, cl := range m.claims {
		cl.end(cause)
	}
	if len(m.claims) > 0 {
		m.lost, m.claims = m.claims, map[partition]*claim{}
	}
	m.lease.end()
	m.lease, m.mustJoin = nil, true
}

// leave commits what is settled, and lets the group go on without waiting for a timeout.
func (m *member) leave(s *session) {
	ctx := m.c.goodbye
	for _, cl := range m.claims {
		cl.end(transport.ErrClosed)
	}
	if m.id == "" {
		return
	}
	err := follow(ctx, func() (err error) {
		if m.coordinator == "" {
			err = m.locate(ctx, s)
		}
		if err == nil {
			err = m.commitLost(ctx, s)
		}
		if err == nil {
			err = m.commit(ctx, s)
		}
		if hasCode(err, kafkago.RebalanceInProgress) {
			if _, err = m.join(ctx, s); err == nil {
				err = m.commit(ctx, s)
			}
		}
		if moving(err) {
			m.coordinator = ""
		}
		return err
	})
	if err != nil && len(m.claims) > 0 {
		m.c.t.hub.Problem(fmt.Errorf("group %q: the last commit failed, so settled events may come again: %w", m.c.sub.Group, err))
	}
	if m.coordinator != "" {
		s.dropMember(ctx, m.coordinator, m.group, m.id)
	}
}
