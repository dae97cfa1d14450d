package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// patternsKey holds a group's patterns, between spaces, in its consumer's metadata.
	patternsKey = "holdfast.patterns"

	// partitionsKey holds an ordered group's number of partitions, in the metadata of each.
	partitionsKey = "holdfast.partitions"

	// ephemeralLifetime is how long the server keeps an ephemeral consumer whose process is gone.
	ephemeralLifetime = time.Minute
)

// group is a subscription's consumer on the server. An ordered subscription has one for each partition.
type group struct {
	name string
	sub  transport.Subscription
	seen atomic.Pointer[jetstream.ConsumerInfo] // the latest; nil until it has been declared

	raced atomic.Pointer[time.Time] // when this member last made a change that another's may overwrite

	partition, partitions int     // both 0 unless it is ordered
	progress              *ledger // nil unless it is ordered
}

func newGroups(name string, sub transport.Subscription, partitions int) []*group {
	groups := make([]*group, max(partitions, 1))
	for p := range groups {
		groups[p] = &group{name: partitionName(name, p), sub: sub, partition: p, partitions: partitions}
		if sub.Ordered {
			groups[p].progress = &ledger{open: map[uint64]struct{}{}}
		}
	}
	return groups
}

func patternsOf(info *jetstream.ConsumerInfo) []string {
	if info == nil {
		return nil
	}
	return strings.Fields(info.Config.Metadata[patternsKey])
}

func (g *group) find(ctx context.Context, s *session) (*jetstream.ConsumerInfo, error) {
	return g.ask(ctx, s, "INFO", func(ctx context.Context, stream string) (jetstream.Consumer, error) {
		return s.js.Consumer(ctx, stream, g.name)
	})
}

