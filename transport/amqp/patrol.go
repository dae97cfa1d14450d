package amqp

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// Deleting an exchange takes every process's bindings with it, and tells nobody. So whoever finds one missing
// leaves it missing until all others have had a round to see that, and holds its events back until they have
// had time to bind again.
const (
	patrolInterval = time.Second
	noticeTime     = patrolInterval * 3 / 2
	rebindTime     = patrolInterval
)

// A round checks this many objects at most, and the next goes on with the others. A queue costs the broker far
// more than an exchange, whose name it only looks up.
const (
	exchangesPerRound = 512
	queuesPerRound    = 64
)

// What could not be put back is looked for in one round of this many, since the broker logs each miss.
const roundsPerSearch = 4

// patrol finds the exchanges or the queues that somebody has deleted, reports them, and puts them back. Each kind
// has its own, since a check of a classic queue whose node is down takes a minute. A deleted queue that is being
// consumed needs none: the broker cancels its consumer.
type patrol struct {
	s       *session
	kind    objectKind
	limit   int // of checks in a round
	pipe    *pipeline
	round   int
	missing map[object]bool // reported, and not back yet
}

func (s *session) patrol(kind objectKind, limit int, gone <-chan string) {
	p := &patrol{s: s, kind: kind, limit: limit, pipe: s.newPipeline(nil), missing: map[object]bool{}}
	defer p.pipe.close()
	rounds := time.NewTicker(patrolInterval)
	defer rounds.Stop()
	for {
		select {
		case <-rounds.C:
			p.walk()
		case name := <-gone:
			if o := (object{kind, name}); !p.missing[o] && !p.exists(o) {
				p.mend(o, true)
			}
		case <-s.ctx.Done():
			return
		}
	}
}

// exchangeIsGone has the patrol put back an exchange that a publish did not find.
func (s *session) exchangeIsGone(name string) {
	select {
	case s.gone <- name:
	default: // the publish is tried again
	}
}

func (p *patrol) walk() {
	p.round++
	watched := p.watched()
	maps.DeleteFunc(p.missing, func(o object, _ bool) bool { _, wanted := watched[o]; return !wanted })
	if p.round%roundsPerSearch == 0 {
		p.search(watched)
	}
	var names []string
	for o := range watched {
		if !p.missing[o] {
			names = append(names, o.name)
		}
	}
	if gone, found := p.findMissing(p.share(names)); found {
		p.mend(gone, watched[gone])
	}
}

// watched returns the objects to look after, and for each whether it is ours to declare.
func (p *patrol) watched() map[object]bool {
	watched := map[object]bool{}
	add := func(steps []step) {
		for _, s := range steps {
			if s.kind == p.kind && (!s.passive || !p.s.cannotCheck.Load()) {
				watched[s.object] = !s.passive
			}
		}
	}
	add(p.s.t.exchanges)
	add(p.s.t.routes.all())
	for _, c := range p.s.t.consumers.All() {
		if steps := c.watched.Load(); steps != nil {
			add(*steps)
		}
		if suspended, _ := c.Shut(); suspended {
			add(c.group.queueSteps(p.s))
		}
	}
	return watched
}

// share returns this round's names. They begin with another each time, since a failed check hides those after it.
func (p *patrol) share(names []string) []string {
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	first := p.round % len(names)
	if len(names) > p.limit {
		first = p.round * p.limit % len(names)
	}
	return slices.Concat(names[first:], names[:first])[:min(p.limit, len(names))]
}

// findMissing takes the name from the broker's answer, since another process may put it back before a second look.
func (p *patrol) findMissing(names []string) (object, bool) {
	kind, checks := p.kind, make([]step, len(names))
	for i, name := range names {
		checks[i] = object{kind, name}.check()
	}
	err := p.check(checks...)
	for _, c := range checks {
		if c.isMissingIn(err) {
			return c.object, true
		}
	}
	return object{}, false
}

// isMissingIn reports whether err is the broker's answer that o does not exist.
func (o object) isMissingIn(err error) bool {
	if !isMissing(err) {
		return false
	}
	reply, _ := errors.AsType[*amqp091.Error](err)
	answer := fmt.Sprintf("NOT_FOUND - no %s '%s' in vhost", o.kind, o.name)
	return strings.HasPrefix(reply.Reason, answer) || strings.HasPrefix(answer, strings.TrimSuffix(reply.Reason, "...")) // it cuts a long one short
}

func (p *patrol) check(checks ...step) error {
	if len(checks) == 0 {
		return nil
	}
	if l := p.s.declaringLink(); l != p.pipe.link {
		p.pipe.close()
		p.pipe.link = l
	}
	ctx, cancel := p.pipe.link.patiently(p.s.ctx)
	defer cancel()
	return p.pipe.send(ctx, checks)
}

func (p *patrol) exists(o object) bool { return p.check(o.check()) == nil }

// search tries again to declare the missing exchanges that events are published to, and binds to all that is back.
func (p *patrol) search(watched map[object]bool) {
	again := slices.DeleteFunc(slices.Clone(p.s.t.exchanges), func(s step) bool { return !p.missing[s.object] || !watched[s.object] })
	if err := p.s.apply(p.s.ctx, p.s.declaringLink(), again); errors.Is(err, errPartly) {
		p.s.t.hub.Problem(err)
	}
	before := len(p.missing)
	if maps.DeleteFunc(p.missing, func(o object, _ bool) bool { return p.exists(o) }); len(p.missing) < before {
		p.s.newRestoration(false).run()
	}
}

// mend reports a missing object, and if it is ours, puts it back with all else that may have gone.
func (p *patrol) mend(gone object, ours bool) {
	s := p.s
	if !ours {
		s.t.hub.Problem(fmt.Errorf("%s was deleted, and is not Holdfast's to declare; events for it are buffered or lost until it is back", gone))
		p.missing[gone] = true
		return
	}
	s.t.hub.Problem(fmt.Errorf("%s was deleted, and is being declared again; events may have been lost or delayed meanwhile", gone))
	dealer := s.t.dealsBy(gone)
	if gone.kind == exchangeObject && !dealer {
		held := s.gates.add(func(topic string) bool { return s.t.cfg.exchangeFor(topic).Name == gone.name })
		defer s.upkeep.Go(func() {
			pace.Sleep(s.ctx, rebindTime)
			held.settle(nil)
		})
		p.letOthersNotice(gone)
	}
	s.forgetDeclared()
	_ = s.declareExchanges(s.ctx, s.declaringLink()) // search tries again
	s.newRestoration(dealer).run()
	if _, watched := p.watched()[gone]; watched && isMissing(p.check(gone.check())) {
		p.missing[gone] = true
	}
}

// letOthersNotice ends early if another process has put o back: from then on, events pass it.
func (p *patrol) letOthersNotice(o object) {
	for end := time.Now().Add(noticeTime); pace.Sleep(p.s.ctx, min(noticeTime/6, time.Until(end))); {
		if !time.Now().Before(end) || p.exists(o) {
			return
		}
	}
}

// dealsBy reports whether o is an exchange that an ordered group has to itself. Any member restores all of its bindings.
func (t *Transport) dealsBy(o object) bool {
	for _, c := range t.consumers.All() {
		if g := c.group; g.partitioned() && (o.name == g.dealer() || o.name == g.unkeyed()) {
			return true
		}
	}
	return false
}
