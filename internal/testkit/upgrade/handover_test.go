package upgrade

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
)

func TestEachVersionFinishesWhatTheOtherLeftInTheBroker(t *testing.T) {
	t.Parallel()
	for _, b := range slices.Concat(brokers, variants) {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			d := deploy(t, b)
			first, upgraded, rolledBack := d.start(released), d.start(current), d.start(released)
			first.join(groups...)
			d.takeOver(upgraded, first, d.leaveWork(first))
			d.takeOver(rolledBack, upgraded, d.leaveWork(upgraded))
		})
	}
}

// leaveWork stops the only member while each group has dead letters, postponed events, retries and delayed
// events that are not yet due, and a backlog behind the retries. It returns each group's dead events.
func (d *deployment) leaveWork(leaver *process) (dead map[replica.Group][]*event) {
	d.t.Helper()
	dead = map[replica.Group][]*event{}
	var putOff, failing []*event
	for _, g := range groups {
		dead[g] = leaver.publish(d.round(g, "dead", dieOnce))
	}
	for _, g := range groups {
		d.awaitAction(replica.Reject, dead[g])
		putOff = append(putOff, leaver.publish(d.round(g, "late", postponeOn(leaver)))...)
	}
	d.awaitTried(putOff)
	for _, g := range groups {
		failing = append(failing, leaver.publish(d.round(g, "key", failOn(leaver)))...)
	}
	d.await("a second attempt at", failing, func(a attempt) bool { return a.Number == 2 })
	leaver.do("Leave", none)
	for _, g := range groups {
		leaver.publish(slices.Concat(d.round(g, "key", acceptAll), d.round(g, "key", acceptAll), d.delayedRound(g)))
	}
	leaver.stop()
	return dead
}

// failOn fails each of a replica's attempts, first for a short time and then for long. Others accept.
func failOn(p *process) rule {
	return func(a replica.Attempt) replica.Verdict {
		switch {
		case a.Replica != p.name:
			return accept
		case a.Number == 1:
			return retry(replica.Short)
		}
		return retry(replica.Long)
	}
}

// postponeOn puts off each of a replica's attempts. Others accept.
func postponeOn(p *process) rule {
	return func(a replica.Attempt) replica.Verdict {
		if a.Replica != p.name {
			return accept
		}
		return postpone(replica.Long)
	}
}

func (d *deployment) takeOver(successor, leaver *process, dead map[replica.Group][]*event) {
	d.t.Helper()
	successor.join(groups...)
	for _, g := range groups {
		d.checkDead(successor, g, dead[g])
		d.checkDead(successor, g, d.replay(successor, g, leaver, dead[g]))
	}
	d.awaitAll()
}

func TestEachVersionAddsToAndSendsTheOthersSpool(t *testing.T) {
	t.Parallel()
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			d := deploy(t, b)
			d.start(released).join(groups...)
			offline := func(c *replica.Config) {
				scheme, _, _ := strings.Cut(c.Broker.URL, ":")
				c.Broker.URL = scheme + "://" + faultnet.DeadAddr(t)
			}
			for _, versions := range bothOrders {
				d.config.Spool = filepath.Join(t.TempDir(), "events.spool")
				for _, v := range versions {
					writer := d.start(v, offline)
					writer.do("Hold", messages(slices.Concat(d.round(ordered, "key", acceptAll), d.round(unordered, "key", acceptAll))))
					writer.do("Hold", messages(d.delayedRound(unordered)))
					writer.stop()
				}
				sender := d.start(versions[1])
				d.awaitAll()
				sender.stop()
			}
		})
	}
}
