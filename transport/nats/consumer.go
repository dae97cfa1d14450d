package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/mailbox"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/valve"
	"github.com/holdfast/holdfast/transport"
)

// goodbyeTimeout bounds the wait for a server that may be gone.
const goodbyeTimeout = 3 * time.Second

// consumer is a member of a group. It outlives its feeds: each of the server's consumers has a goroutine
// that opens another whenever that consumer or the connection is lost.
type consumer struct {
	valve.Valve

	t      *Transport
	id     string   // among the group's members
	name   string   // of the group, escaped
	groups []*group // one, or one for each partition
	box    *mailbox.Box[*delivery]

	replays *group   // beside a durable consumer on a joined stream; otherwise nil
	members *members // nil unless it has partitions to share
	peers   peers
	changes atomic.Int64 // how often it has learned that a pattern may have been unbound

	maxBytes int
	bytes    budget // what its feeds hold, and what their pulls may bring

	ctx    context.Context // ends at Close
	stop   context.CancelFunc
	done   chan struct{}
	latest atomic.Pointer[session]
}

// Subscribe implements [transport.Subscriber].
func (t *Transport) Subscribe(ctx context.Context, sub transport.Subscription) (transport.Consumer, error) {
	if err := sub.Validate(); err != nil {
		return nil, err
	}
	name, err := consumerName(sub.Group)
	if err != nil {
		return nil, err
	}
	if _, err := partitionsOf(sub, ""); err != nil {
		return nil, err
	}
	if sub.Ephemeral {
		name = "@" + rand.Text()
	}
	sub.Topics, sub.Handles = slices.Clone(sub.Topics), slices.Clone(sub.Handles)
	s, err := t.connectFor(ctx, sub)
	if err != nil {
		return nil, err
	}
	c := &consumer{t: t, id: rand.Text(), name: name, box: mailbox.New[*delivery](), done: make(chan struct{})}
	if err := c.layOut(ctx, s, sub); err != nil {
		return nil, classify(err)
	}
	c.maxBytes = cmp.Or(sub.PrefetchBytes, transport.DefaultPrefetchBytes)
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.latest.Store(s)
	if err := t.consumers.Add(c); err != nil {
		return nil, err
	}
	if err := s.awaitLeader(ctx, func() error { return c.declare(ctx, s) }); err != nil {
		t.consumers.Remove(c)
		c.stop()
		go c.finish()
		return nil, classify(err)
	}
	go c.run()
	return c, nil
}

func (t *Transport) connectFor(ctx context.Context, sub transport.Subscription) (*session, error) {
	first := sub.ReadOnly && !t.hasReader.Swap(true)
	s, err := t.loop.Connect(ctx)
	if first && errors.Is(err, natsgo.ErrPermissionViolation) { // that attempt may have begun earlier, and declared streams
		return t.loop.Connect(ctx)
	}
	return s, err
}

// layOut decides which of the server's consumers sub has.
func (c *consumer) layOut(ctx context.Context, s *session, sub transport.Subscription) error {
	source, err := s.sourceOf(sub)
	if err != nil {
		return err
	}
	partitions, err := partitionsOf(sub, source)
	if err == nil && sub.Ordered && !sub.ReadOnly {
		err = checkRewinds(s.conn.ConnectedServerVersion())
	}
	if err == nil && !sub.ReadOnly {
		err = s.needStreams(ctx)
	}
	if err != nil {
		return err
	}
	c.groups = newGroups(c.name, sub, partitions, source)
	writes := !sub.Ephemeral && !sub.ReadOnly
	if source != "" {
		if writes {
			c.replays = c.groups[0]
		}
		c.groups = []*group{c.t.names.joinedGroup(c.name, sub, partitions, source)}
	}
	if writes && sub.Ordered {
		c.members = newMembers(c.id, c.t.inbox.members(c.name), partitions)
	}
	return nil
}

