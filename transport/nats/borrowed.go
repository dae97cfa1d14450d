package nats

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// isBorrowed reports whether another program made the consumer, and so owns it. On the namespace's own stream, a member
// that may write takes such a consumer over.
func (g *group) isBorrowed(c jetstream.ConsumerConfig) bool {
	return (g.joined || g.sub.ReadOnly) && !isGroup(c)
}

// isAsItIs reports whether this member leaves the consumer's settings alone.
func (g *group) isAsItIs(c jetstream.ConsumerConfig) bool { return g.sub.ReadOnly || g.isBorrowed(c) }

// guess stands for a consumer that the account may not look at.
func (g *group) guess(s *session) *jetstream.ConsumerInfo {
	return &jetstream.ConsumerInfo{Name: g.name, Config: g.newConfig(s.t.cfg.AckTimeout)}
}

// review refuses a consumer that cannot serve as it is, and logs the settings under which it serves less well.
func (g *group) review(s *session, c jetstream.ConsumerConfig) error {
	var refused, noted findings
	refused.add(c.MaxRequestMaxBytes > 0, "max_bytes is %d; it must be unset, or the server refuses pulls", c.MaxRequestMaxBytes)
	refused.add(c.MaxRequestExpires > 0 && c.MaxRequestExpires < pullLifetime, "max_expires is %v, and a pull lasts %v", c.MaxRequestExpires, pullLifetime)
	if filters := subjectsOf(c); g.isBorrowed(c) {
		for _, pattern := range g.sub.Topics {
			wanted := g.filters(s.t.names, []string{pattern})
			refused.add(!overlapsAny(filters, wanted), "its filters are %q, which match no event of %q", filters, pattern)
			noted.add(!covers(filters, wanted[len(wanted)-1:]), "its filters are %q, which match only some events of %q", filters, pattern)
		}
	}
	noted.add(c.MaxAckPending > 0 && !g.sub.ReadOnly, "max_ack_pending is %d, so that many waiting retries stop the group", c.MaxAckPending)
	noted.add(c.MaxDeliver > 0, "max_deliver is %d, so the server drops an event that goes back unsettled that often", c.MaxDeliver)
	noted.add(c.InactiveThreshold > 0, "inactive_threshold is %v, so it is deleted if the group stops for that long", c.InactiveThreshold)
	noted.add(c.MemoryStorage, "mem_storage is set, so a restart loses the group's place")
	if refused == nil && noted != nil {
		s.t.noticeOnce("consumer "+g.name, fmt.Sprintf("consumer %q is used as it is: %s", g.name, strings.Join(noted, "; ")))
	}
	return refused.refuse("it")
}

// subjectsOf returns a consumer's filters, however it gives them.
func subjectsOf(c jetstream.ConsumerConfig) []string {
	switch {
	case len(c.FilterSubjects) > 0:
		return c.FilterSubjects
	case c.FilterSubject != "":
		return []string{c.FilterSubject}
	}
	return []string{">"}
}

// overlapsAny reports whether some subject matches a filter of each list.
func overlapsAny(some, others []string) bool {
	return slices.ContainsFunc(some, func(a string) bool {
		return slices.ContainsFunc(others, func(b string) bool { return overlap(a, b) })
	})
}
