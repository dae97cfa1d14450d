package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxGroups   = 5000
	maxUnlisted = 100 // groups that were asked for by name
	askedAtOnce = 8

	// After a round of counts the broker is left alone for twice as long as it took, within these bounds.
	minPollRest, maxPollRest = 2 * time.Second, time.Minute

	pollsFor    = 5 * time.Minute // after the last look
	listEvery   = 10 * time.Second
	shapeLasts  = 10 * time.Minute
	shapingTime = 3 * time.Second // of each round
	askTime     = 15 * time.Second

	// Silence is how long a broker or a database may say nothing before a page says so.
	Silence = 3 * time.Second
)

// Overview is what is known of a namespace's groups.
type Overview struct {
	// Groups has the worst first.
	Groups []GroupState

	// Listed is when their names were read, or zero. Caveat says why there may be more.
	Listed time.Time
	Caveat string
}

type groups struct {
	*Desk
	listed chan struct{} // closed after the first round

	mu       sync.Mutex
	known    map[string]*group
	polling  bool
	looked   time.Time
	listedAt time.Time
	caveat   string

	failure error     // of the last call, if none has been answered since
	asking  int       // calls that are under way
	heard   time.Time // of the broker, or of a call's beginning after a rest
}

type group struct {
	GroupState
	unlisted bool
	shapedAt time.Time
	counting chan struct{} // closed when the count that is under way ends
	tried    time.Time
}

// Overview returns within a moment.
func (d *Desk) Overview(ctx context.Context) Overview {
	s := &d.groups
	s.look()
	moment(ctx, s.listed)
	local := d.localHealth()
	s.mu.Lock()
	o := Overview{Listed: s.listedAt, Caveat: s.caveat}
	for _, g := range s.known {
		if !errors.Is(g.Err, transport.ErrNoGroup) && (!g.unlisted || !g.At.IsZero()) {
			g.Local = local[g.Name]
			o.Groups = append(o.Groups, g.GroupState)
		}
	}
	s.mu.Unlock()
	slices.SortFunc(o.Groups, worstFirst)
	return o
}

// Group returns one group within a moment, whether or not the broker lists it. It is counted more often than the others.
func (d *Desk) Group(ctx context.Context, name string) GroupState {
	return d.groups.one(ctx, name, minPollRest)
}

// one counts a group again, unless that was tried within maxAge.
func (s *groups) one(ctx context.Context, name string, maxAge time.Duration) GroupState {
	s.look()
	s.mu.Lock()
	g := s.known[name]
	if g == nil {
		g = s.addUnlisted(name)
	}
	if g.counting == nil && time.Since(g.tried) >= maxAge {
		if g.counting = make(chan struct{}); !s.spawn(func() { s.count(g) }) {
			g.counting = nil
		}
	}
	counting := g.counting
	s.mu.Unlock()
	if counting != nil {
		moment(ctx, counting)
	}
	local := s.localHealth()
	s.mu.Lock()
	defer s.mu.Unlock()
	g.Local = local[name]
	return g.GroupState
}

func (s *groups) addUnlisted(name string) *group {
	unlisted := 0
	for _, g := range s.known {
		if g.unlisted {
			unlisted++
		}
	}
	if unlisted >= maxUnlisted {
		forgetOldest(s.known, func(g *group) (time.Time, bool) { return g.At, g.unlisted })
	}
	s.known[name] = &group{GroupState: GroupState{Name: name}, unlisted: true}
	return s.known[name]
}

func (d *Desk) localHealth() map[string]eventbus.ConsumerHealth {
	worst := map[string]eventbus.ConsumerHealth{}
	for _, c := range d.Bus.Health().Consumers {
		if c.State == eventbus.ConsumerStuck || c.State == eventbus.ConsumerBreakerOpen && worst[c.Group].State == "" {
			worst[c.Group] = c
		}
	}
	return worst
}

// BrokerTrouble returns why the broker does not answer, or nil.
func (d *Desk) BrokerTrouble() error {
	s := &d.groups
	s.mu.Lock()
	defer s.mu.Unlock()
	if silent := time.Since(s.heard); s.failure == nil && s.asking > 0 && silent > Silence {
		return fmt.Errorf("it has not responded for %v", silent.Round(time.Second))
	}
	return s.failure
}

// SetPaused pauses or resumes a group.
func (d *Desk) SetPaused(ctx context.Context, name string, paused bool) error {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	change := eventbus.Group.Resume
	if paused {
		change = eventbus.Group.Pause
	}
	if err := change(d.Bus.Group(name), ctx); err != nil {
		return err
	}
	d.groups.one(ctx, name, 0)
	return nil
}

// KeepAsking is for a reader who needs only [Desk.BrokerTrouble].
func (d *Desk) KeepAsking() { d.groups.look() }

// look keeps the polling going.
func (s *groups) look() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.looked = time.Now(); !s.polling {
		s.polling = s.spawn(s.poll)
	}
}

func (s *groups) poll() {
	for {
		began := time.Now()
		if s.list() {
			s.countAll()
		}
		if !pace.Closed(s.listed) {
			close(s.listed)
		}
		s.describeSome()
		rested := pace.Sleep(s.life, min(max(2*time.Since(began), minPollRest), s.longestRest()))
		s.mu.Lock()
		s.polling = rested && time.Since(s.looked) < pollsFor
		more := s.polling
		if s.mu.Unlock(); !more {
			return
		}
	}
}

