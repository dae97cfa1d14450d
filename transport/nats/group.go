package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// ephemeralLifetime is how long the server keeps an ephemeral consumer whose process is gone.
const ephemeralLifetime = time.Minute

// group is a subscription's consumer on the server. An ordered subscription has one for each partition. One that reads
// a joined stream has its consumer there, and another of the same name on the namespace's stream, for its replays.
type group struct {
	name string
	sub  transport.Subscription
	seen atomic.Pointer[jetstream.ConsumerInfo] // the latest; nil until it has been declared

	source    string // the joined stream that the subscription reads, if any
	joined    bool   // this consumer is on source
	namespace string // set if it is joined

	serial bool        // it is ReadOnly, and keeps its order by having one event unacknowledged; sub is not Ordered
	blind  atomic.Bool // it is ReadOnly, and the account may not look at the consumer

	raced atomic.Pointer[time.Time] // when this member last made a change that another's may overwrite

	partition, partitions int     // both 0 unless it is ordered
	progress              *ledger // nil unless it is ordered
}

func newGroups(name string, sub transport.Subscription, partitions int, source string) []*group {
	serial := sub.ReadOnly && sub.Ordered
	if serial {
		sub.Ordered, partitions = false, 0
	}
	groups := make([]*group, max(partitions, 1))
	for p := range groups {
		groups[p] = &group{name: partitionName(name, p), sub: sub, source: source, serial: serial, partition: p, partitions: partitions}
		if sub.Ordered {
			groups[p].progress = &ledger{open: map[uint64]struct{}{}}
		}
	}
	return groups
}

// joinedGroup returns a group's consumer on the joined stream source.
func (n names) joinedGroup(name string, sub transport.Subscription, partitions int, source string) *group {
	g := newGroups(name, sub, partitions, source)[0]
	g.joined, g.namespace = true, n.namespace
	return g
}

// stream is where the consumer is.
func (g *group) stream(s *session) string {
	if g.joined {
		return g.source
	}
	return s.t.names.events()
}

func (g *group) find(ctx context.Context, s *session) (*jetstream.ConsumerInfo, error) {
	if g.blind.Load() {
		return g.guess(s), nil
	}
	info, err := g.ask(ctx, s, "INFO", func(ctx context.Context, stream string) (jetstream.Consumer, error) {
		return s.js.Consumer(ctx, stream, g.name)
	})
	if g.sub.ReadOnly && !g.serial && errors.Is(err, natsgo.ErrPermissionViolation) {
		g.blind.Store(true)
		s.t.hub.Notice(fmt.Sprintf("the settings of consumer %q cannot be checked, and its ack_wait is taken to be at least AckTimeout: %v", g.name, err))
		return g.guess(s), nil
	}
	return info, err
}

// lookUp is find that returns nil for a consumer that is not there.
func (g *group) lookUp(ctx context.Context, s *session) (*jetstream.ConsumerInfo, error) {
	info, err := g.find(ctx, s)
	switch {
	case isAbsent(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("consumer %q: %w", g.name, err)
	}
	return info, nil
}

func (g *group) put(ctx context.Context, s *session, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return g.ask(ctx, s, "CREATE", func(ctx context.Context, stream string) (jetstream.Consumer, error) {
		return s.js.CreateOrUpdateConsumer(ctx, stream, config)
	})
}

func (g *group) ask(
	ctx context.Context, s *session, verb string, request func(ctx context.Context, stream string) (jetstream.Consumer, error),
) (*jetstream.ConsumerInfo, error) {
	stream := g.stream(s)
	c, err := ask(ctx, s, "CONSUMER."+verb+"."+stream+"."+g.name, func(ctx context.Context) (jetstream.Consumer, error) {
		return request(ctx, stream)
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		pace.Signal(s.doubt)
	}
	if errors.Is(err, jetstream.ErrNotPullConsumer) {
		return nil, findings{"deliver_subject is set, and a group is a pull consumer"}.refuse("it")
	}
	if err == nil {
		err = checkLeader(c.CachedInfo().Cluster)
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
	if err == nil && g.isAsItIs(info.Config) {
		err = g.review(s, info.Config)
	}
	if err == nil {
		err = g.checkStarted(ctx, s, info)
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
	case g.isBorrowed(config):
		return true
	case g.sub.ReadOnly:
		return len(g.lacking(info)) == 0
	case config.OptStartTime != nil && slices.Equal(config.FilterSubjects, []string{">"}) && len(g.filters(t.names, has)) > 1:
		return false // putAtTime did not finish
	case g.override(&config) != nil:
		return false
	case seen == nil && config.AckWait != t.cfg.AckTimeout: // the latest member to join sets it, and the others follow
		return false
	case seen != nil && slices.Equal(has, patternsOf(seen)) && slices.Equal(unboundOf(info), unboundOf(seen)) &&
		slices.Equal(config.FilterSubjects, seen.Config.FilterSubjects):
		return true
	}
	return len(g.lacking(info)) == 0 &&
		(g.sub.Ephemeral || g.joined || takesReplays(t.names, info)) &&
		covers(config.FilterSubjects, g.filters(t.names, has))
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

// remove deletes an ephemeral consumer and its retry records. Failing that, both expire.
func (g *group) remove(ctx context.Context, s *session) {
	_ = s.deleteConsumer(ctx, g.stream(s), g.name)
	_ = s.purge(ctx, s.t.names.state(), s.t.names.retryPrefix(g.name)+"*")
}
