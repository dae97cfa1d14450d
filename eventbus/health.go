package eventbus

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/transport"
)

// A dropped event or a transport's problem shows in the health for this long, so that a probe sees it.
const troubleShows = time.Minute

// Condition is how well a bus works.
type Condition string

// The conditions, from best to worst.
const (
	Healthy  Condition = "healthy"  // connected, or not yet required to connect
	Degraded Condition = "degraded" // it takes events and keeps them, but something is wrong
	Failing  Condition = "failing"  // a new event would be refused or cause an older one to be dropped: the broker is unavailable, or the transport closed
	Stopping Condition = "stopping" // Close has begun
	Stopped  Condition = "stopped"  // Close has ended
)

// Health is a snapshot of a bus.
type Health struct {
	Condition Condition

	// Reasons say what is wrong. They hold no secret.
	Reasons []string

	// Broker is the state of the connection.
	Broker transport.State

	// Backlog is what the broker has yet to confirm.
	Backlog buffer.Backlog

	// Subscriptions is how many are running.
	Subscriptions int

	// Consumers has the state of each of them, by group.
	Consumers []ConsumerHealth

	// Outboxes has the latest status of each outbox that is served or watched with this bus.
	Outboxes []OutboxHealth
}

// Health returns a snapshot. It does no I/O.
func (b *Bus) Health() Health {
	b.mu.Lock()
	closing, closed, consumers := b.closing(), b.closed, slices.Collect(maps.Keys(b.consumers))
	b.mu.Unlock()
	status, troubles := b.monitor.recent()
	h := Health{Condition: Healthy, Broker: status.State, Backlog: b.buffer.Backlog(), Subscriptions: len(consumers), Consumers: healthOf(consumers)}

	away := isAway(status) || h.Backlog.Outage != nil
	cutOff := status.State == transport.Closed && !closing
	switch {
	case cutOff:
		h.Reasons = append(h.Reasons, "the transport is closed")
	case isAway(status):
		h.Reasons = append(h.Reasons, fmt.Sprintf("the broker is %v: %v", status.State, status.Err))
	case away:
		h.Reasons = append(h.Reasons, fmt.Sprintf("the broker takes no events: %v", h.Backlog.Outage))
	case h.Backlog.Overdue:
		h.Reasons = append(h.Reasons, fmt.Sprintf("an event has been unconfirmed for %v", h.Backlog.Oldest.Round(time.Second)))
	}
	if away && !h.Backlog.CanHold {
		h.Reasons = append(h.Reasons, "the buffer can hold no more events")
	}
	h.Reasons = append(h.Reasons, troubles...)
	h.Outboxes = inside.Of(b).Outboxes.All()
	for _, o := range h.Outboxes {
		h.Reasons = append(h.Reasons, o.Reasons...)
	}
	for i, reason := range h.Reasons {
		h.Reasons[i] = b.cfg.Redact.View(nil).Text(reason)
	}
	for _, c := range h.Consumers {
		if c.Reason != "" {
			h.Reasons = append(h.Reasons, c.Reason)
		}
	}

	switch {
	case closed:
		h.Condition = Stopped
	case closing:
		h.Condition = Stopping
	case cutOff, away && !h.Backlog.CanHold:
		h.Condition = Failing
	case len(h.Reasons) > 0:
		h.Condition = Degraded
	}
	return h
}

func healthOf(consumers []*Consumer) (all []ConsumerHealth) {
	for _, c := range consumers {
		all = append(all, c.engine.Health())
	}
	slices.SortFunc(all, func(a, b ConsumerHealth) int { return cmp.Compare(a.Group, b.Group) })
	return all
}

// Liveness answers a probe with 200 until the bus has stopped, and with 503 after that. No outage fails it: a
// restart would not bring the broker back, and would lose the events buffered in memory. The body is the
// health, as JSON.
func (b *Bus) Liveness() http.Handler {
	return b.probe(func(c Condition) bool { return c != Stopped })
}

// Readiness is like [Bus.Liveness], but answers with 200 only while the bus is [Healthy] or [Degraded].
func (b *Bus) Readiness() http.Handler {
	return b.probe(func(c Condition) bool { return c == Healthy || c == Degraded })
}

func (b *Bus) probe(passes func(Condition) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		h := b.Health()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if !passes(h.Condition) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		consumers := make([]probedConsumer, len(h.Consumers))
		for i, c := range h.Consumers {
			consumers[i] = probedConsumer{c.Group, c.State, c.EventID, c.Topic, c.Waited.Seconds()}
		}
		var outboxes []probedOutbox
		for _, o := range h.Outboxes {
			if !o.Unknown {
				outboxes = append(outboxes, probedOutbox{o.Table, o.Backlog, o.Oldest.Seconds(), o.Retrying, o.Parked, o.Delayed, o.RelayMissing})
			}
		}
		_ = json.NewEncoder(w).Encode(struct { // it fails only if the prober has gone
			Condition     Condition        `json:"condition"`
			Reasons       []string         `json:"reasons,omitempty"`
			Broker        string           `json:"broker"`
			Events        int              `json:"unconfirmed_events"`
			Bytes         int              `json:"unconfirmed_bytes"`
			Oldest        float64          `json:"oldest_seconds"`
			Subscriptions int              `json:"subscriptions"`
			Consumers     []probedConsumer `json:"consumers,omitempty"`
			Outboxes      []probedOutbox   `json:"outboxes,omitempty"`
		}{h.Condition, h.Reasons, h.Broker.String(), h.Backlog.Events, h.Backlog.Bytes, h.Backlog.Oldest.Seconds(), h.Subscriptions, consumers, outboxes})
	})
}

type probedConsumer struct {
	Group   string        `json:"group"`
	State   ConsumerState `json:"state"`
	EventID string        `json:"event_id,omitempty"`
	Topic   string        `json:"topic,omitempty"`
	Waited  float64       `json:"waited_seconds,omitempty"`
}

type probedOutbox struct {
	Table        string  `json:"table"`
	Backlog      int     `json:"backlog"`
	Oldest       float64 `json:"oldest_seconds"`
	Retrying     int     `json:"retrying"`
	Parked       int     `json:"parked"`
	Delayed      int     `json:"delayed"`
	RelayMissing bool    `json:"relay_missing"`
}

// trouble is the latest fault of one kind.
type trouble struct {
	text string
	at   time.Time
}

// recent returns the connection's status, and the faults that still show.
func (m *monitor) recent() (status transport.Status, troubles []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range []trouble{m.lastDrop, m.lastProblem} {
		if !t.at.IsZero() && time.Since(t.at) < troubleShows {
			troubles = append(troubles, t.text)
		}
	}
	return m.stats.Status, troubles
}
