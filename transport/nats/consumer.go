package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	name   string   // of the group, escaped
	groups []*group // one, or one for each partition
	box    *mailbox.Box[*delivery]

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
	partitions, err := partitionsOf(sub)
	if err != nil {
		return nil, err
	}
	if sub.Ephemeral {
		name = "@" + rand.Text()
	}
	sub.Topics = slices.Clone(sub.Topics)
	s, err := t.loop.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if sub.Ordered {
		if err := checkRewinds(s.conn.ConnectedServerVersion()); err != nil {
			return nil, err
		}
	}
	c := &consumer{t: t, name: name, groups: newGroups(name, sub, partitions), box: mailbox.New[*delivery](), done: make(chan struct{})}
	c.maxBytes = cmp.Or(sub.PrefetchBytes, transport.DefaultPrefetchBytes)
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.latest.Store(s)
	if err := t.consumers.Add(c); err != nil {
		return nil, err
	}
	if err := c.declare(ctx, s); err != nil {
		t.consumers.Remove(c)
		c.stop()
		go c.finish()
		return nil, classify(err)
	}
	go c.run()
	return c, nil
}

// declare begins with the first partition, which settles how many there are.
func (c *consumer) declare(ctx context.Context, s *session) error {
	if sub := c.groups[0].sub; sub.Ordered && !sub.Ephemeral {
		if err := s.checkLeases(ctx); err != nil {
			return err
		}
	}
	if _, err := c.groups[0].declare(ctx, s); err != nil {
		return err
	}
	var others errgroup.Group
	for _, g := range c.groups[1:] {
		others.Go(func() error { _, err := g.declare(ctx, s); return err })
	}
	return others.Wait()
}

func (c *consumer) run() {
	defer c.finish()
	first := c.groups[0]
	var jobs sync.WaitGroup
	defer jobs.Wait()
	if !first.sub.Ephemeral {
		jobs.Go(func() { c.repeat(first, c.answerRoll) })
	}
	if !first.sub.Ordered || first.sub.Ephemeral {
		c.repeat(first, func(s *session) error {
			f, err := openFeed(c.ctx, s.ctx, c, first, s)
			if err != nil {
				return err
			}
			return f.run()
		})
		return
	}
	m := newMembers(c.t.inbox.members(c.name), len(c.groups))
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
