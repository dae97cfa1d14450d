package amqp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/driver/pause"
	"github.com/holdfast/holdfast/transport"
)

// A group's state is which of two empty exchanges exists. No policy expires an exchange, and a member only has to
// check each second that the one it knows is still there, which the broker neither logs nor replicates. If both
// exist, the group is running. The names are a stored format.
type mark string

const (
	unmarked    mark = ""
	runningMark mark = "running"
	pausedMark  mark = "paused"
	hidden      mark = "hidden" // the account may not look

	reshapingMark mark = "reshaping" // beside the others, while a group change is unfinished
)

// unmarkedPause is how often a member looks again at a group with no mark. The broker logs each miss.
const unmarkedPause = 5 * time.Minute

// coordinator is the [transport.Coordinator].
type coordinator struct{ t *Transport }

func (c *Config) marker(group string, m mark) object {
	return object{exchangeObject, c.Namespace + "." + string(m) + "." + group}
}

func (c coordinator) SetPaused(ctx context.Context, name string, paused bool) error {
	defer c.t.loop.Hold()()
	v, err := admin(c).visitShared(ctx, name)
	if err != nil {
		return err
	}
	defer v.leave()
	if _, err := v.lookAtDead(ctx); err != nil {
		return err
	}
	s, l := v.session, v.link
	switch found, err := s.findMark(ctx, l, name); {
	case err != nil:
		return err
	case found == unmarked && !paused:
		return nil
	case found == unmarked && !v.awaitsMembers(ctx):
		return fmt.Errorf("%w: no member of group %q would learn of a pause, since the %s is missing; run this release once with the Topology Declare, and restart the members",
			transport.ErrUnsupported, name, v.cfg.marker(name, runningMark))
	}
	if !paused {
		return s.replaceMark(ctx, l, name, pausedMark, runningMark)
	}
	if err := s.replaceMark(ctx, l, name, runningMark, pausedMark); err != nil {
		return err
	}
	pause.Spread(ctx)
	return nil
}

// awaitsMembers reports whether this release has joined the group, and it has no members now. The next looks for a mark.
func (v *visit) awaitsMembers(ctx context.Context) bool {
	found, err := v.session.readCatalog(ctx)
	if err != nil || found.Groups[v.Group] == nil || found.Groups[v.Group].Queue == nil {
		return false
	}
	var status transport.GroupStatus
	return v.countQueues(ctx, &status) == nil && v.countMembers(ctx, status.Members) == 0
}

func (s *session) replaceMark(ctx context.Context, l *link, group string, old, fresh mark) error {
	if err := s.declareMark(ctx, l, group, fresh); err != nil {
		return err
	}
	return l.declare(ctx, func(ch *amqp091.Channel) error {
		return ch.ExchangeDelete(s.t.cfg.marker(group, old).name, false, false)
	})
}

// declareMark does not ask the Topology, since an operator's transport declares nothing else.
func (s *session) declareMark(ctx context.Context, l *link, group string, m mark) error {
	b := &builder{mode: Declare}
	b.exchange(s.t.cfg.marker(group, m).name, Fanout, nil)
	return s.apply(ctx, l, b.steps)
}

// findMark looks for the running mark again at the end, since a resume may have come between the other two looks.
func (s *session) findMark(ctx context.Context, l *link, group string) (mark, error) {
	if err := l.checkAskable(s.t.cfg.marker(group, runningMark)); err != nil {
		return unmarked, err
	}
	for _, m := range []mark{runningMark, pausedMark, runningMark} {
		if found, err := l.has(ctx, s.t.cfg.marker(group, m)); found || err != nil {
			return m, err
		}
	}
	return unmarked, nil
}

// has reports whether o exists.
func (l *link) has(ctx context.Context, o object) (bool, error) {
	err := l.declare(ctx, func(ch *amqp091.Channel) error { return o.check().send(ch, false) })
	if isMissing(err) {
		return false, nil
	}
	return err == nil, err
}

