package memory

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// item is a group's copy of an event. Groups share msg, and never change it.
type item struct {
	msg              *transport.Message
	size             int
	place            uint64 // in the group's order
	retries, returns int
	yielded          string    // the topic that a member had no handler for
	storedAt         time.Time // when it first joined the group; a replay is a new item
	postponedAt      time.Time
	deadAt           time.Time
}

// group is a queue that its members share.
type group struct {
	broker   *broker
	name     string // empty if ephemeral
	patterns []string
	unbound  []string // the latest that were patterns
	members  []*consumer
	turn     int // the member to try first

	board *board

	ordered bool
	holders map[string]*holder // of each key that has unsettled deliveries, if ordered

	ready     []*item
	retrying  map[*item]struct{}
	lastPlace uint64
	live      usage // ready, delivered and delayed
	dead      []*grave
	deadUsage usage
}

// holder is the one member that may be given a key.
type holder struct {
	member    *consumer
	unsettled int
}

type usage struct{ events, bytes int }

func (u *usage) add(sign, size int) {
	u.events += sign
	u.bytes += sign * size
}

func (u *usage) charge(cfg Config, size int, what string) error {
	if u.events >= cfg.MaxEvents || u.bytes+size > cfg.MaxBytes {
		return fmt.Errorf("%w: %s are %d, of %d bytes; MaxEvents is %d and MaxBytes is %d",
			transport.ErrQuota, what, u.events, u.bytes, cfg.MaxEvents, cfg.MaxBytes)
	}
	u.add(1, size)
	return nil
}

func (g *group) add(m *transport.Message) error {
	it := &item{msg: m, size: m.Size()}
	if err := g.live.charge(g.broker.cfg, it.size, "the events"); err != nil {
		return fmt.Errorf("%w, for group %q", err, g.name)
	}
	g.enqueue(it)
	return nil
}

func (g *group) enqueue(it *item) {
	if it.storedAt.IsZero() {
		it.storedAt = time.Now()
	}
	g.lastPlace++
	it.place = g.lastPlace
	g.ready = append(g.ready, it)
	g.dispatch()
}

func (g *group) forget(it *item) { g.live.add(-1, it.size) }

func (g *group) retry(it *item, o transport.Settlement) {
	it.retries, it.returns, it.postponedAt = o.Retries, 0, o.PostponedAt
	g.retrying[it] = struct{}{}
	pace.AfterFunc(o.Delay, func() {
		g.broker.mu.Lock()
		defer g.broker.mu.Unlock()
		delete(g.retrying, it)
		g.enqueue(it)
	})
}

func (g *group) bury(it *item, o transport.Settlement) error {
	if g.name != "" {
		if err := g.deadUsage.charge(g.broker.cfg, it.size, "the dead letters"); err != nil {
			return fmt.Errorf("%w, for group %q", err, g.name)
		}
		g.dead = append(g.dead, &grave{transport.Dead{Message: it.msg, Cause: o.Cause, Attempts: o.Retries + 1, Time: time.Now()}})
	}
	g.forget(it)
	return nil
}

// giveBack returns delivered items to the places that they had.
func (g *group) giveBack(items ...*item) {
	for _, it := range items {
		it.returns++
	}
	g.ready = append(items, g.ready...)
	slices.SortFunc(g.ready, func(a, b *item) int { return cmp.Compare(a.place, b.place) })
}

// dispatch deals ready items, in turn, to the members that have room.
func (g *group) dispatch() {
	for full := 0; len(g.ready) > 0 && full < len(g.members) && !g.broker.down; {
		g.turn = (g.turn + 1) % len(g.members)
		if !g.offer(g.members[g.turn], g.ready[0]) {
			full++
			continue
		}
		g.ready[0], g.ready, full = nil, g.ready[1:], 0
	}
}

// offer keeps a key with the member that has unsettled events of it. One process needs no partitions.
func (g *group) offer(c *consumer, it *item) bool {
	if it.yielded != "" && !c.handles(it.yielded) && g.handles(it.yielded) && g.holders[it.msg.Key] == nil {
		return false
	}
	if !g.ordered {
		return c.offer(it)
	}
	h := cmp.Or(g.holders[it.msg.Key], &holder{member: c})
	if h.member != c || !c.offer(it) {
		return false
	}
	h.unsettled++
	g.holders[it.msg.Key] = h
	return true
}

// letGo notes that a member no longer has it.
func (g *group) letGo(it *item) {
	if h := g.holders[it.msg.Key]; h != nil {
		if h.unsettled--; h.unsettled == 0 {
			delete(g.holders, it.msg.Key)
		}
	}
}
