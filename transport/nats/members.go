package nats

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	callInterval = 500 * time.Millisecond // how often a member says that it is there
	callAbsence  = 5 * callInterval       // after which it counts as gone
	maxMembers   = 1024                   // more are not counted

	present = "+"
	leaving = "-"
	pinned  = "=" // the first release ignores it
)

// members is who is in an ordered group, as far as one of them has heard. It only spreads the work:
// while members disagree, the leases still keep each partition with one of them.
type members struct {
	self       string
	subject    string
	partitions int
	news       chan struct{} // somebody has come or gone, or a pin has changed

	mu     sync.Mutex
	heard  map[string]time.Time // the others
	owners []string             // by partition; nil while this member is not listening
	pins   []pin                // by partition
}

func newMembers(self, subject string, partitions int) *members {
	return &members{
		self: self, subject: subject, partitions: partitions, news: make(chan struct{}, 1),
		heard: map[string]time.Time{}, pins: make([]pin, partitions),
	}
}

// owns reports whether a partition falls to this member.
func (m *members) owns(partition int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.owners != nil && m.owners[partition] == m.self
}

// attend calls and listens until ctx or the session ends.
func (m *members) attend(ctx context.Context, s *session) error {
	ctx, cancel := s.within(ctx)
	defer cancel(nil)
	sub, err := s.conn.Subscribe(m.subject, func(call *natsgo.Msg) {
		if m.hear(string(call.Data)) {
			pace.Signal(m.news)
		}
	})
	if err != nil {
		return err
	}
	denied := make(chan error, 1)
	defer s.waiting.take(s.waiting.add(waiter{subject: m.subject, finish: func(_ uint64, err error) { denied <- err }}))
	call := func(word string) { _ = s.conn.Publish(m.subject, []byte(word+m.self)) } // it fails only as the session ends
	defer func() {
		_ = sub.Unsubscribe()
		call(leaving)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.owners = nil
	}()
	// The others answer a first call at once, so that a new member does not begin by taking everything.
	for call(present); pace.Sleep(ctx, lookInterval); {
		m.deal()
		select {
		case <-m.news:
		case <-time.After(callInterval - lookInterval):
		case err := <-denied:
			s.t.hub.Problem(fmt.Errorf("the members of an ordered group cannot share its partitions: %w", classify(err)))
		case <-ctx.Done():
			return nil
		}
		call(present)
		if pins := m.listPins(); pins != "" {
			_ = s.conn.Publish(m.subject, []byte(pinned+pins)) // likewise
		}
	}
	return nil
}

// hear notes a call, and reports whether it changed who is there or who has a partition.
func (m *members) hear(call string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if pins, ok := strings.CutPrefix(call, pinned); ok {
		return m.hearPins(pins)
	}
	before := len(m.heard)
	if id, ok := strings.CutPrefix(call, leaving); ok {
		delete(m.heard, id)
	} else if id, ok := strings.CutPrefix(call, present); ok && id != m.self && len(id) == len(m.self) {
		if _, known := m.heard[id]; known || before < maxMembers {
			m.heard[id] = time.Now()
		}
	}
	return len(m.heard) != before
}

func (m *members) deal() {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.heard, func(_ string, last time.Time) bool { return time.Since(last) > callAbsence })
	m.owners = deal(m.partitions, append(slices.Collect(maps.Keys(m.heard)), m.self))
	for p, pin := range m.pins {
		if m.isThere(pin.member) {
			m.owners[p] = pin.member
		} else {
			m.pins[p].member, m.pins[p].turn = "", 0
		}
	}
}

// deal gives each partition to the member that draws highest for it and has room. So shares differ by
// one at most, and most partitions stay where they are when a member comes or goes.
func deal(partitions int, members []string) []string {
	share, spare := partitions/len(members), partitions%len(members)
	owners, has := make([]string, partitions), map[string]int{}
	for p := range owners {
		var highest string
		for _, member := range members {
			draw := sha256.Sum256(append([]byte(member), byte(p)))
			if room := has[member] < share || has[member] == share && spare > 0; room && string(draw[:]) > highest {
				owners[p], highest = member, string(draw[:])
			}
		}
		if has[owners[p]]++; has[owners[p]] > share {
			spare--
		}
	}
	return owners
}
