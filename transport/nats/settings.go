package nats

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/internal/driver/mismatch"
)

// What an operator's settings mean for the promises. docs/reference/nats-settings.md has the whole table.

// The least that the state stream must keep, or leases would be pushed out before they are renewed.
const (
	minStateMessages = 10_000
	minStateBytes    = 1 << 20
	minStateMessage  = 32 << 10 // a lease that lists maxListed events
)

// minRetryMessage is the size of a retry record, at most.
const minRetryMessage = 256

// findings are the settings that are wrong with one object.
type findings []string

func (f *findings) add(bad bool, format string, values ...any) {
	if bad {
		*f = append(*f, fmt.Sprintf(format, values...))
	}
}

func (f *findings) differs(bad bool, setting string, got, want any) {
	f.add(bad, "%s is %v, not %v", setting, got, want)
}

func (f findings) refuse(object string) error {
	if f == nil {
		return nil
	}
	return fmt.Errorf("%s %w: %s", object, errOtherSettings, strings.Join(f, "; "))
}

// checkStream refuses the settings that differ from the user's, or would break a promise.
func (n names) checkStream(got, want jetstream.StreamConfig) error {
	var f findings
	if i := slices.IndexFunc(want.Subjects, func(s string) bool { return !slices.Contains(got.Subjects, s) }); i >= 0 {
		f = append(f, "its subjects lack "+want.Subjects[i])
	}
	f.differs(got.Retention != want.Retention, "retention", got.Retention, want.Retention)
	f.differs(got.Discard != want.Discard, "discard", got.Discard, want.Discard)
	f.differs(want.Replicas != 0 && got.Replicas != want.Replicas, "num_replicas", got.Replicas, want.Replicas)
	f.differs(want.MaxMsgs != 0 && got.MaxMsgs != want.MaxMsgs, "max_msgs", got.MaxMsgs, want.MaxMsgs)
	f.differs(want.MaxBytes != 0 && got.MaxBytes != want.MaxBytes, "max_bytes", got.MaxBytes, want.MaxBytes)
	f.differs(max(got.MaxMsgsPerSubject, 0) != want.MaxMsgsPerSubject, "max_msgs_per_subject", got.MaxMsgsPerSubject, want.MaxMsgsPerSubject)
	f.add(got.NoAck, "no_ack is set, so nothing would be confirmed")
	f.add(got.Sealed, "it is sealed")
	f.add(got.Mirror != nil, "it is a mirror")
	f.add(got.AllowMsgCounter, "allow_msg_counter is set, so it takes only counters")
	f.add(got.SubjectDeleteMarkerTTL > 0 && got.MaxAge > 0, "subject_delete_marker_ttl is set beside max_age, and its markers would be read as Holdfast's messages")
	if t := got.SubjectTransform; t != nil {
		f.add(slices.ContainsFunc(want.Subjects, func(s string) bool { return t.Source == "" || overlap(t.Source, s) }),
			"its subject_transform would move Holdfast's messages to other subjects")
	}
	if want.Name == n.events() {
		f.inheritedExpiry(got)
	}
	f.add(want.Name == n.state() && got.MaxMsgSize > 0 && got.MaxMsgSize < minRetryMessage, "max_msg_size is %d, too small for a retry record", got.MaxMsgSize)
	return f.refuse(fmt.Sprintf("stream %q", want.Name))
}

// hindrances names the settings that lose no event, and affect only some uses.
func (t *Transport) hindrances(got jetstream.StreamConfig) (f findings) {
	switch got.Name {
	case t.names.dead():
		f.add(got.DenyDelete, "deny_delete is set, so dead letters cannot be replayed or purged")
	case t.names.state():
		f.add(got.DenyDelete, "deny_delete is set, so retry records stay until they expire, and a change to a group waits %v for its lock", answerTimeout)
		f.add(got.MaxAge > 0 && got.MaxAge < delay.Max, "max_age is %v, so a retry that waits longer starts its count again", got.MaxAge)
		for _, limit := range t.leaseLimits(got) {
			f.add(true, "%s, so an ordered group is refused", limit)
		}
	}
	return f
}

// leaseLimits names the state stream's limits under which a lease could be refused or pushed out.
func (t *Transport) leaseLimits(got jetstream.StreamConfig) (f findings) {
	f.add(got.MaxAge > 0 && got.MaxAge < t.cfg.AckTimeout, "max_age is %v, less than AckTimeout", got.MaxAge)
	f.add(got.MaxMsgs > 0 && got.MaxMsgs < minStateMessages, "max_msgs is %d, less than %d", got.MaxMsgs, minStateMessages)
	f.add(got.MaxBytes > 0 && got.MaxBytes < minStateBytes, "max_bytes is %d, less than %d", got.MaxBytes, minStateBytes)
	f.add(got.MaxMsgSize > 0 && got.MaxMsgSize < minStateMessage, "max_msg_size is %d, less than %d", got.MaxMsgSize, minStateMessage)
	return f
}

