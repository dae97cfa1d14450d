package upgrade

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
	"github.com/holdfast/holdfast/transport"
)

// rule decides an event's attempts.
type rule func(replica.Attempt) replica.Verdict

var (
	accept = replica.Verdict{Action: replica.Accept}
	reject = replica.Verdict{Action: replica.Reject}
)

func retry(d time.Duration) replica.Verdict { return replica.Verdict{Action: replica.Retry, Delay: d} }
func postpone(d time.Duration) replica.Verdict {
	return replica.Verdict{Action: replica.Postpone, Delay: d}
}

func acceptAll(replica.Attempt) replica.Verdict { return accept }

// dieOnce retries an event, dead-letters it, and accepts its replay.
func dieOnce(a replica.Attempt) replica.Verdict {
	switch {
	case !a.DeadAt.IsZero():
		return accept
	case a.Number == 1:
		return retry(replica.Short)
	}
	return reject
}

// attempt is a call of a handler, with what the ledger told it.
type attempt struct {
	replica.Attempt
	replica.Verdict
	at time.Time
}

// event is one that a test publishes. Only its attempts change once it is published, under the ledger's lock.
type event struct {
	*transport.Message
	group    replica.Group
	rule     rule
	attempts []attempt
}

// ledger decides and records each attempt while its handler waits, so it has the true order of all replicas'
// attempts. It fails the test at the first that breaks a promise.
type ledger struct {
	t      *testing.T
	mu     sync.Mutex
	events []*event // in the order of publishing
}

// Judge is what the replicas' handlers call.
func (l *ledger) Judge(a replica.Attempt, verdict *replica.Verdict) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.find(a.Message)
	if e == nil {
		l.t.Errorf("%s got an event that nobody published: %+v", a.Replica, a.Message)
		*verdict = accept
		return nil
	}
	now := attempt{a, e.rule(a), time.Now()}
	if err := cmp.Or(whole(a.Message, e.Message), e.follows(now), l.inOrder(e)); err != nil && !l.t.Failed() {
		l.t.Errorf("%s got %v as attempt %d, but %v", a.Replica, e, a.Number, err)
	}
	e.attempts, *verdict = append(e.attempts, now), now.Verdict
	return nil
}

func (l *ledger) find(m *transport.Message) *event {
	index, err := strconv.Atoi(m.Headers[indexHeader])
	if err != nil || index >= len(l.events) {
		return nil
	}
	return l.events[index]
}

// follows checks an attempt against the one before it.
func (e *event) follows(now attempt) error {
	last, number, due := e.last(), 1, e.DeliverAt
	switch last.Action {
	case replica.Accept:
		return errors.New("it was accepted before, and replicas stop cleanly")
	case replica.Retry:
		if !e.group.Ordered || now.Number > 1 { // an ordered group retries in place, and a key's next owner starts afresh
			number, due = last.Number+1, last.at.Add(last.Delay)
		}
	case replica.Postpone:
		number, due = last.Number, last.at.Add(last.Delay)
	}
	postponed, replayed := last.Action == replica.Postpone, last.Action == replica.Reject || !last.DeadAt.IsZero()
	switch {
	case now.Number != number:
		return fmt.Errorf("it should be attempt %d", number)
	case now.at.Before(due):
		return fmt.Errorf("it is %v early", due.Sub(now.at))
	case now.PostponedAt.IsZero() == postponed:
		return fmt.Errorf("its PostponedAt is %v", now.PostponedAt)
	case now.DeadAt.IsZero() == replayed:
		return fmt.Errorf("its DeadAt is %v", now.DeadAt)
	}
	return nil
}

// inOrder checks that no earlier event of e's key is still to come.
func (l *ledger) inOrder(e *event) error {
	if !e.hasPlace() {
		return nil
	}
	for _, earlier := range l.events[:slices.Index(l.events, e)] {
		if earlier.group == e.group && earlier.Key == e.Key && earlier.hasPlace() {
			return fmt.Errorf("it passed %v", earlier)
		}
	}
	return nil
}

// hasPlace reports whether the later events of e's key must wait for it.
func (e *event) hasPlace() bool {
	return e.group.Ordered && e.DeliverAt.IsZero() && !slices.ContainsFunc(e.attempts, func(a attempt) bool { return a.Action != replica.Retry })
}

// last is the latest attempt, or the zero one.
func (e *event) last() attempt {
	if len(e.attempts) == 0 {
		return attempt{}
	}
	return e.attempts[len(e.attempts)-1]
}

func (e *event) String() string {
	var history []string
	for _, a := range e.attempts[max(0, len(e.attempts)-5):] {
		history = append(history, fmt.Sprintf("%s #%d: %s", a.Replica, a.Number, a.Action))
	}
	return fmt.Sprintf("event %s (group %s, key %q, so far %q)", e.Headers[indexHeader], e.group.Name, e.Key, history)
}

// last returns the latest attempt at an event.
func (l *ledger) last(e *event) attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	return e.last()
}

// having returns those of the events that have had an attempt that matches.
func (l *ledger) having(events []*event, match func(attempt) bool) []*event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return !slices.ContainsFunc(e.attempts, match) })
}

// await waits until each of the events has had an attempt that matches.
func (l *ledger) await(what string, events []*event, match func(attempt) bool) {
	l.t.Helper()
	var awaited *event
	defer func() {
		if awaited != nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.t.Log("the event that it waited for:", awaited)
		}
	}()
	for _, awaited = range events {
		check.Eventually(l.t, what+" an event", func() bool { return len(l.having([]*event{awaited}, match)) == 1 })
	}
	awaited = nil
}

func (l *ledger) awaitTried(events []*event) {
	l.t.Helper()
	l.await("an attempt at", events, tried)
}

func (l *ledger) awaitAction(action replica.Action, events []*event) {
	l.t.Helper()
	l.await(fmt.Sprint("a handler to ", action), events, func(a attempt) bool { return a.Action == action })
}

// awaitAll waits until every event so far is accepted.
func (l *ledger) awaitAll() {
	l.t.Helper()
	l.awaitAction(replica.Accept, l.events)
}

func by(p *process) func(attempt) bool { return func(a attempt) bool { return a.Replica == p.name } }

func tried(attempt) bool { return true }
