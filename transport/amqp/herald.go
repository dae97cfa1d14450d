package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// heraldPatience is how long a Subscribe waits to be recorded. After that it goes on, and is recorded later.
	heraldPatience = 10 * time.Second

	// tidyAt is how many messages the registry may have before a member merges them.
	tidyAt = 32

	// tidyPatience is how long a Subscribe waits for that, since its process may be a short one.
	tidyPatience = time.Second
)

// herald keeps the registry told of a session's members. Nothing that they do depends on it, so its failures are no
// problems for health.
type herald struct {
	s          *session
	wake       chan struct{}
	redeclared atomic.Bool // a member has declared its bindings again
	outdated   atomic.Bool // an operator has changed what it told
	failing    atomic.Bool // so nobody waits for it
	refused    atomic.Bool // its last failure is one that waiting does not cure
	fresh      atomic.Bool // it has told of a new group since it last tidied
	tidying    atomic.Bool

	mu   sync.Mutex
	next chan struct{} // closed when the next round has ended

	// Only run uses these.
	ch    *amqp091.Channel // consumes alive; nil while there is no member
	alive string
	told  map[*consumer]bool
	depth int // of the registry, at the last look
}

func newHerald(s *session) *herald {
	return &herald{s: s, wake: make(chan struct{}, 1), next: make(chan struct{})}
}

// tell waits until the registry knows the members of this moment, or cannot be told soon.
func (h *herald) tell(ctx context.Context, patience time.Duration) {
	h.mu.Lock()
	done := h.next
	h.mu.Unlock()
	if pace.Signal(h.wake); h.failing.Load() {
		return
	}
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	select {
	case <-done:
	case <-time.After(patience):
		h.failing.Store(true)
	case <-ctx.Done():
	case <-h.s.ctx.Done():
	}
}

// recheck is for after a member has bound its topics again, which may undo an Unbind or a Delete.
func (h *herald) recheck() {
	h.redeclared.Store(true)
	pace.Signal(h.wake)
}

func (h *herald) run() {
	pauses := pace.Backoff()
	var again, tidy <-chan time.Time
	for noticed := false; ; {
		h.mu.Lock()
		done := h.next
		h.next = make(chan struct{})
		h.mu.Unlock()
		if present := h.present(); len(present) == 0 {
			h.close() // which tells that they have all left
		} else if again == nil {
			err := h.round(present)
			h.refused.Store(errors.Is(err, transport.ErrPermanent))
			switch h.failing.Store(err != nil); {
			case err == nil:
				pauses.Reset()
			case h.refused.Load():
				if again = time.After(presencePause); !noticed {
					noticed = true
					h.s.t.hub.Notice(fmt.Sprintf("this program's groups are not recorded, so listings and other members do not know its topics: %v", err))
				}
			default:
				again = time.After(pauses.NextBackOff())
			}
		}
		if h.depth >= tidyAt {
			h.tidy()
		} else if h.fresh.Load() && tidy == nil {
			tidy = time.After(patrolInterval)
		}
		close(done)
		select {
		case <-h.wake:
		case <-again:
			again = nil
		case <-tidy:
			tidy = nil
			h.tidy()
		case <-h.s.ctx.Done():
			return
		}
	}
}

func (h *herald) present() map[*consumer]bool {
	present := map[*consumer]bool{}
	for _, c := range h.s.t.consumers.All() {
		if c.recorded.Load() {
			present[c] = true
		}
	}
	return present
}

func (h *herald) round(present map[*consumer]bool) error {
	if err := h.open(); err != nil {
		return err
	}
	q, err := h.ch.QueueDeclarePassive(h.s.t.cfg.registry(), true, false, false, false, nil)
	if err != nil {
		return classify(err)
	}
	if h.redeclared.Swap(false) && (h.outdated.Swap(false) || q.Messages == 0) {
		for c := range h.told {
			h.told[c] = false
		}
	}
	news, fresh := h.news(present)
	if len(news.Members)+len(news.Left) == 0 {
		return nil
	}
	if err := h.s.addToRegistry(h.s.ctx, news); err != nil {
		return err
	}
	for c := range present {
		c.founder.Store(false)
	}
	h.told, h.depth = present, q.Messages
	if fresh { // it may have the former name of another
		h.fresh.Store(true)
	}
	return nil
}

