package bustest

import (
	"context"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/core/mailbox"
	"github.com/holdfast/holdfast/transport"
)

// group is the memory group's only consumer, and shares its events among the bus's members.
type group struct {
	b       *broker
	sub     transport.Subscription
	name    string // an ephemeral group has one too, for its dice
	source  transport.Consumer
	members int

	held    int                 // entries
	arrived map[string]int      // by topic
	keys    map[string][]*entry // if ordered; only the first of a key is handed out
	ready   *mailbox.Box[*entry]
	waiting int // entries that are ready
}

// entry is a group's copy of an event, unsettled in the memory broker until it is done with.
type entry struct {
	group  *group
	source *transport.Delivery
	plan
	skipped                      time.Duration // by the clock, when it arrived
	retries, returns, deliveries int
	postponedAt                  time.Time // by the clock
	cause                        string    // of its last failure
}

func (b *broker) named(name string) *group {
	for _, g := range b.groups {
		if !g.sub.Ephemeral && g.name == name {
			return g
		}
	}
	return nil
}

func (b *broker) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	b.mu.Lock()
	defer b.unlock()
	s.Prefetch = maxBacklog
	source, err := b.Transport.Subscribe(ctx, s)
	if err != nil {
		return nil, err
	}
	g := b.named(s.Group)
	if g == nil {
		g = &group{b: b, sub: s, name: s.Group, source: source, arrived: map[string]int{}, keys: map[string][]*entry{}, ready: mailbox.New[*entry]()}
		b.groups = append(b.groups, g)
	} else if err := source.Close(ctx); err != nil { // it has added its topics to the group
		return nil, err
	}
	if s.Ephemeral {
		b.ephemeral++
		g.name = "ephemeral " + strconv.Itoa(b.ephemeral)
	}
	g.members++
	return &member{group: g}, nil
}

// catchUp takes what is new in a durable group. Once the transport is closed there is nothing.
func (g *group) catchUp() {
	status, _ := g.b.Transport.Capabilities().Admin.Inspect(context.Background(), g.name)
	for range int(status.Backlog) - g.held {
		g.take()
	}
}

// take takes a delivery that is known to be there.
func (g *group) take() {
	d, err := g.source.Receive(context.Background())
	if err != nil {
		return
	}
	g.held++
	e := &entry{group: g, source: d, skipped: g.b.clock.skipped}
	if m := d.Message; m.ReplyTo == "" {
		e.plan = g.b.faults.plan(g.name, m.Topic, g.arrived[m.Topic])
		g.arrived[m.Topic]++
	}
	e.queue()
}

// queue gives e the last place of its key.
func (e *entry) queue() {
	g, key := e.group, e.source.Message.Key
	if g.sub.Ordered {
		if g.keys[key] = append(g.keys[key], e); len(g.keys[key]) > 1 {
			return
		}
	}
	e.offer()
}

// leave gives up e's place, which is the first of its key.
func (e *entry) leave() {
	g, key := e.group, e.source.Message.Key
	if len(g.keys[key]) <= 1 {
		delete(g.keys, key)
		return
	}
	g.keys[key] = g.keys[key][1:]
	g.keys[key][0].offer()
}

func (e *entry) offer() {
	g, b := e.group, e.group.b
	if e.late {
		e.late = false
		b.late = slices.Insert(b.late, sort.Search(len(b.late), func(i int) bool { return b.late[i].rank > e.rank }), e)
		return
	}
	g.waiting++
	g.ready.Put(e)
}

// member is one subscription of the bus.
type member struct {
	group  *group
	closed bool
}

func (m *member) Receive(ctx context.Context) (*transport.Delivery, error) {
	g := m.group
	e, err := g.ready.Take(ctx)
	if err != nil {
		return nil, err
	}
	g.b.mu.Lock()
	defer g.b.unlock()
	if m.closed {
		g.ready.Put(e)
		return nil, transport.ErrClosed
	}
	g.waiting--
	return m.handOut(e), nil
}

func (m *member) Close(ctx context.Context) error {
	g, b := m.group, m.group.b
	b.mu.Lock()
	defer b.unlock()
	if m.closed {
		return nil
	}
	m.closed = true
	g.members--
	for _, h := range b.out {
		if h.member == m {
			h.takeBack(transport.ErrClosed)
		}
	}
	if !g.sub.Ephemeral {
		return nil
	}
	b.groups = slices.DeleteFunc(b.groups, func(other *group) bool { return other == g })
	return g.source.Close(ctx)
}