func (g *group) ask(
	ctx context.Context, s *session, verb string, request func(ctx context.Context, stream string) (jetstream.Consumer, error),
) (*jetstream.ConsumerInfo, error) {
	stream := s.t.names.events()
	c, err := ask(ctx, s, "CONSUMER."+verb+"."+stream+"."+g.name, func(ctx context.Context) (jetstream.Consumer, error) {
		return request(ctx, stream)
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		pace.Signal(s.doubt)
	}
	if errors.Is(err, jetstream.ErrNotPullConsumer) {
		return nil, findings{"deliver_subject is set, and a group is a pull consumer"}.refuse("it")
	}
	if err != nil {
		return nil, err
	}
	return c.CachedInfo(), nil
}

// declare creates the consumer, or adds the subscription's patterns to it and corrects its settings.
func (g *group) declare(ctx context.Context, s *session) (*jetstream.ConsumerInfo, error) {
	info, err := g.find(ctx, s)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || err == nil && !g.upToDate(s.t, info) {
		found := info
		info, err = g.change(ctx, s, func(*jetstream.ConsumerConfig) {})
		if found != nil && g.seen.Load() != nil && errors.Is(err, errOtherSettings) && g.check(found.Config) == nil {
			s.t.hub.Problem(fmt.Errorf("consumer %q cannot be corrected: %w", g.name, err))
			return found, nil // stopping would only hasten its expiry
		}
	}
	if err == nil {
		err = g.check(info.Config)
	}
	if err != nil {
		return nil, fmt.Errorf("consumer %q: %w", g.name, err)
	}
	g.seen.Store(info)
	return info, nil
}

func (g *group) upToDate(t *Transport, info *jetstream.ConsumerInfo) bool {
	has, seen, config := patternsOf(info), g.seen.Load(), info.Config
	switch {
	case g.override(&config) != nil:
		return false
	case seen == nil && config.AckWait != t.cfg.AckTimeout: // the latest member to join sets it, and the others follow
		return false
	case seen != nil && slices.Equal(has, patternsOf(seen)) && slices.Equal(config.FilterSubjects, seen.Config.FilterSubjects):
		return true
	}
	return len(g.lacking(info)) == 0 &&
		(g.sub.Ephemeral || takesReplays(t.names, info)) &&
		covers(config.FilterSubjects, t.names.filters(slotsOf(g.partition, g.partitions), has))
}

// covers reports whether filters match all that wanted do.
func covers(filters, wanted []string) bool {
	filters = slices.Sorted(slices.Values(filters))
	return !slices.ContainsFunc(wanted, func(narrow string) bool {
		_, listed := slices.BinarySearch(filters, narrow)
		return !listed && !slices.ContainsFunc(filters, func(wide string) bool { return contains(wide, narrow) })
	})
}

func takesReplays(n names, info *jetstream.ConsumerInfo) bool {
	return slices.Contains(info.Config.FilterSubjects, n.replaySubject(info.Name))
}

// change makes or updates the consumer, with edit as the last word on its settings.
func (g *group) change(ctx context.Context, s *session, edit func(*jetstream.ConsumerConfig)) (*jetstream.ConsumerInfo, error) {
	config := jetstream.ConsumerConfig{
		Name: g.name, DeliverPolicy: jetstream.DeliverNewPolicy, AckPolicy: jetstream.AckExplicitPolicy, MaxWaiting: 1 << 16,
	}
	began, locked := time.Now(), true
	if g.sub.Ephemeral {
		config.InactiveThreshold = ephemeralLifetime
	} else {
		config.Durable = g.name
		switch unlock, err := g.lock(ctx, s); {
		case err == nil:
			defer unlock()
		case !isFull(err): // a full server must let in the members that would empty it; each puts back a pattern that it loses
			return nil, err
		default:
			locked = false
		}
	}
	before, err := g.find(ctx, s)
	missing := errors.Is(err, jetstream.ErrConsumerNotFound)
	switch {
	case missing:
		before = g.seen.Load()
	case err != nil:
		return nil, err
	default:
		config = before.Config
		if err := g.check(config); err != nil {
			return nil, err
		}
	}
	// A running group that is missing is made again all the same, or its events would be discarded from now on.
	if !g.sub.Ephemeral && (!missing || before == nil) {
		if err := s.checkInheritance(ctx); err != nil {
			return nil, err
		}
	}
	overridden := g.override(&config)
	patterns := slices.Compact(slices.Sorted(slices.Values(slices.Concat(patternsOf(before), g.sub.Topics))))
	if missing || g.seen.Load() == nil {
		config.AckWait = s.t.cfg.AckTimeout
	}
	config.FilterSubject, config.FilterSubjects = "", s.t.names.filters(slotsOf(g.partition, g.partitions), patterns)
	if isOld(s.conn.ConnectedServerVersion()) {
		config.FilterSubjects = unmixed(config.FilterSubjects)
	}
	if !g.sub.Ephemeral {
		config.FilterSubjects = append(config.FilterSubjects, s.t.names.replaySubject(g.name))
	}
	metadata := map[string]string{}
	maps.Copy(metadata, config.Metadata)
	metadata[patternsKey] = strings.Join(patterns, " ")
	if g.sub.Ordered {
		metadata[partitionsKey] = strconv.Itoa(g.partitions)
	}
	config.Metadata = metadata
	edit(&config)
	info, err := g.ask(ctx, s, "CREATE", func(ctx context.Context, stream string) (jetstream.Consumer, error) {
		return s.js.CreateOrUpdateConsumer(ctx, stream, config)
	})
	// Even under the lock, an update can meet that of a member that had none, and a slow holder loses the lock.
	if !missing || !locked || time.Since(began) > answerTimeout {
		g.raced.Store(new(time.Now()))
	}
	if lost := g.lacking(before); err == nil && !missing && g.seen.Load() != nil && len(lost) > 0 {
		s.t.hub.Problem(fmt.Errorf("consumer %q had lost the patterns %q, which have been put back; its group missed their events between", g.name, lost))
	}
	if err == nil && missing && before != nil && !g.sub.Ephemeral {
		s.t.hub.Problem(fmt.Errorf("consumer %q was gone and has been made again; its group missed the events between", g.name))
	}
	if err == nil && overridden != nil {
		s.t.hub.Notice(fmt.Sprintf("consumer %q had %s, which could stall or delete its group; that has been lifted", g.name, strings.Join(overridden, ", ")))
	}
	return info, err
}

// lacking returns the subscription's patterns that the consumer does not have.
func (g *group) lacking(info *jetstream.ConsumerInfo) []string {
	has := patternsOf(info)
	return slices.DeleteFunc(slices.Clone(g.sub.Topics), func(p string) bool { return slices.Contains(has, p) })
}

// isDue reports whether to read the consumer again. That is every interval, and sooner after a change that may be
// overwritten: a second after it, and then at growing gaps.
func (g *group) isDue(checked time.Time, interval time.Duration) bool {
	if raced := g.raced.Load(); raced != nil {
		if checked.Before(*raced) {
			return time.Since(*raced) >= time.Second
		}
		interval = min(interval, max(time.Second, 2*checked.Sub(*raced)))
	}
	return time.Since(checked) >= interval
}

// checkInheritance fails if a consumer that is made or changed now would get an expiry from its stream.
func (s *session) checkInheritance(ctx context.Context) error {
	stream, err := s.findStream(ctx, s.t.names.events())
	if err != nil {
		return err
	}
	var f findings
	f.inheritedExpiry(stream.CachedInfo().Config)
	return f.refuse(fmt.Sprintf("stream %q", s.t.names.events()))
}

// remove deletes an ephemeral consumer and its retry records. Failing that, both expire.
func (g *group) remove(ctx context.Context, s *session) {
	stream := s.t.names.events()
	_, _ = ask(ctx, s, "CONSUMER.DELETE."+stream+"."+g.name, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.js.DeleteConsumer(ctx, stream, g.name)
	})
	_, _ = ask(ctx, s, "STREAM.PURGE."+s.t.names.state(), func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.state.Purge(ctx, jetstream.WithPurgeSubject(s.t.names.retryPrefix(g.name)+"*"))
	})
}