// longestRest is short in an outage, whose rounds are long only because they wait.
func (s *groups) longestRest() time.Duration {
	if s.BrokerTrouble() != nil {
		return minPollRest
	}
	return maxPollRest
}

// ask makes a call to the broker, and notes whether it answers. One group's queue may be out of service by itself.
func (s *groups) ask(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(s.life, askTime)
	defer cancel()
	s.mu.Lock()
	if s.asking++; s.asking == 1 && s.failure == nil {
		s.heard = time.Now()
	}
	s.mu.Unlock()
	began, err := time.Now(), call(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asking--; !errors.Is(err, transport.ErrUnavailable) && !errors.Is(err, transport.ErrClosed) {
		s.heard, s.failure = time.Now(), nil
	} else if !s.heard.After(began) {
		s.failure = err
	}
	return err
}

// list reads the groups' names if that is due, and reports whether the broker is worth asking further.
func (s *groups) list() bool {
	s.mu.Lock()
	due := time.Since(s.listedAt) >= listEvery || s.failure != nil || len(s.known) == 0
	s.mu.Unlock()
	found := transport.GroupNames{Caveat: "This transport cannot list its groups, so open one by its name."}
	if !due {
		return true
	}
	if s.can.Registry != nil {
		switch err := s.ask(func(ctx context.Context) (err error) { found, err = s.can.Registry.Groups(ctx); return err }); {
		case errors.Is(err, transport.ErrUnavailable), errors.Is(err, transport.ErrClosed):
			return false
		case err != nil:
			found.Caveat = fmt.Sprintf("The groups cannot be listed, so open one by its name: %v.", err)
		}
	}
	if len(found.Names) > maxGroups {
		found = transport.GroupNames{Names: found.Names[:maxGroups], Caveat: fmt.Sprintf("These are the first %d of %d groups.", maxGroups, len(found.Names))}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listedAt, s.caveat = time.Now(), found.Caveat
	maps.DeleteFunc(s.known, func(name string, g *group) bool {
		_, listed := slices.BinarySearch(found.Names, name)
		return !listed && (!g.unlisted || errors.Is(g.Err, transport.ErrPermanent))
	})
	for _, name := range found.Names {
		if s.known[name] == nil {
			s.known[name] = &group{GroupState: GroupState{Name: name}}
		}
		s.known[name].unlisted = false
	}
	return true
}

// each runs work on the groups, a few at once, and begins with those that first puts first.
func (s *groups) each(first func(a, b *group) int, work func(*group)) {
	s.mu.Lock()
	all := slices.SortedFunc(maps.Values(s.known), first)
	s.mu.Unlock()
	var working errgroup.Group
	working.SetLimit(askedAtOnce)
	for _, g := range all {
		working.Go(func() error { work(g); return nil })
	}
	_ = working.Wait() // none fails
}

func (s *groups) countAll() {
	began := time.Now()
	s.each(func(a, b *group) int { return a.tried.Compare(b.tried) }, func(g *group) {
		s.mu.Lock()
		away := s.failure != nil && time.Since(began) > askTime
		due := g.counting == nil && time.Since(g.tried) >= minPollRest && !away && s.life.Err() == nil
		if due {
			g.counting = make(chan struct{})
		}
		if s.mu.Unlock(); due {
			s.count(g)
		}
	})
}

// count is called by whoever has set g.counting.
func (s *groups) count(g *group) {
	var status transport.GroupStatus
	var oldest time.Time
	err := s.ask(func(ctx context.Context) (err error) {
		status, err = countGroup(ctx, s.Bus.Group(g.Name))
		if dater, ok := s.can.Admin.(oversee.Dater); ok && status.Backlog > 0 {
			oldest, _ = dater.Oldest(ctx, g.Name) // the counts are good without it
		}
		return err
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.Err = err; err == nil {
		g.note(status)
		g.Oldest = oldest
	}
	close(g.counting)
	g.counting, g.tried = nil, time.Now()
}

// describeSome reads the topics of the groups that have waited longest for it. That costs far more than a count.
func (s *groups) describeSome() {
	began := time.Now()
	s.each(func(a, b *group) int { return a.shapedAt.Compare(b.shapedAt) }, func(g *group) {
		s.mu.Lock()
		due := time.Since(g.shapedAt) > shapeLasts && g.Err == nil && s.failure == nil
		if s.mu.Unlock(); !due || s.can.Registry == nil || time.Since(began) > shapingTime || s.life.Err() != nil {
			return
		}
		var shape transport.GroupDescription
		err := s.ask(func(ctx context.Context) (err error) { shape, err = s.can.Registry.Describe(ctx, g.Name); return err })
		if errors.Is(err, transport.ErrUnavailable) {
			return
		}
		if shape.Objects = nil; err != nil {
			shape.Caveat = err.Error()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		g.Shape, g.shapedAt = &shape, time.Now()
	})
}

// countGroup also counts a group whose queue has a name of its own, which RabbitMQ's transport learns by describing it.
func countGroup(ctx context.Context, g eventbus.Group) (transport.GroupStatus, error) {
	ctx, cancel := context.WithTimeout(oversee.Polling(ctx), askTime)
	defer cancel()
	status, err := g.Status(ctx)
	if errors.Is(err, transport.ErrPermanent) && !errors.Is(err, transport.ErrNoGroup) {
		if info, err := g.Describe(ctx); err == nil {
			return info.GroupStatus, nil
		}
	}
	return status, err
}
