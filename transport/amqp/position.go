package amqp

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/valve"
	"github.com/holdfast/holdfast/transport"
)

// A group's position in a stream is the first message of a queue with a single active consumer, so whoever gets it is the
// member that reads the stream. That one holds it unacknowledged until a newer one of its own is stored, and drops all
// others. So each member may offer its own start, and only the first counts.

// saveInterval is how often a position that has moved is stored.
const saveInterval = time.Second

// position is a stored format. The zero value is the oldest message.
type position struct {
	Next int64 `json:"next,omitempty"` // an offset
	At   int64 `json:"at,omitempty"`   // in Unix seconds, until a message has been read
}

func (p position) argument() any {
	switch {
	case p.At > 0:
		return time.Unix(p.At, 0)
	case p.Next > 0:
		return p.Next
	}
	return "first"
}

func (g *group) position() string { return g.name("position") }

func (g *group) declarePosition(b *builder) {
	b.queue(g.position(), g.cfg.QueueType, amqp091.Table{singleConsumerArg: true})
}

func (s *session) storePosition(ctx context.Context, g *group, p position) (id string, err error) {
	body, _ := json.Marshal(p)
	out := outgoing{key: g.position(), mustRoute: true, Publishing: amqp091.Publishing{
		MessageId: rand.Text(), ContentType: "application/json", DeliveryMode: amqp091.Persistent, Body: body,
	}}
	if err = s.accepting(); err == nil {
		err = s.copies.sendOne(ctx, out)
	}
	if err != nil {
		return "", fmt.Errorf("store the position in %q: %w", g.position(), cmp.Or(refusal(err), err))
	}
	return out.MessageId, nil
}

// cursor is a feed's place in a stream.
type cursor struct {
	feed   *feed
	ch     *amqp091.Channel // of its own, or the feed's cumulative acks would cover the position
	stored <-chan amqp091.Delivery
	held   uint64 // the tag of the position that counts; 0 until it is this member's turn
	saved  position

	mu        sync.Mutex
	unsettled []int64 // ascending offsets
	next      int64   // 0 until a message has come
}

// openCursor gets in line for the position. It offers one if the queue may have none.
func openCursor(ctx context.Context, f *feed) (*cursor, error) {
	c, g := &cursor{feed: f}, f.consumer.group
	v := &visit{session: f.session, link: f.link}
	defer v.leave()
	q, err := v.look(ctx, g.position())
	if err != nil {
		return nil, fmt.Errorf("%q is a stream, and a group needs a queue for its position there: %w", g.stream, err)
	}
	if q.Messages == 0 {
		if err := c.offer(ctx); err != nil {
			return nil, err
		}
	}
	c.ch, err = f.link.channel(ctx, func(ch *amqp091.Channel) (err error) {
		c.stored, err = ch.Consume(g.position(), g.member, false, false, false, false, nil)
		return err
	})
	return c, err
}

// offer stores the latest position that the member knows, which is also what a deleted queue is made good from.
func (c *cursor) offer(ctx context.Context) error {
	f := c.feed
	if f.consumer.position.Load() == nil {
		origin, err := f.consumer.origin(ctx, f.session)
		if err != nil {
			return err
		}
		f.consumer.position.Store(&origin)
	}
	_, err := f.session.storePosition(ctx, f.consumer.group, *f.consumer.position.Load())
	return err
}

// awaitTurn waits until this member has the position, and has the stream deliver from there.
func (c *cursor) awaitTurn() (err error) {
	f, g := c.feed, c.feed.consumer.group
	select {
	case d, open := <-c.stored:
		if !open {
			return c.lost()
		}
		if err := json.Unmarshal(d.Body, &c.saved); err != nil {
			return fmt.Errorf("%w: the first message of %q is not a stored position; purge that queue to begin at Start: %w", transport.ErrPermanent, g.position(), err)
		}
		f.consumer.position.Store(new(c.saved))
		if f.deliveries, err = consumeStream(f.ch, g.stream, g.member, g.Prefetch, c.saved.argument()); err != nil {
			return classify(err)
		}
		c.held = d.DeliveryTag
		return nil
	case <-f.open.Done():
		f.suspended = valve.Suspended(f.open)
		return context.Cause(f.open)
	case <-f.claim.Done():
		return context.Cause(f.claim)
	}
}

func (c *cursor) lost() error {
	return event.Unavailable(fmt.Errorf("lost the consumer of %q", c.feed.consumer.group.position()))
}

func (c *cursor) delivered(offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if want := c.feed.consumer.position.Load().Next; c.next == 0 && want > 0 && offset > want {
		c.feed.consumer.t.hub.Notice(fmt.Sprintf("stream %q goes on at offset %d, not %d; its retention may have dropped events that group %q had not read",
			c.feed.queue, offset, want, c.feed.consumer.group.Group))
	}
	c.unsettled, c.next = append(c.unsettled, offset), offset+1
}

func (c *cursor) settled(offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i, found := slices.BinarySearch(c.unsettled, offset); found && i == 0 {
		c.unsettled = c.unsettled[1:]
	} else if found {
		c.unsettled = slices.Delete(c.unsettled, i, i+1)
	}
}

// now is the position of the oldest message that is unsettled.
func (c *cursor) now() position {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case len(c.unsettled) > 0:
		return position{Next: c.unsettled[0]}
	case c.next > 0:
		return position{Next: c.next}
	}
	return c.saved
}

// keep stores the position until the feed ends, and a last time then.
func (c *cursor) keep() {
	f := c.feed
	ticks := time.NewTicker(saveInterval)
	defer ticks.Stop()
	for savedAt, reported := time.Now(), (time.Time{}); ; {
		select {
		case d, open := <-c.stored:
			if !open {
				f.revoke(c.lost())
				return
			}
			_ = d.Ack(false) // if the channel is gone, the next receive says so
		case <-ticks.C:
			if c.now() == c.saved && time.Since(savedAt) < f.consumer.t.cfg.AckTimeout/4 { // or the broker would take it back
				continue
			}
			ctx, cancel := f.session.unlessBlocked(f.claim)
			if err := c.save(ctx); err == nil {
				savedAt = time.Now()
			} else if f.claim.Err() == nil && time.Since(reported) > reportPause {
				reported = time.Now()
				f.consumer.t.hub.Problem(fmt.Errorf("events of stream %q may come again: %w", f.queue, err))
			}
			cancel()
		case <-f.claim.Done():
			if c.now() != c.saved {
				ctx, cancel := context.WithTimeout(f.session.ctx, goodbyeTimeout)
				_ = c.save(ctx) // without it, some events come again
				cancel()
			}
			return
		}
	}
}

func (c *cursor) save(ctx context.Context) error {
	f, p := c.feed, c.now()
	f.consumer.position.Store(&p)
	id, err := f.session.storePosition(ctx, f.consumer.group, p)
	for err == nil {
		select {
		case d, open := <-c.stored:
			switch {
			case !open:
				err = c.lost()
			case d.MessageId != id:
				err = d.Ack(false)
			default:
				old := c.held
				c.held, c.saved = d.DeliveryTag, p
				return c.ch.Ack(old, false)
			}
		case <-ctx.Done():
			err = errors.Join(event.Interrupted(ctx), f.session.accepting())
		}
	}
	return err
}

// close gives the position to the next member.
func (c *cursor) close() {
	go discard(c.stored)
	_ = c.ch.Close()
}
