//go:build unix

package faults

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
)

// fault is a kind of failure. Its strike lasts until the system is seen to suffer from it, so one that
// has no effect fails the run. Then it repairs what it broke.
type fault struct {
	name   string
	strike func(*run)
}

var (
	silentLinks = fault{"silent-links", func(r *run) { r.outage(r.brokenLinks((*faultnet.Proxy).Silence)) }}

	commonFaults = []fault{
		{"kill-spooler", func(r *run) { r.interrupt(pick(r, r.spoolers)) }},
		{"kill-holding-spooler", (*run).killHoldingSpooler},
		{"kill-writer", func(r *run) { r.interrupt(pick(r, r.writers)) }},
		{"kill-relay", (*run).killRelay},
		{"kill-consumer", func(r *run) { r.bounce(pick(r, r.consumers)) }},
		{"kill-all-brokers", func(r *run) { r.outage(r.broker.stopAll) }},
		{"cut-links", func(r *run) { r.outage(r.brokenLinks((*faultnet.Proxy).Cut)) }},
		silentLinks,
		{"restart-database", (*run).restartDatabase},
		{"pause-leader", (*run).pauseLeader},
	}

	rabbitFaults = []fault{
		{"kill-broker", (*run).killBroker},
		{"kill-queue-leader", (*run).killQueueLeader},
		{"memory-alarm", (*run).memoryAlarm},
	}
)

// strike deals faults from shuffled rounds of kinds, and returns how many there were of each.
func (r *run) strike(kinds []fault) map[string]int {
	total, struck := r.faults, map[string]int{}
	if total == 0 {
		total = len(kinds)
	}
	// The plan is drawn first, so that it depends on the seed and not on timing.
	var plan []fault
	for len(plan) < total {
		for _, i := range r.random.Perm(len(kinds)) {
			plan = append(plan, kinds[i])
		}
	}
	for i, f := range plan[:total] {
		// A backlog may remain, so a fault can land on the recovery from the last one.
		r.awaitFlow()
		before, began := r.ledger.tally(everyone), time.Now()
		r.t.Logf("fault %d of %d: %s", i+1, total, f.name)
		f.strike(r)
		after := r.ledger.tally(everyone)
		r.t.Logf("  lasted %v; %d accepted meanwhile, %d in all, %d waiting", time.Since(began).Round(10*time.Millisecond),
			after.accepted-before.accepted, after.accepted, max(0, after.accepted-after.handled))
		if after.accepted == before.accepted {
			r.t.Fatalf("no event was accepted during %s", f.name)
		}
		struck[f.name]++
		struck[everyone]++
	}
	return struck
}

func pick[T any](r *run, from []T) T { return from[r.random.IntN(len(from))] }

// bounce kills m, and replaces it once others have accepted events without it.
func (r *run) bounce(m *member) {
	m.kill()
	r.awaitAccepted(slices.DeleteFunc(slices.Clone(r.spoolers), func(s *member) bool { return s == m })...)
	m.start()
	r.await(m.Name+" to be ready", m.ready)
}

// interrupt bounces a publisher in the middle of a batch.
func (r *run) interrupt(m *member) {
	r.await(m.Name+" to be publishing", m.asked.Load)
	r.bounce(m)
}

// outage has begin take the broker away from connected clients, until they know and hold events.
func (r *run) outage(begin func() (end func())) {
	watched := slices.Concat(r.spoolers, r.consumers)
	r.awaitState(transport.Connected, watched)
	end := begin()
	r.awaitState(transport.Down, watched)
	r.awaitAccepted(r.publishers()...)
	end()
}

func (r *run) brokenLinks(how func(*faultnet.Proxy)) (begin func() (end func())) {
	return func() func() { return r.broker.breakLinks(how) }
}

func (r *run) awaitState(want transport.State, members []*member) {
	r.t.Helper()
	for _, m := range members {
		r.await(fmt.Sprint(m.Name, " to be ", want), func() bool { return m.state() == want })
	}
}

// killHoldingSpooler kills a publisher whose spool has the only copy of some events. Its successor
// starts with the broker still away.
func (r *run) killHoldingSpooler() {
	m := pick(r, r.spoolers)
	restore := r.broker.breakLinks((*faultnet.Proxy).Cut)
	r.awaitState(transport.Down, []*member{m})
	r.awaitAccepted(m)
	r.bounce(m)
	r.awaitAccepted(m)
	restore()
}

func (r *run) restartDatabase() {
	r.db.server.Kill(r.t)
	for _, m := range r.writers {
		before := m.said(saysFailed)
		r.await(m.Name+" to miss the database", func() bool { return m.said(saysFailed) != before })
	}
	r.awaitAccepted(r.spoolers...)
	r.db.server.Restart(r.t)
}

// leader waits for a relay to make a fenced write in a term, and returns it with its token.
func (r *run) leader() (leader *member, token int) {
	before := map[*member]report{}
	for _, m := range r.relays {
		before[m] = m.said(saysWritten)
	}
	r.await("a relay to lead", func() bool {
		for _, leader = range r.relays {
			if now := leader.said(saysWritten); now != before[leader] && now.N > leader.said(saysEnded).N {
				token = now.N
				return true
			}
		}
		return false
	})
	return leader, token
}

func (r *run) awaitSuccessor(old *member, token int) {
	r.t.Helper()
	r.await("another relay to take over from "+old.Name, func() bool {
		return slices.ContainsFunc(r.relays, func(m *member) bool { return m != old && m.said(saysWritten).N > token })
	})
}

func (r *run) killRelay() {
	old, token := r.leader()
	old.kill()
	r.awaitSuccessor(old, token)
	r.bounce(old)
}

// pauseLeader stops the leader until another has written, and then waits for the old one to be refused.
func (r *run) pauseLeader() {
	for range 3 { // a term that was ending anyway may have made its last write before the pause
		old, token := r.leader()
		old.signal(syscall.SIGSTOP)
		r.awaitSuccessor(old, token)
		r.awaitAccepted(r.publishers()...)
		ended := old.said(saysEnded).N >= token
		old.signal(syscall.SIGCONT)
		r.await(old.Name+" to end its term", func() bool { return old.said(saysEnded).N >= token })
		if !ended && old.said(saysFenced).N >= token {
			return
		}
	}
	r.t.Fatal("no paused leader had a write refused for its stale token")
}

// killBroker kills a node that has clients.
func (r *run) killBroker() {
	first := r.random.IntN(len(r.broker.links))
	var node *rabbittest.Node
	r.await("a node to have clients", func() bool {
		first = (first + 1) % len(r.broker.links)
		node = r.broker.cluster[first]
		return r.broker.links[first].Open() > 0
	})
	node.Crash()
	r.awaitRecovery()
	node.Restart(r.t)
}

func (r *run) killQueueLeader() {
	queue := fmt.Sprintf("%s.partition.%d.%s", r.broker.namespace, 1+r.random.IntN(partitions-1), group)
	old := r.broker.cluster.QueueLeader(r.t, queue)
	old.Crash()
	r.broker.cluster.QueueLeader(r.t, queue) // a running one, and so another
	r.awaitRecovery()
	old.Restart(r.t)
}

// memoryAlarm is raised on one node, and blocks publishers on all.
func (r *run) memoryAlarm() {
	node := pick(r, r.broker.cluster)
	node.SetMemoryAlarm(r.t, true)
	r.awaitState(transport.Blocked, r.spoolers)
	r.awaitAccepted(r.publishers()...)
	node.SetMemoryAlarm(r.t, false)
}
