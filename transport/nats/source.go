package nats

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/transport"
)

// sourceOf returns the joined stream that has sub's topics, or "" for the namespace's. It fails unless one stream has
// them all, and can give what sub asks.
func (s *session) sourceOf(sub transport.Subscription) (string, error) {
	var source joinedStream
	for i, pattern := range sub.Topics {
		found, err := s.t.joined.having(pattern)
		switch {
		case err != nil:
			return "", err
		case i > 0 && found.name != source.name:
			return "", fmt.Errorf("%w: %q is in %s and %q in %s, but a subscription reads one stream; give each a group of its own",
				transport.ErrUnsupported, sub.Topics[0], describeSource(source.name), pattern, describeSource(found.name))
		}
		source = found
	}
	if source.name == "" {
		if !sub.Start.IsZero() {
			return "", fmt.Errorf("%w: Start is set, but stream %q keeps an event only until its groups have handled it; Start needs one in Streams that retains",
				transport.ErrUnsupported, s.t.names.events())
		}
		return "", nil
	}
	if f := source.cannotGive(sub, isOld(s.conn.ConnectedServerVersion())); f != nil {
		return "", fmt.Errorf("%w: on stream %q, %s", transport.ErrUnsupported, source.name, strings.Join(f, "; "))
	}
	for _, pattern := range sub.Topics {
		if wanted, stored := filtersOf(pattern), source.stored(); len(stored) > 0 && !covers(stored, wanted[len(wanted)-1:]) {
			s.t.noticeOnce("pattern "+pattern, fmt.Sprintf("%q gets only the events of stream %q, whose subjects are %q", pattern, source.name, stored))
		}
	}
	return source.name, nil
}

func describeSource(source string) string {
	if source == "" {
		return "the namespace's own stream"
	}
	return fmt.Sprintf("stream %q", source)
}

// having returns the stream with events of pattern, or the zero value. One whose subjects are not known, as a mirror's
// are not, has all that no other has.
func (j *joinedStreams) having(pattern string) (joinedStream, error) {
	var known, unknown []joinedStream
	for _, stream := range j.all() {
		if stored := stream.stored(); len(stored) == 0 {
			unknown = append(unknown, stream)
		} else if overlapsAny(stored, filtersOf(pattern)) {
			known = append(known, stream)
		}
	}
	if len(known) == 0 {
		known = unknown
	}
	switch len(known) {
	case 0:
		return joinedStream{}, nil
	case 1:
		return known[0], nil
	}
	return joinedStream{}, fmt.Errorf("%w: both stream %q and stream %q may have events of %q, but a subscription reads one stream",
		transport.ErrUnsupported, known[0].name, known[1].name, pattern)
}

// checkSource fails if a stream's subjects have changed so that publishers send one of g's topics elsewhere. A group
// cannot follow, since its place is in the stream that it began with.
func (j *joinedStreams) checkSource(g *group) error {
	for _, pattern := range g.sub.Topics {
		if found, err := j.having(pattern); err == nil && found.denied == nil && found.name != g.source {
			return fmt.Errorf("group %q reads %s, but %q is now in %s, so it misses those events",
				cmp.Or(g.sub.Group, g.name), describeSource(g.source), pattern, describeSource(found.name))
		}
	}
	return nil
}

// cannotGive names what sub asks in vain, and what would cost the stream's owner events.
func (j *joinedStream) cannotGive(sub transport.Subscription, oldServer bool) (f findings) {
	queue := j.config.Retention == jetstream.WorkQueuePolicy
	f.add(!sub.Start.IsZero() && j.config.Retention == jetstream.InterestPolicy, "Start is set, but the retention is interest, which keeps no history")
	f.add(!sub.Start.At.IsZero() && queue, "Start.At is set, but the retention is workqueue, where a group begins with the oldest event")
	f.add(sub.Ephemeral && queue, "the retention is workqueue, so an ephemeral subscription would take events from their workers")
	for _, pattern := range sub.Topics {
		_, tail, _ := strings.Cut(pattern, "#")
		f.add(hasTail(pattern), "%q has NATS's wildcard >; write # for it", pattern)
		f.add(strings.Trim(tail, ".#") != "" && (queue || j.denied != nil),
			"%q has words after #, so the group would pass over other events, which a workqueue then deletes", pattern)
	}
	if filters := filtersOf(sub.Topics...); oldServer {
		f.add(!slices.Equal(unmixed(filters), filters), "the filters %q part ways at a wildcard, which needs nats-server 2.14", filters)
	}
	return f
}
