package interop

import (
	"fmt"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/release"
)

// keysInRound is enough for a round to reach each of the six partitions.
const keysInRound = 30

// version is a build of testdata/member.
type version struct{ name, executable string }

// The first to join leads the group until it leaves.
func TestTheReleaseAndTheCurrentCodeShareAGroup(t *testing.T) {
	t.Parallel()
	kafkatest.Jars(t) // skip before building
	released := version{"released", release.Build(t, "testdata/member")}
	current := version{"current", release.BuildInPlace(t, "testdata/member")}
	for kind, ordered := range map[string]bool{"ordered": true, "unordered": false} {
		for _, versions := range [][2]version{{released, current}, {current, released}} {
			t.Run(kind+"/"+versions[0].name+"_first", func(t *testing.T) {
				t.Parallel()
				g := newMixedGroup(t, ordered)
				first := g.join(versions[0])
				g.awaitAccepted(g.publish(first, "key", acceptAll))
				second := g.join(versions[1])
				g.awaitSharing(first, second)
				g.exchangeDeadLetters(first, second)
				g.handOver(first, second)

				first = g.join(versions[0])
				g.awaitSharing(first, second)
				g.handOver(second, first)
				first.stop(t)
				check.OK(t, g.ledger.audit(ordered))
			})
		}
	}
}

type mixedGroup struct {
	t       *testing.T
	ordered bool
	flags   []string
	ledger  ledger
}

func newMixedGroup(t *testing.T, ordered bool) *mixedGroup {
	g := &mixedGroup{t: t, ordered: ordered}
	judge := httptest.NewServer(&g.ledger)
	t.Cleanup(judge.Close)
	g.flags = []string{
		"-broker", kafkatest.Shared(t).URLs()[0], "-namespace", kafkatest.Namespace(), "-topic", topic, "-group", group,
		"-ordered=" + strconv.FormatBool(ordered), "-judge", judge.URL,
	}
	return g
}

func (g *mixedGroup) join(v version) *program {
	g.t.Helper()
	member := startProgram(g.t, v.name, exec.Command(v.executable, append([]string{"-name", v.name}, g.flags...)...))
	member.do(g.t, "join")
	return member
}

func acceptAll(attempt) verdict { return accept }

// publish has a member publish a round: an event for each of the keys that begin with prefix.
func (g *mixedGroup) publish(member *program, prefix string, r rule) (events []int) {
	g.t.Helper()
	command := []string{"publish"}
	for i := range keysInRound {
		key := fmt.Sprint(prefix, "-", i)
		index := g.ledger.add(event{key, r})
		events, command = append(events, index), append(command, key, strconv.Itoa(index))
	}
	member.do(g.t, command...)
	return events
}

func (g *mixedGroup) awaitTried(events []int) {
	g.t.Helper()
	await(g.t, "an attempt at each event", func() bool { return g.ledger.all(events, func(attempt) bool { return true }) })
}

func (g *mixedGroup) awaitAccepted(events []int) {
	g.t.Helper()
	await(g.t, "each event to be accepted", func() bool { return g.ledger.all(events, func(a attempt) bool { return a.verdict == accept }) })
}

// firstTriedBy returns those of the events whose first attempt was the member's.
func (g *mixedGroup) firstTriedBy(member *program, events []int) []int {
	return slices.DeleteFunc(slices.Clone(events), func(e int) bool { return g.ledger.of(e)[0].member != member.name })
}

// awaitSharing has both publish to the same keys through a rebalance, until both handle part of a round.
func (g *mixedGroup) awaitSharing(a, b *program) {
	g.t.Helper()
	await(g.t, "both members to handle events", func() bool {
		earlier, round := g.publish(a, "key", acceptAll), g.publish(b, "key", acceptAll)
		g.awaitAccepted(append(earlier, round...))
		return len(g.firstTriedBy(a, round)) > 0 && len(g.firstTriedBy(b, round)) > 0
	})
}

// exchangeDeadLetters has each member list the dead letters of both, and replay the other's.
func (g *mixedGroup) exchangeDeadLetters(a, b *program) {
	g.t.Helper()
	events := g.publish(a, "dead", func(at attempt) verdict {
		if at.replayed {
			return accept
		}
		return reject
	})
	g.awaitTried(events)
	letters := func(writers ...*program) (lines []string) {
		for _, writer := range writers {
			written := g.firstTriedBy(writer, events)
			check.Equal(g.t, writer.name+" wrote dead letters", len(written) > 0, true)
			for _, e := range written {
				lines = append(lines, fmt.Sprintf("%d %s %s 1 %s", e, g.ledger.of(e)[0].key, topic, writer.name))
			}
		}
		return slices.Sorted(slices.Values(lines))
	}
	bothList := func(want []string) {
		g.t.Helper()
		for _, reader := range []*program{a, b} {
			var got []string
			for _, fields := range reader.do(g.t, "dead") {
				got = append(got, strings.Join(fields, " "))
			}
			check.List(g.t, "the dead letters that "+reader.name+" lists", slices.Sorted(slices.Values(got)), want...)
		}
	}
	await(g.t, "the dead letters to be stored", func() bool { return len(a.do(g.t, "dead")) >= len(events) })
	bothList(letters(a, b))
	a.do(g.t, "replay", b.name)
	bothList(letters(a))
	b.do(g.t, "replay", a.name)
	bothList(nil)
	if g.t.Failed() {
		g.t.FailNow() // what was not replayed would never come
	}
	g.awaitAccepted(events)
}

// handOver stops a member that has events waiting for a retry, events put off, and in an ordered group
// events behind those. It accepts none of the first two kinds, so the other member must.
func (g *mixedGroup) handOver(leaver, stayer *program) {
	g.t.Helper()
	onLeaver := func(v verdict) rule {
		return func(a attempt) verdict {
			if a.member == leaver.name {
				return v
			}
			return accept
		}
	}
	putOff := g.publish(leaver, "late", onLeaver(postpone)) // keys of their own, since they lose their order
	g.awaitTried(putOff)
	failed := g.publish(leaver, "key", onLeaver(retry))
	g.awaitTried(failed)
	behind := g.publish(stayer, "key", acceptAll)
	if !g.ordered {
		g.awaitAccepted(behind)
	}
	leaver.stop(g.t)
	g.awaitAccepted(slices.Concat(putOff, failed, behind, g.publish(stayer, "key", acceptAll)))

	// The other member must have read the leaver's copy, and not the event again.
	readCopies := func(kind string, events []int, isCopy func(attempt) bool) {
		g.t.Helper()
		events = g.firstTriedBy(leaver, events)
		if len(events) == 0 || !g.ledger.all(events, func(a attempt) bool { return a.verdict == accept && isCopy(a) }) {
			g.t.Errorf("%s did not get the events %v as %s of %s", stayer.name, events, kind, leaver.name)
		}
	}
	readCopies("postponed events", putOff, func(a attempt) bool { return a.postponed })
	if !g.ordered { // an ordered group retries in place, and its next owner counts from 1
		readCopies("retries", failed, func(a attempt) bool { return a.number > 1 })
	}
}
