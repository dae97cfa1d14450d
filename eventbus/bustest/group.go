package bustest

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strconv"
	"sync"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// group is the memory group's only consumer, and shares its events among the bus's members.
type group struct {
	b       *broker
	sub     transport.Subscription
	name    string // an ephemeral group has one too, for its dice
	source  transport.Consumer
	members int

	held      int              // entries
	arrived   map[string]int   // by topic
	lines     map[string]*line // by key, if it is ordered
	ready     []*entry
	news      chan struct{} // closed when a member may find something in ready
	receivers sync.Map      // the functions that take the members' notes, as keys
}

// line is the entries of one key. Its member gets them all, since a batch may take several.
type line struct {
	entries []*entry
	offered int     // how many of the first are ready or handed out
	member  *member // that has any of them
}

// entry is a group's copy of an event, unsettled in the memory broker until it is done with.
type entry struct {
	group  *group
	source *transport.Delivery
	line   *line // nil unless the group is ordered
	plan
	heldBack                   bool
	out                        *handout
	skipped                    time.Duration // by the clock, when it arrived
	retries, returns, attempts int
	postponedAt                time.Time // by the clock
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
	if err := b.checkSubscription(s); err != nil {
		return nil, err
	}
	start := s.Start
	s.Start = transport.Start{} // the memory broker keeps no history
	source, err := b.Transport.Subscribe(ctx, s)
	if err != nil {
		return nil, err
	}
	g := b.named(s.Group)
	isNew := g == nil
	if isNew {
		g = &group{b: b, sub: s, name: s.Group, source: source, arrived: map[string]int{}, lines: map[string]*line{}, news: make(chan struct{})}
		b.groups = append(b.groups, g)
	} else if err := source.Close(ctx); err != nil { // it has added its topics to the group
		return nil, err
	}
	if s.Ephemeral {
		b.ephemeral++
		g.name = "ephemeral " + strconv.Itoa(b.ephemeral)
	}
	if isNew && !start.IsZero() {
		g.rewind(start)
	}
	g.members++
	m := &member{group: g}
	b.members = append(b.members, m)
	return m, nil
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
	g.b.priorities.restore(d.Message)
	e := &entry{group: g, source: d, skipped: g.b.ahead()}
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
		e.line = cmp.Or(g.lines[key], new(line))
		g.lines[key], e.line.entries = e.line, append(e.line.entries, e)
	}
	e.offer()
}

// leave gives up e's place, which is the first of its key.
func (e *entry) leave() {
	l := e.line
	if l == nil {
		return
	}
	if l.entries, l.offered = l.entries[1:], l.offered-1; len(l.entries) == 0 {
		delete(e.group.lines, e.source.Message.Key)
	} else if l.entries[0].out == nil {
		l.member = nil
		e.group.announce()
	}
}

// offer makes e ready unless it is held back. In an ordered group it does that for e's key, as far as the order allows.
func (e *entry) offer() {
	l := e.line
	if l == nil {
		e.makeReady()
		return
	}
	for l.offered < len(l.entries) && l.entries[l.offered].makeReady() {
		l.offered++
	}
}

func (e *entry) makeReady() bool {
	g, b := e.group, e.group.b
	if e.late {
		e.late, e.heldBack = false, true
		b.late = slices.Insert(b.late, sort.Search(len(b.late), func(i int) bool { return b.late[i].rank > e.rank }), e)
	}
	if !e.heldBack {
		g.ready = append(g.ready, e)
		g.announce()
	}
	return !e.heldBack
}

func (g *group) announce() {
	close(g.news)
	g.news = make(chan struct{})
}
