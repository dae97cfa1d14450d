package nats

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// pinPatience is how long a member that was yielded a partition keeps it for the sake of older events. Two members that
// each lack a topic could otherwise pass it back and forth, and cancel a slow handler each time.
const pinPatience = 30 * time.Second

// pin gives a partition to a member whatever the deal says, for as long as that member is there. Every member repeats
// the pins that it knows, and the highest turn wins, so they come to agree though calls are lost.
type pin struct {
	member string // empty if there is no pin
	turn   int
	since  time.Time // when this member learned of it
}

// isThere needs mu held.
func (m *members) isThere(member string) bool {
	_, heard := m.heard[member]
	return heard || member == m.self
}

// yield pins one of this member's partitions to whichever of takers has the fewest. oldest says that the event which
// needs them is the partition's oldest.
func (m *members) yield(partition int, takers []string, oldest bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	takers = slices.DeleteFunc(takers, func(member string) bool { return !m.isThere(member) })
	before := m.pins[partition]
	switch {
	case len(takers) == 0, m.owners == nil, m.owners[partition] != m.self:
		return
	case before.member == m.self && !oldest && time.Since(before.since) < pinPatience:
		return
	}
	shares := map[string]int{}
	for _, owner := range m.owners {
		shares[owner]++
	}
	taker := slices.MinFunc(takers, func(a, b string) int { return shares[a] - shares[b] })
	m.pins[partition], m.owners[partition] = pin{taker, before.turn + 1, time.Now()}, taker
	pace.Signal(m.news)
}

// listPins has a line for each pin: its partition, turn and member.
func (m *members) listPins() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var lines []byte
	for partition, p := range m.pins {
		if p.member != "" {
			lines = fmt.Appendln(lines, partition, p.turn, p.member)
		}
	}
	return string(lines)
}

// hearPins takes in another's list, and reports whether it had news. It needs mu held.
func (m *members) hearPins(list string) (news bool) {
	for line := range strings.Lines(list) {
		partition, p := 0, pin{since: time.Now()}
		if _, err := fmt.Sscan(line, &partition, &p.turn, &p.member); err != nil || partition < 0 || partition >= m.partitions {
			continue
		}
		if known := m.pins[partition]; m.isThere(p.member) && cmp.Or(cmp.Compare(p.turn, known.turn), cmp.Compare(p.member, known.member)) > 0 {
			m.pins[partition], news = p, true
		}
	}
	return news
}
