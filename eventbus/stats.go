package eventbus

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// Stats is what a bus has done since New, and the state of its connection.
type Stats struct {
	// Published events. Accepted = Confirmed + Held + Dropped.
	buffer.Stats

	// Unrouted counts confirmed events that no group was subscribed to, if the broker reports that.
	Unrouted int64

	// Attempts, by how they ended. Released counts those that did not count against the retry policy, such as
	// one that the broker took back, or that was left to another member.
	Handled, Retried, Postponed, DeadLettered, Released int64

	// Skipped counts the Handled deliveries that no handler ran for: unmatched events that were
	// discarded or whose topic was unbound, and requests whose callers had given up.
	Skipped int64

	// Status is the state of the connection, and the cause of an outage.
	Status transport.Status

	// Outages counts the times that a connected broker went down or blocked publishing.
	Outages int64

	// Reconnects counts the times that it came back.
	Reconnects int64

	// Problems counts faults that the transport worked around, such as a consumer that it restarted.
	Problems int64
}

// Stats returns the bus's counters.
func (b *Bus) Stats() Stats {
	m := b.monitor
	m.mu.Lock()
	s := m.stats
	m.mu.Unlock()
	s.Stats = b.buffer.Stats()
	s.Handled, s.Retried = m.settled[transport.Ack].Load(), m.settled[transport.Retry].Load()
	s.DeadLettered, s.Released = m.settled[transport.DeadLetter].Load(), m.settled[transport.Release].Load()
	s.Postponed, s.Skipped, s.Reconnects = m.postponed.Load(), m.skipped.Load(), m.reconnects.Load()
	return s
}

// Past this many topics, events with no subscriber are counted but not logged.
const maxUnroutedTopics = 1000

// monitor counts and logs what the transport tells, and passes its state on to the buffer.
type monitor struct {
	log     logQueue
	buffer  *buffer.Buffer
	settled [transport.Release + 1]atomic.Int64

	closing        <-chan struct{} // the bus's
	holdsFromStart bool            // so no caller hears of a first connect that fails

	postponed, skipped, reconnects atomic.Int64

	mu       sync.Mutex
	stats    Stats
	reached  bool // the broker has been connected
	causes   causeLog
	unrouted map[string]struct{}

	lastDrop, lastProblem trouble
}

func newMonitor(log *slog.Logger, closing <-chan struct{}) *monitor {
	return &monitor{log: logQueue{log: log}, closing: closing, unrouted: map[string]struct{}{}}
}

func (m *monitor) observer() transport.Observer {
	return transport.Observer{Status: m.status, StillUnavailable: m.status, Unrouted: m.noSubscriber, Problem: m.problem, Notice: m.notice}
}

func (m *monitor) status(s transport.Status) {
	m.buffer.Notify(s)

	m.mu.Lock()
	counts := m.reached || m.holdsFromStart
	wasAway := counts && isAway(m.stats.Status)
	outage := counts && isAway(s) && !wasAway
	if outage {
		m.stats.Outages++
		m.causes.begin(s.Err)
	}
	changed := wasAway && isAway(s) && m.causes.admit(s.Err)
	m.stats.Status = s
	m.reached = m.reached || s.State == transport.Connected
	m.mu.Unlock()

	switch {
	case s.State == transport.Closed && !pace.Closed(m.closing):
		m.log.add(slog.LevelError, "holdfast: the transport was closed, but its bus is still open")
	case outage:
		m.log.add(slog.LevelWarn, "holdfast: broker unavailable", "state", s.State.String(), "error", s.Err)
	case changed:
		m.log.add(slog.LevelWarn, "holdfast: broker still unavailable", "state", s.State.String(), "error", s.Err)
	case s.State == transport.Connected && wasAway:
		m.reconnects.Add(1)
		m.log.add(slog.LevelInfo, "holdfast: broker is back")
	}
}

func isAway(s transport.Status) bool {
	return s.State == transport.Down || s.State == transport.Blocked
}

func (m *monitor) count(o transport.Settlement) {
	if o.PostponedAt.IsZero() {
		m.settled[o.Action].Add(1)
	} else {
		m.postponed.Add(1)
	}
}

func (m *monitor) noSubscriber(topic string) {
	m.mu.Lock()
	m.stats.Unrouted++
	_, seen := m.unrouted[topic]
	first := !seen && len(m.unrouted) < maxUnroutedTopics
	if first {
		m.unrouted[topic] = struct{}{}
	}
	m.mu.Unlock()

	if first {
		m.log.add(slog.LevelInfo, "holdfast: no group is subscribed to this topic", "topic", topic, "effect", "its events are discarded until a group subscribes")
	}
}

func (m *monitor) problem(err error) {
	m.mu.Lock()
	m.stats.Problems++
	m.lastProblem = trouble{"the transport had a problem: " + err.Error(), time.Now()}
	m.mu.Unlock()
	m.log.add(slog.LevelWarn, "holdfast: transport problem", "error", err)
}

func (m *monitor) notice(text string) {
	m.log.add(slog.LevelWarn, "holdfast: transport notice", "notice", text)
}

func (m *monitor) dropped(why buffer.Reason) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastDrop = trouble{"an event was dropped: " + string(why), time.Now()}
}
