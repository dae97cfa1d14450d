package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

const (
	// An event that no member handles comes again each second at first, and then this often.
	orphanPause = 10 * time.Second

	// A longer gap between two events of a topic does not count as time without a member for it.
	maxOrphanGap = 3 * orphanPause

	// Past this many topics, the rest share one clock.
	maxOrphans = 1024
)

// need is what a member has to handle in order to take an event: its topic, in some version of the schema.
type need struct {
	topic   string
	version int // 0 is any
}

// Versioned returns the pattern by which a member tells its group that it reads that version of a pattern's events. It
// is among the [transport.Subscription.Handles], and so a stored format.
func Versioned(pattern string, version int) string { return fmt.Sprintf("~v%d.%s", version, pattern) }

// name is what a member's patterns are matched against.
func (n need) name() string {
	if n.version == 0 {
		return n.topic
	}
	return Versioned(n.topic, n.version)
}

func (n need) obstacle() string {
	if n.version == 0 {
		return "has a topic that no member has handled for"
	}
	return fmt.Sprintf("has schema version %d, which no member has read for", n.version)
}

// orphan is a need that none of the group's members meets.
type orphan struct {
	need
	id     string // of its latest event
	waited time.Duration
	seen   time.Time
}

// Unmatched is the result for an event of topic that this member has no handler for. It is called in the chain.
//
// While two deploys share the group, another member may have one. The event is then left to it, at no cost of an attempt.
func Unmatched(ctx context.Context, topic string) error {
	return leave(ctx, need{topic: topic}, fmt.Errorf("no handler for topic %q", topic))
}

// Newer is [Unmatched] for an event whose schema is newer than this member's, as err says.
func Newer(ctx context.Context, topic string, version int, err error) error {
	return leave(ctx, need{topic, version}, err)
}

func leave(ctx context.Context, n need, err error) error {
	a := attemptOf(ctx)
	if a == nil || a.engine.cfg.Ephemeral {
		return err
	}
	e := a.engine
	coverage, unknown := e.coverageOf(ctx, n, a.job)
	if errors.Is(unknown, transport.ErrUnavailable) || errors.Is(unknown, transport.ErrClosed) {
		return &verdict.Error{Err: fmt.Errorf("%w: %w", err, unknown), Kind: verdict.Unavailable, Delay: verdict.ReleasePause}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case coverage == transport.TopicUnbound && n.version == 0: // an unbound wildcard may match a version's name
		return e.unwanted(n.topic, a.job, err)
	case coverage == transport.HandledByOther:
		delete(e.orphans, n.name())
		a.yields = n.name()
		return &verdict.Error{Err: err, Kind: verdict.Unmatched, Delay: verdict.ReleasePause}
	}
	switch waited := e.orphaned(n, a.job.id); {
	case waited >= e.cfg.UnmatchedWait && unknown != nil: // its retries may yet find a member
		return err
	case waited >= e.cfg.UnmatchedWait && n.version != 0:
		err = fmt.Errorf("%w; no newer member has come in %v, so deploy one and replay", err, e.cfg.UnmatchedWait)
		return &verdict.Error{Err: err, Kind: verdict.Refused}
	case waited >= e.cfg.UnmatchedWait:
		err = fmt.Errorf("%w, and no member with one has come in %v; deploy one and replay, or unbind the topic", err, e.cfg.UnmatchedWait)
		return &verdict.Error{Err: err, Kind: verdict.Refused}
	case waited >= orphanPause:
		return &verdict.Error{Err: err, Kind: verdict.Unmatched, Delay: orphanPause}
	}
	return &verdict.Error{Err: err, Kind: verdict.Unmatched, Delay: verdict.ReleasePause}
}

// coverageOf runs without the lock.
func (e *Engine) coverageOf(ctx context.Context, n need, j *job) (transport.Coverage, error) {
	if e.yielder == nil {
		return transport.HandledByNone, transport.ErrUnsupported
	}
	coverage, err := e.yielder.Coverage(ctx, n.name())
	if coverage == transport.HandledByNone && j.alias != nil { // a group is unbound by the broker's name for a topic
		if bound, _ := e.yielder.Coverage(ctx, j.alias.came.Topic); bound == transport.TopicUnbound {
			return bound, nil
		}
	}
	return coverage, err
}