// checkLeases fails if the state stream cannot keep an ordered group's leases.
func (s *session) checkLeases(ctx context.Context) error {
	if s.t.leaseLimits(s.state.CachedInfo().Config) == nil {
		return nil
	}
	stream, err := s.findStream(ctx, s.t.names.state()) // it may have been corrected since the connect
	if err != nil {
		return err
	}
	return s.t.leaseLimits(stream.CachedInfo().Config).refuse(fmt.Sprintf("for an ordered group, stream %q", s.t.names.state()))
}

// inheritedExpiry finds the one limit that a consumer cannot opt out of. Each gets it when it is made or changed.
func (f *findings) inheritedExpiry(stream jetstream.StreamConfig) {
	after := stream.ConsumerLimits.InactiveThreshold
	f.add(after > 0, "consumer_limits.inactive_threshold is %v, so a group that stops for that long would be deleted with its backlog", after)
}

// losses names the rules by which an operator has chosen to lose messages.
func (n names) losses(got jetstream.StreamConfig) (f findings) {
	f.add(got.MaxAge > 0 && got.Name != n.state(), "max_age deletes what is older than %v", got.MaxAge)
	f.add(got.Storage == jetstream.MemoryStorage, "its storage is memory, which a restart loses")
	f.add(got.PersistMode == jetstream.AsyncPersistMode, "its persist_mode is async, so a crash loses what was confirmed")
	return f
}

// check refuses the settings under which the server would drop events, hasten retries, split a key or stall.
func (g *group) check(c jetstream.ConsumerConfig) error {
	var f findings
	switch partitions := partitionCount(c); {
	case g.sub.ReadOnly:
		f.add(partitions > 0, "it is ordered by leases, which a ReadOnly member cannot write")
		f.add(g.serial && c.MaxAckPending != 1, "max_ack_pending is %d, not 1, which Ordered needs beside ReadOnly", c.MaxAckPending)
	case g.isBorrowed(c):
	case (partitions > 0) != g.sub.Ordered:
		f.add(true, "%s", mismatch.Ordered(g.sub.Ordered))
	default:
		f.add(partitions != g.partitions, "%s", mismatch.Partitions(g.partitions, partitions))
	}
	if owner := c.Metadata[namespaceKey]; g.joined {
		f.add(owner != "" && owner != g.namespace, "it is a group of the namespace %q, not %q", owner, g.namespace)
	} else if source := c.Metadata[streamKey]; !g.blind.Load() {
		f.add(source != g.source, "the group reads %s, and the Streams given put its topics in %s", describeSource(source), describeSource(g.source))
	}
	f.differs(c.AckPolicy != jetstream.AckExplicitPolicy, "ack_policy", c.AckPolicy, "explicit")
	if !g.sub.ReadOnly { // it retries in place, and cannot have them changed: see review
		f.add(c.MaxDeliver > 0, "max_deliver must be unset, or the server drops events")
		f.add(len(c.BackOff) > 0, "backoff must be unset, or the server changes the time of retries")
		f.add(c.MemoryStorage, "mem_storage must be unset, or a restart loses the group")
	}
	f.add(c.HeadersOnly, "headers_only must be unset, or bodies are lost")
	f.add(c.ReplayPolicy != jetstream.ReplayInstantPolicy, "replay_policy must be instant, or a backlog never shrinks")
	f.add(c.PriorityPolicy != jetstream.PriorityPolicyNone, "priority_policy must be unset, or the server refuses pulls")
	return f.refuse("it")
}

// override corrects the settings that would stall or delete the group, and names them.
func (g *group) override(c *jetstream.ConsumerConfig) (f findings) {
	f.add(c.MaxAckPending > 0, "max_ack_pending %d", c.MaxAckPending)
	f.add(c.MaxRequestMaxBytes > 0, "max_bytes %d", c.MaxRequestMaxBytes)
	c.MaxAckPending, c.MaxRequestMaxBytes = -1, 0 // waiting retries count as pending; each member bounds what it holds
	if c.MaxRequestExpires > 0 && c.MaxRequestExpires < pullLifetime {
		f.add(true, "max_expires %v", c.MaxRequestExpires)
		c.MaxRequestExpires = 0
	}
	if c.InactiveThreshold > 0 && !g.sub.Ephemeral {
		f.add(true, "inactive_threshold %v", c.InactiveThreshold)
		c.InactiveThreshold = 0
	}
	return f
}

// overlap reports whether some subject matches both filters.
func overlap(a, b string) bool {
	for a != "" && b != "" {
		var x, y string
		x, a, _ = strings.Cut(a, ".")
		y, b, _ = strings.Cut(b, ".")
		if x == ">" || y == ">" {
			return true
		}
		if x != y && x != "*" && y != "*" {
			return false
		}
	}
	return a == b
}