// all returns each of the server's consumers that c reads.
func (c *consumer) all() []*group {
	if c.replays == nil {
		return c.groups
	}
	return []*group{c.groups[0], c.replays}
}

// declare begins with the first partition, which settles how many there are.
func (c *consumer) declare(ctx context.Context, s *session) error {
	if c.members != nil {
		if err := s.checkLeases(ctx); err != nil {
			return err
		}
	}
	if c.replays != nil { // it says whether the group exists in another shape
		info, err := c.replays.lookUp(ctx, s)
		if err != nil {
			return err
		}
		if info != nil {
			if err := c.replays.check(info.Config); err != nil {
				return fmt.Errorf("consumer %q: %w", c.name, err)
			}
		}
	}
	if _, err := c.groups[0].declare(ctx, s); err != nil {
		return err
	}
	var others errgroup.Group
	for _, g := range c.all()[1:] {
		others.Go(func() error { _, err := g.declare(ctx, s); return err })
	}
	return others.Wait()
}

func (c *consumer) run() {
	defer c.finish()
	first := c.groups[0]
	var jobs sync.WaitGroup
	defer jobs.Wait()
	if !first.sub.Ephemeral && !first.sub.ReadOnly {
		jobs.Go(func() { c.repeat(first, c.answerRoll) })
	}
	m := c.members
	if m == nil {
		for _, g := range c.all() {
			jobs.Go(func() {
				c.repeat(g, func(s *session) error {
					f, err := openFeed(c.ctx, s.ctx, c, g, s)
					if err != nil {
						return err
					}
					return f.run()
				})
			})
		}
		return
	}
	for _, g := range c.groups {
		jobs.Go(func() { c.repeat(g, newPartition(c, g, m).serve) })
	}
	c.repeat(first, func(s *session) error {
		ctx, cancel := s.within(c.ctx)
		defer cancel(nil)
		open, leave, ok := c.Enter(ctx) // a suspended member leaves its partitions to the others
		if !ok {
			return nil
		}
		defer leave()
		return m.attend(open, s.aside())
	})
}

// repeat runs work on the present session, and again whenever it ends, until Close.
func (c *consumer) repeat(g *group, work func(*session) error) {
	pauses := pace.Backoff()
	for {
		s, err := c.t.loop.Await(c.ctx)
		if err != nil {
			return
		}
		c.latest.Store(s)
		began := time.Now()
		c.report(s, g, work(s))
		if time.Since(began) > pauses.MaxInterval {
			pauses.Reset()
		}
		if !pace.Sleep(c.ctx, pauses.NextBackOff()) {
			return
		}
	}
}

// finish sees that the server has all of c's settlements.
func (c *consumer) finish() {
	defer close(c.done)
	s := c.latest.Load()
	ctx, cancel := context.WithTimeout(s.ctx, goodbyeTimeout)
	defer cancel()
	if g := c.groups[0]; g.sub.Ephemeral {
		g.remove(ctx, s)
	}
	_ = s.flush(ctx) // what is lost comes again after AckTimeout
}

// report tells the observer why g is not being consumed, unless the transport's status says so already.
func (c *consumer) report(s *session, g *group, err error) {
	if err != nil && c.ctx.Err() == nil && s.alive() {
		c.t.hub.Problem(fmt.Errorf("consumer %q is not being consumed: %w", g.name, err))
	}
}

func (c *consumer) Receive(ctx context.Context) (*transport.Delivery, error) {
	for {
		d, err := c.box.Take(ctx)
		if err != nil {
			return nil, err
		}
		if d.claim.Err() == nil {
			return d.open(), nil
		}
	}
}

func (c *consumer) Close(ctx context.Context) error {
	c.box.Close()
	c.stop()
	c.t.consumers.Remove(c)
	goodbye, cancel := context.WithTimeout(ctx, goodbyeTimeout)
	defer cancel()
	if !pace.Wait(goodbye, c.done) && ctx.Err() != nil {
		return event.Interrupted(ctx)
	}
	return nil
}
