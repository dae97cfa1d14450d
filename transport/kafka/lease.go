package kafka

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// proof is something that an answer shows. It counts from when the request was sent, since the answer may
// have been held up.
type proof int

const (
	memberHeard proof = iota // the coordinator drops a member that is silent for the session timeout
	groupStable              // and one that has not joined within [joinTimeout] of a rebalance's start

	// A coordinator that has been replaced, and does not know it, answers heartbeats and stores nothing.
	// Only an ordered group needs this.
	commitStored
)

// lease ends a member's claims when a proof grows too old, even while the member waits for an answer. An
// ordered member's runs out before the group can give its partitions to another. A nil lease does nothing.
type lease struct {
	ctx    context.Context // ends when it has run out, which is for good
	cancel context.CancelFunc
	lasts  []time.Duration // by proof

	mu    sync.Mutex
	timer *time.Timer
	ends  []time.Time // by proof
}

// sessionTimeout is longer by default for an ordered member, which must outlast a broker's fencing within it.
func (m *member) sessionTimeout() time.Duration {
	if m.c.sub.Ordered {
		return cmp.Or(m.c.t.cfg.SessionTimeout, 15*time.Second)
	}
	return cmp.Or(m.c.t.cfg.SessionTimeout, 10*time.Second)
}

// joinTimeout is longer than the session, so that a join that waits for a crashed member ends before
// the others' leases do. A sync that waits for one stops commits, and so may end those of an ordered group.
func joinTimeout(session time.Duration) time.Duration { return 2 * session }

// holdFor leaves a tenth of the session for handlers to stop in. If the session can outlast a broker's
// fencing, during which a coordinator answers nothing, that comes first. An unordered member then holds on
// past its session, which at worst repeats an event that would be repeated anyway.
func holdFor(session time.Duration, ordered bool) time.Duration {
	hold := session - session/10
	switch {
	case session <= fencing:
		return hold
	case ordered:
		return max(hold, min(requestTimeout, session-beatInterval/2))
	}
	return max(hold, requestTimeout)
}

func newLease(session time.Duration, ordered bool, sent time.Time) *lease {
	hold := holdFor(session, ordered)
	l := &lease{lasts: []time.Duration{memberHeard: hold, groupStable: joinTimeout(session) - session/10}}
	if ordered {
		l.lasts = append(l.lasts, hold)
	}
	for _, while := range l.lasts {
		l.ends = append(l.ends, sent.Add(while))
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.timer = time.AfterFunc(l.left(), l.cancel)
	if l.left() <= 0 {
		l.cancel()
	}
	return l
}

func (l *lease) renew(p proof, sent time.Time) {
	if l == nil || int(p) >= len(l.lasts) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ends[p] = sent.Add(l.lasts[p])
	l.timer.Reset(l.left())
}

// runOut ends the lease if its time is up, without waiting for its timer.
func (l *lease) runOut() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.left() <= 0 {
		l.cancel()
	}
	return l.ctx.Err() != nil
}

func (l *lease) left() time.Duration { return time.Until(slices.MinFunc(l.ends, time.Time.Compare)) }

func (l *lease) end() {
	if l != nil {
		l.timer.Stop()
		l.cancel()
	}
}