func (c coordinator) WatchPause(ctx context.Context, group string, tell func(bool)) (stop func(), err error) {
	s, err := c.t.loop.Connect(ctx)
	if err != nil {
		return nil, err
	}
	m, err := s.learnMark(ctx, group)
	if err != nil {
		return nil, err
	}
	return c.t.pauses.Add(group, m == pausedMark, tell), nil
}

// marks is what a session has seen of its members' groups.
type marks struct {
	seen sync.Map // a mark by group

	looking sync.Mutex
	pipe    *pipeline
	doubted time.Time // when the unmarked groups were last looked at again
}

// learnMark marks a group as running if it has no mark, and this member may make one.
func (s *session) learnMark(ctx context.Context, group string) (mark, error) {
	l := s.declaringLink()
	m, err := s.findMark(ctx, l, group)
	if err == nil && m == unmarked && s.t.cfg.Topology == Declare {
		m, err = s.markAsRunning(ctx, l, group)
	}
	if errors.Is(err, transport.ErrPermanent) {
		s.t.hub.Notice(fmt.Sprintf("this member of group %q will not hear of a pause: %v", group, err))
		m, err = hidden, nil
	}
	if err == nil {
		s.marks.seen.Store(group, m)
	}
	return m, err
}

// markAsRunning takes its mark back if another member has made one, and an operator has paused the group, since the
// caller looked.
func (s *session) markAsRunning(ctx context.Context, l *link, group string) (mark, error) {
	if err := s.declareMark(ctx, l, group, runningMark); err != nil {
		return unmarked, err
	}
	if paused, err := l.has(ctx, s.t.cfg.marker(group, pausedMark)); !paused {
		return runningMark, err
	}
	return pausedMark, s.replaceMark(ctx, l, group, runningMark, pausedMark)
}

// readPauses takes one round trip for as long as nothing changes.
func (t *Transport) readPauses(ctx context.Context, groups []string) (map[string]bool, error) {
	s, err := t.loop.Current(ctx)
	if err != nil {
		return nil, err
	}
	s.marks.looking.Lock()
	defer s.marks.looking.Unlock()
	if s.marks.doubted.IsZero() {
		s.marks.doubted = time.Now()
	}
	doubt := time.Since(s.marks.doubted) > unmarkedPause
	if doubt {
		s.marks.doubted = time.Now()
	}
	s.marks.seen.Range(func(group, m any) bool {
		if _, watched := slices.BinarySearch(groups, group.(string)); !watched || doubt && m == unmarked {
			s.marks.seen.Delete(group)
		}
		return true
	})
	paused := map[string]bool{}
	for some := range slices.Chunk(groups, stepsPerTrip) {
		if err := s.forgetMissingMarks(ctx, some); err != nil {
			return paused, err
		}
		for _, group := range some {
			m, known := s.markOf(group)
			if !known {
				if m, err = s.learnMark(ctx, group); err != nil {
					return paused, err
				}
			}
			if m != hidden {
				paused[group] = m == pausedMark
			}
		}
	}
	return paused, nil
}

func (s *session) markOf(group string) (m mark, known bool) {
	seen, _ := s.marks.seen.Load(group)
	m, known = seen.(mark)
	return m, known
}

func (s *session) forgetMissingMarks(ctx context.Context, groups []string) error {
	var checks []step
	groups = slices.DeleteFunc(slices.Clone(groups), func(group string) bool { m, _ := s.markOf(group); return m == unmarked || m == hidden })
	for _, group := range groups {
		m, _ := s.markOf(group)
		checks = append(checks, s.t.cfg.marker(group, m).check())
	}
	if s.marks.pipe == nil {
		s.marks.pipe = s.newPipeline(s.declaringLink())
	}
	for len(checks) > 0 {
		err := s.marks.pipe.send(ctx, checks)
		if !refusesStep(err) {
			return err
		}
		// The broker stops at the first that is missing. If it does not say which, each is learnt again.
		i := slices.IndexFunc(checks, func(c step) bool { return c.isMissingIn(err) })
		s.marks.seen.Delete(groups[max(i, 0)])
		groups, checks = groups[max(i, 0)+1:], checks[max(i, 0)+1:]
	}
	return nil
}
