package memory

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// The cache of routes is emptied when it reaches this many topics.
const maxCachedRoutes = 10_000

// broker routes events to groups. Its one lock guards all the state of this package but the boards.
type broker struct {
	cfg       Config
	operators *board

	mu      sync.Mutex
	down    bool
	clients map[*Transport]struct{} // those that have been used
	groups  []*group
	named   map[string]*group
	routes  map[string][]*group
	inboxes map[string]*inbox
	delayed usage
}

func newBroker(cfg Config) *broker {
	return &broker{
		cfg: cfg, operators: newBoard(), clients: map[*Transport]struct{}{}, named: map[string]*group{}, routes: map[string][]*group{}, inboxes: map[string]*inbox{},
	}
}

func (b *broker) client() *Transport {
	t := &Transport{broker: b, consumers: map[*consumer]struct{}{}}
	t.life, t.stop = context.WithCancel(context.Background())
	return t
}

// declare finds or makes the group. As with a queue's bindings, it only ever adds patterns.
func (b *broker) declare(s transport.Subscription) (*group, error) {
	g := b.named[s.Group]
	if g == nil {
		g = &group{broker: b, name: s.Group, ordered: s.Ordered, board: newBoard(), holders: map[string]*holder{}, retrying: map[*item]struct{}{}}
		b.groups = append(b.groups, g)
		if !s.Ephemeral {
			b.named[s.Group] = g
		}
	}
	if g.ordered != s.Ordered {
		return nil, fmt.Errorf("%w: group %q exists with Ordered %t; subscribe with the same setting, or use another group", transport.ErrPermanent, g.name, g.ordered)
	}
	for _, p := range s.Topics {
		if !slices.Contains(g.patterns, p) {
			g.patterns = append(g.patterns, p)
		}
	}
	g.unbound = slices.DeleteFunc(g.unbound, func(p string) bool { return slices.Contains(s.Topics, p) })
	clear(b.routes)
	return g, nil
}

// keep holds m until its DeliverAt, and then gives it to the groups of that moment. It was confirmed, so
// their bounds do not turn it away.
func (b *broker) keep(m *transport.Message) error {
	size := m.Size()
	if err := b.delayed.charge(b.cfg, size, "the delayed events"); err != nil {
		return err
	}
	pace.AfterFunc(time.Until(m.DeliverAt), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.delayed.add(-1, size)
		for _, g := range b.route(m.Topic) {
			g.live.add(1, size)
			g.enqueue(&item{msg: m, size: size})
		}
	})
	return nil
}

func (b *broker) delete(g *group) {
	b.groups = slices.DeleteFunc(b.groups, func(other *group) bool { return other == g })
	clear(b.routes)
}

func (b *broker) route(topic string) []*group {
	groups, cached := b.routes[topic]
	if cached {
		return groups
	}
	for _, g := range b.groups {
		if match.Any(g.patterns, topic) {
			groups = append(groups, g)
		}
	}
	if len(b.routes) == maxCachedRoutes {
		clear(b.routes)
	}
	b.routes[topic] = groups
	return groups
}

func (b *broker) setDown(down bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.down == down {
		return
	}
	b.down = down
	b.closeInboxes(errDown, nil)
	for _, g := range b.groups {
		if down {
			for _, c := range g.members {
				c.takeBack(errDown)
			}
		}
		g.dispatch()
	}
	for t := range b.clients {
		_ = t.announce() // the error is the one that it announces
	}
}
