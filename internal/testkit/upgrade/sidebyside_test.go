package upgrade

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
	"github.com/holdfast/holdfast/transport"
)

func TestTheVersionsShareAGroup(t *testing.T) {
	t.Parallel()
	for _, b := range brokers {
		for kind, g := range map[string]replica.Group{"ordered": ordered, "unordered": unordered} {
			for _, versions := range bothOrders {
				t.Run(fmt.Sprintf("%s/%s/%s_first", b.name, kind, versions[0]), func(t *testing.T) {
					t.Parallel()
					m := mixedGroup{deploy(t, b), g}
					first, second := m.start(versions[0]), m.start(versions[1])

					// NATS keeps what an absent group has yet to get, and a partition's next owner must pass over that.
					first.join(replica.Group{Name: "absent", Topic: g.Topic})
					first.do("Leave", none)

					first.join(g)
					m.awaitAction(replica.Accept, first.publish(m.round(g, "key", acceptAll)))
					second.join(g)
					if b.delays && !g.Ordered { // one kind of group will do, and RabbitMQ is slow to declare the queues for delays
						m.delayBehindUnwanted(first)
						m.delayBehindUnwanted(second)
						m.delayBehindUnwanted(first) // by the bindings as the other has left them
					}
					m.awaitSharing(first, second)
					m.exchangeDeadLetters(first, second)
					m.handOver(first, second)

					first = m.start(versions[0])
					first.join(g)
					m.awaitSharing(first, second)
					m.handOver(second, first)
				})
			}
		}
	}
}

func TestEachVersionAnswersTheOthersRequests(t *testing.T) {
	t.Parallel()
	for _, b := range slices.DeleteFunc(slices.Clone(brokers), func(b broker) bool { return !b.requests }) {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			d := deploy(t, b)
			older, newer := d.start(released), d.start(current)
			d.checkRequests(newer, older)
			older.do("Leave", none)
			d.checkRequests(older, newer)
		})
	}
}

// mixedGroup is a group with a member of each version.
type mixedGroup struct {
	*deployment
	group replica.Group
}

// publishUntil has a replica publish rounds until each of the members has tried some of their events. Where a
// member may be a standby, one round must do.
func (m mixedGroup) publishUntil(publisher *process, round func() []*event, members ...*process) (events []*event) {
	m.t.Helper()
	idle := func(p *process) bool { return len(m.having(events, by(p))) == 0 }
	check.Eventually(m.t, "each member to get events", func() bool {
		events = append(events, publisher.publish(round())...)
		m.awaitTried(events)
		return m.group.Ordered && m.broker.standbys || !slices.ContainsFunc(members, idle)
	})
	return events
}

// delayBehindUnwanted publishes delayed events behind some that no group wants. A few dozen of those would jam a
// quorum queue, if nothing took them when they are due.
func (m mixedGroup) delayBehindUnwanted(p *process) {
	m.t.Helper()
	unwanted := &transport.Message{Topic: "unwanted", DeliverAt: time.Now().Add(delay)}
	p.do("Publish", slices.Repeat([]*transport.Message{unwanted}, 50))
	p.publish(m.delayedRound(m.group))
}

// awaitSharing has both publish to the same keys through a rebalance, until each has handled the other's events.
func (m mixedGroup) awaitSharing(a, b *process) {
	m.t.Helper()
	round := func() []*event { return m.round(m.group, "key", acceptAll) }
	m.publishUntil(a, round, b)
	m.publishUntil(b, round, a)
	m.publishUntil(a, round, a, b)
}

// exchangeDeadLetters has each member list the dead letters of both, and replay the other's.
func (m mixedGroup) exchangeDeadLetters(a, b *process) {
	m.t.Helper()
	// With no retry first, since one member gets all of a Kafka group's retries.
	rejectOnce := func(a replica.Attempt) replica.Verdict {
		if a.DeadAt.IsZero() {
			return reject
		}
		return accept
	}
	round := func() []*event { return m.round(m.group, "dead", rejectOnce) }
	events := m.publishUntil(a, round, a, b)
	dead := events
	for _, pair := range [][2]*process{{a, b}, {b, a}} {
		m.checkDead(a, m.group, dead)
		m.checkDead(b, m.group, dead)
		dead = m.replay(pair[0], m.group, pair[1], dead)
	}
	m.checkDead(a, m.group, nil)
	m.checkDead(b, m.group, nil)
	m.awaitAction(replica.Accept, events)
}

// handOver stops a member that has postponed events, events that wait for a retry, and in an ordered group
// events behind those. It accepts none of the first two kinds, so the other member must.
func (m mixedGroup) handOver(leaver, stayer *process) {
	m.t.Helper()
	m.publishUntil(stayer, func() []*event { return m.round(m.group, "late", postponeOn(leaver)) }, leaver)
	m.publishUntil(stayer, func() []*event { return m.round(m.group, "key", failOn(leaver)) }, leaver)
	leaver.publish(m.round(m.group, "key", acceptAll))
	leaver.stop()
	stayer.publish(m.round(m.group, "key", acceptAll))
	m.awaitAll()
}
