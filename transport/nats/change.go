package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// newConfig has the settings of a new consumer, but for its filters and metadata.
func (g *group) newConfig(ackWait time.Duration) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Name: g.name, DeliverPolicy: jetstream.DeliverNewPolicy, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
		MaxWaiting: 1 << 16, MaxAckPending: -1,
	}
	if g.serial {
		config.MaxAckPending = 1
	}
	if g.sub.Ephemeral {
		config.InactiveThreshold = ephemeralLifetime
	} else {
		config.Durable = g.name
	}
	return config
}

// change makes or updates the consumer, with edit as the last word on its settings.
func (g *group) change(ctx context.Context, s *session, edit func(*jetstream.ConsumerConfig)) (*jetstream.ConsumerInfo, error) {
	began, locked := time.Now(), g.sub.Ephemeral
	if !g.sub.Ephemeral && !g.sub.ReadOnly {
		switch unlock, err := g.lock(ctx, s); {
		case err == nil:
			locked = true
			defer unlock()
		case !isFull(err): // a full server must let in the members that would empty it; each puts back a pattern that it loses
			return nil, err
		}
	}
	before, err := g.find(ctx, s)
	missing, running := errors.Is(err, jetstream.ErrConsumerNotFound), g.seen.Load() != nil
	var config jetstream.ConsumerConfig
	if missing {
		before = g.seen.Load()
		config, err = g.begin(ctx, s, before)
	} else if err == nil {
		config = before.Config
		err = g.mayChange(ctx, s, config)
	}
	if err != nil {
		return nil, err
	}
	var overridden findings
	if !g.sub.ReadOnly {
		if overridden = g.override(&config); !running {
			config.AckWait = s.t.cfg.AckTimeout
		}
	}
	lacking := g.lacking(before)
	g.bind(s, &config, union(patternsOf(before), lacking), unboundOf(before))
	edit(&config)
	put := g.put
	if missing && config.OptStartTime != nil && len(config.FilterSubjects) > 1 {
		put = g.putAtTime
	}
	info, err := put(ctx, s, config)
	if hasCode(err, codeNeedsAll) && g.sub.Start.At.IsZero() { // a work queue, which keeps only what nobody has handled
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverAllPolicy, 0
		info, err = g.put(ctx, s, config)
	}
	// Even under the lock, an update can meet that of a member that had none, and a slow holder loses the lock.
	if !missing || !locked || time.Since(began) > answerTimeout {
		g.raced.Store(new(time.Now()))
	}
	switch {
	case err != nil && g.sub.ReadOnly && missing:
		return nil, fmt.Errorf("stream %q does not have it, and it cannot be made: %w", g.stream(s), err)
	case err != nil && g.sub.ReadOnly:
		return nil, fmt.Errorf("it has the patterns %q, and %q cannot be added: %w", patternsOf(before), lacking, err)
	case err != nil:
		return nil, err
	case running && !missing && len(lacking) > 0:
		s.t.hub.Problem(fmt.Errorf("consumer %q had lost the patterns %q, which have been put back; its group missed their events in the meantime", g.name, lacking))
	case running && missing && config.DeliverPolicy != jetstream.DeliverNewPolicy:
		s.t.hub.Problem(fmt.Errorf("consumer %q was gone and has been made again; its group continues with what stream %q still has", g.name, g.source))
	case running && missing && !g.sub.Ephemeral:
		s.t.hub.Problem(fmt.Errorf("consumer %q was gone and has been made again; its group missed the events in the meantime", g.name))
	}
	if overridden != nil {
		s.t.hub.Notice(fmt.Sprintf("consumer %q had %s, which could stall or delete its group; that has been lifted", g.name, strings.Join(overridden, ", ")))
	}
	return info, nil
}

// putAtTime sets the filters only once the consumer has its place. Given both, the server would skip to the first event
// of a filter that has none before the time, past those of the other filters.
func (g *group) putAtTime(ctx context.Context, s *session, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	wide := config
	wide.FilterSubjects = []string{">"}
	if _, err := g.put(ctx, s, wide); err != nil {
		return nil, err
	}
	return g.put(ctx, s, config)
}

// begin returns the settings for a consumer that is missing. lost is how a running member last saw it, or nil.
func (g *group) begin(ctx context.Context, s *session, lost *jetstream.ConsumerInfo) (jetstream.ConsumerConfig, error) {
	config := g.newConfig(s.t.cfg.AckTimeout)
	switch start := g.sub.Start; {
	case lost != nil && g.isBorrowed(lost.Config):
		return config, fmt.Errorf("%w; another program made it, so it is not made again", jetstream.ErrConsumerNotFound)
	case lost != nil: // it is made whatever it inherits, or its events would be discarded from now on
		return config, g.resume(ctx, s, &config, lost)
	case g.joined && start.Oldest:
		config.DeliverPolicy = jetstream.DeliverAllPolicy
	case g.joined && !start.At.IsZero():
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &start.At
	}
	if g.partition == 0 && !g.sub.Ephemeral && !g.sub.ReadOnly {
		keeper, err := s.findPlan(ctx, g.name)
		if plan := planOf(keeper); plan != nil {
			return config, plan.unfinished()
		}
		if err != nil && !errors.Is(err, natsgo.ErrPermissionViolation) {
			return config, err
		}
	}
	return config, g.checkInheritance(ctx, s)
}

// resume has a lost consumer on a joined stream go on from where it was last seen.
func (g *group) resume(ctx context.Context, s *session, config *jetstream.ConsumerConfig, lost *jetstream.ConsumerInfo) error {
	if !g.joined || g.sub.Ephemeral {
		return nil
	}
	switch stream, err := s.findStream(ctx, g.source); {
	case errors.Is(err, natsgo.ErrPermissionViolation): // the sequences may be those of another stream
	case err != nil:
		return err
	case stream.CachedInfo().Created.After(lost.Created):
		config.DeliverPolicy = jetstream.DeliverAllPolicy
	default:
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, floorOf(lost)+1
	}
	return nil
}

// floorOf returns the sequence up to which a consumer has nothing left to do.
func floorOf(info *jetstream.ConsumerInfo) uint64 {
	if info.NumAckPending == 0 {
		return max(info.AckFloor.Stream, info.Delivered.Stream)
	}
	return info.AckFloor.Stream
}

func (g *group) mayChange(ctx context.Context, s *session, config jetstream.ConsumerConfig) error {
	if g.isBorrowed(config) {
		return findings{"another program made it, so Holdfast does not change it"}.refuse("it")
	}
	if err := g.check(config); err != nil {
		return err
	}
	return g.checkInheritance(ctx, s)
}

// checkInheritance fails if a durable consumer that is made or changed now would get an expiry from its stream.
func (g *group) checkInheritance(ctx context.Context, s *session) error {
	if g.sub.Ephemeral || g.sub.ReadOnly {
		return nil
	}
	stream, err := s.findStream(ctx, g.stream(s))
	if g.joined && errors.Is(err, natsgo.ErrPermissionViolation) {
		return nil
	}
	if err != nil {
		return err
	}
	var f findings
	f.inheritedExpiry(stream.CachedInfo().Config)
	return f.refuse(fmt.Sprintf("stream %q", g.stream(s)))
}

// lacking returns the subscription's patterns that the consumer does not have. One that was unbound while this member
// ran stays unbound.
func (g *group) lacking(info *jetstream.ConsumerInfo) []string {
	lacking := without(g.sub.Topics, patternsOf(info))
	if g.seen.Load() != nil {
		return without(lacking, unboundOf(info))
	}
	return lacking
}