// unwanted discards an event of a topic that was unbound, unless an operator has asked for it by replaying it.
func (e *Engine) unwanted(topic string, j *job, err error) error {
	if !j.DeadAt.IsZero() {
		return &verdict.Error{Err: fmt.Errorf("%w, which has been unbound", err), Kind: verdict.Refused}
	}
	delete(e.orphans, topic)
	if !slices.Contains(e.discarding, topic) && len(e.discarding) < maxOrphans {
		e.discarding = append(e.discarding, topic)
		e.cfg.Log(slog.LevelInfo, "holdfast: discarding the waiting events of a topic that was unbound", "group", e.cfg.Group, "topic", topic)
	}
	e.cfg.Discarded()
	return nil
}

// orphaned notes an event, and returns how long its need has been without a member.
func (e *Engine) orphaned(n need, id string) time.Duration {
	now, topic := e.clock.Now(), n.name()
	over := func(_ string, o *orphan) bool {
		// An event that waits in the broker may be long in coming back. Otherwise silence means that a member has come.
		gap, away := now.Sub(o.seen), !e.inPlace() && o.waited < e.cfg.UnmatchedWait
		return gap > 2*maxOrphanGap && (!away || gap > e.cfg.UnmatchedWait)
	}
	if e.orphans[topic] == nil && len(e.orphans) >= maxOrphans {
		if maps.DeleteFunc(e.orphans, over); len(e.orphans) >= maxOrphans {
			topic = "#"
		}
	}
	o := e.orphans[topic]
	if o == nil || over(topic, o) {
		o = &orphan{seen: now}
		e.orphans[topic] = o
		what, args := "handle this topic", []any{"group", e.cfg.Group, "topic", n.topic, "wait", e.cfg.UnmatchedWait}
		if n.version != 0 {
			what, args = "read this schema version", append(args, "version", n.version)
		}
		e.cfg.Log(slog.LevelWarn, "holdfast: no member is known to "+what+"; its events wait for one, and then go to dead letters", args...)
	}
	o.need, o.id, o.waited, o.seen = n, id, o.waited+min(now.Sub(o.seen), maxOrphanGap), now
	return o.waited
}

// shows reports whether health is to tell of o. It does that before the events go to dead letters.
func (o *orphan) shows(e *Engine, now time.Time) bool {
	return now.Sub(o.seen) <= maxOrphanGap && o.waited >= min(e.cfg.StuckAfter, e.cfg.UnmatchedWait/2)
}

// yield leaves j to a member that can handle it. An event that keeps its place waits there, and any other goes to the
// back of the queue.
func (e *Engine) yield(j *job, o verdict.Outcome) {
	j.unmatched = true
	topic, passed := j.attempt.yields, false
	if j.line != nil && e.busyBefore(j) {
		topic = ""
	}
	if topic != "" {
		e.noteSpent()
	}
	e.unlocked(func() {
		ctx, cancel := progress.WithTimeout(e.work, copyPatience)
		defer cancel()
		if topic != "" {
			_ = e.yielder.Yield(ctx, topic, j.Delivery) // it is asked again at j's next attempt, and health tells of a key that stays
		}
		retry := transport.Settlement{Action: transport.Retry, Delay: o.Delay, Retries: j.retries, PostponedAt: j.PostponedAt}
		if j.line == nil {
			passed = j.Settle(ctx, retry) == nil
			e.report(j, o)
		}
	})
	switch e.underWay--; {
	case j.line != nil:
		e.retryInPlace(j, o)
	case passed:
		e.forget(j)
	default: // the broker has no place for it to wait in
		e.wait(j, o.Delay, func() {
			e.spawn(func() {
				e.unlocked(func() { e.putBack(j, e.cfg.LimitsReturns) })
				e.forget(j)
			})
		})
	}
}

// busyBefore reports whether this member is handling an event that came before j. Two members that each lack a topic
// would otherwise take a partition from each other before either had finished anything.
func (e *Engine) busyBefore(j *job) bool {
	earlier := func(other *job) bool { return other.number < j.number && !other.unmatched && !other.lost() }
	return slices.ContainsFunc(e.running, func(a *attempt) bool { return earlier(a.job) }) || slices.ContainsFunc(e.ready.jobs, earlier)
}