// news returns what has changed since it was last told, and whether a group is new.
func (h *herald) news(present map[*consumer]bool) (news *catalog, fresh bool) {
	news = newCatalog()
	for c := range present {
		if g := c.group; !h.told[c] {
			r := g.record()
			r.Whole = c.founder.Load()
			news.group(g.Group).merge(r)
			news.Members[memberKey(g.member, h.alive)] = member{Group: g.Group, Alive: h.alive, Topics: g.Topics, Handles: g.Handles}
			fresh = fresh || r.Whole
		}
	}
	for c := range h.told {
		if !present[c] {
			news.Left = append(news.Left, memberKey(c.group.member, h.alive))
		}
	}
	return news, fresh
}

// open makes the queue that shows that the session's members are alive. It is not exclusive, since the broker would log
// each look at it as an error. A message in it says that an operator has changed one of their groups.
func (h *herald) open() error {
	if h.ch != nil && !h.ch.IsClosed() {
		return nil
	}
	s := h.s
	l, err := s.consumingLink(s.ctx)
	if err != nil {
		return err
	}
	if err := s.declareRegistry(s.ctx, l); err != nil {
		return err
	}
	h.alive, h.told = s.t.cfg.Namespace+".alive."+rand.Text(), nil
	s.noteDeclared([]step{{object: object{queueObject, h.alive}}})
	var nudges <-chan amqp091.Delivery
	h.ch, err = l.channel(s.ctx, func(ch *amqp091.Channel) (err error) {
		// It expires too, because a broker that restarts keeps it.
		args := amqp091.Table{"x-queue-type": string(Classic), "x-expires": time.Minute.Milliseconds()}
		if _, err = ch.QueueDeclare(h.alive, true, true, false, false, args); err == nil {
			nudges, err = ch.Consume(h.alive, "", true, false, false, false, nil)
		}
		return err
	})
	if err != nil {
		return err
	}
	go func(ch *amqp091.Channel) {
		for d := range nudges {
			h.heed(&d)
		}
		if !ch.IsClosed() { // somebody has deleted the queue
			_ = ch.Close()
		}
		pace.Signal(h.wake)
	}(h.ch)
	return nil
}

func (h *herald) close() {
	if h.ch != nil {
		_ = h.ch.Close() // it is closed either way
	}
	h.ch, h.told, h.depth = nil, nil, 0
}

// tidy merges the registry's messages, and drops what is over. If that is slow, it goes on in the background.
func (h *herald) tidy() {
	if h.depth = 0; h.tidying.Swap(true) {
		return
	}
	fresh, done := h.fresh.Swap(false), make(chan struct{})
	h.s.upkeep.Go(func() {
		defer close(done)
		defer h.tidying.Store(false)
		ctx, cancel := context.WithTimeout(h.s.ctx, declareTimeout)
		defer cancel()
		found, err := h.s.census(ctx, "")
		if err == nil {
			err = h.s.endForwards(ctx, found)
		}
		if fresh && errors.Is(err, transport.ErrUnavailable) { // otherwise it can wait for the next member that starts
			h.fresh.Store(true)
			pace.Signal(h.wake)
		}
	})
	select {
	case <-done:
	case <-time.After(tidyPatience):
	}
}

// record writes c into the registry. That comes before its bindings, so that no member takes their events for unwanted.
func (c *consumer) record(ctx context.Context, s *session) {
	if c.group.recordable() {
		c.recorded.Store(true)
		s.herald.tell(ctx, heraldPatience)
	}
}

// unrecord tells the registry that c has left. If it cannot, that shows once the connection has ended.
func (c *consumer) unrecord() {
	if !c.recorded.Swap(false) {
		return
	}
	if s, err := c.t.loop.Current(c.t.goodbye); err == nil {
		s.herald.tell(c.t.goodbye, goodbyeTimeout/2)
	}
}
