package nats

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/handles"
	"github.com/holdfast/holdfast/transport"
)

const (
	// askInterval is how often a member asks the others what they handle, while it has events that it cannot.
	askInterval = time.Second

	// peerAbsence is how long a member may leave that unanswered before it counts as gone.
	peerAbsence = 5 * time.Second
)

var _ transport.Yielder = (*consumer)(nil)

// peers is what a member knows of the rest of its group. The zero value knows nothing.
type peers struct {
	denied atomic.Pointer[error] // why this member may not ask

	mu    sync.Mutex
	byID  map[string]peer // at most maxMembers
	asked time.Time

	record   *jetstream.ConsumerInfo // for its patterns
	recorded time.Time
}

type peer struct {
	handles []string
	asked   time.Time // since when it has owed an answer; zero if it owes none
}

// hear notes a card, and reports whether its member is new.
func (p *peers) hear(c card) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, known := p.byID[c.ID]
	if c.Leaves {
		delete(p.byID, c.ID)
		return false
	}
	if p.byID == nil {
		p.byID = map[string]peer{}
	}
	if !known && len(p.byID) >= maxMembers { // most have died unasked; the living are heard again at the next question
		clear(p.byID)
	}
	if len(c.Handles) == 0 {
		c.Handles = c.Topics
	}
	p.byID[c.ID] = peer{handles: c.Handles}
	return !known
}

// ask reports whether it is time to ask again, and when the latest question was put.
func (p *peers) ask() (due bool, asked time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.asked) < askInterval {
		return false, p.asked
	}
	p.asked = time.Now()
	for id, other := range p.byID {
		if other.asked.IsZero() {
			p.byID[id] = peer{handles: other.handles, asked: p.asked}
		}
	}
	return true, p.asked
}

// handling returns the members that handle topic.
func (p *peers) handling(topic string) (ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byID, func(_ string, other peer) bool { return !other.asked.IsZero() && time.Since(other.asked) > peerAbsence })
	for id, other := range p.byID {
		if handles.Match(other.handles, topic) {
			ids = append(ids, id)
		}
	}
	return ids
}

// readRecord returns the group's consumer as it was at since, or later.
func (c *consumer) readRecord(ctx context.Context, s *session, since time.Time) (*jetstream.ConsumerInfo, error) {
	p := &c.peers
	p.mu.Lock()
	record, fresh := p.record, p.recorded.After(since)
	p.mu.Unlock()
	if fresh {
		return record, nil
	}
	began := time.Now()
	record, err := c.groups[0].lookUp(ctx, s)
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.record, p.recorded = record, began
	}
	return record, err
}

// Coverage implements [transport.Yielder].
func (c *consumer) Coverage(ctx context.Context, topic string) (transport.Coverage, error) {
	sub := c.groups[0].sub
	if sub.Ephemeral {
		return transport.HandledByNone, nil
	}
	s, err := c.t.loop.Current(ctx)
	if err != nil {
		return transport.HandledByNone, err
	}
	var unknown error
	if denial := c.peers.denied.Load(); denial != nil {
		unknown = *denial
	} else if sub.ReadOnly {
		unknown = fmt.Errorf("%w: ReadOnly members cannot tell one another what they handle", transport.ErrUnsupported)
	} else {
		due, asked := c.peers.ask()
		if due {
			c.say(s, c.card(true, false))
		}
		for len(c.peers.handling(topic)) == 0 && time.Since(asked) < rollWait {
			if !pace.Sleep(ctx, rollWait/25) {
				return transport.HandledByNone, event.Interrupted(ctx)
			}
		}
		if len(c.peers.handling(topic)) > 0 {
			return transport.HandledByOther, nil
		}
	}
	now := time.Now()
	record, err := c.readRecord(ctx, s, now.Add(-askInterval))
	if err == nil && isUnwanted(record, topic) { // the event will be discarded, and a pattern bound just now may have brought it
		record, err = c.readRecord(ctx, s, now)
	}
	if err == nil && isUnwanted(record, topic) {
		return transport.TopicUnbound, nil
	}
	return transport.HandledByNone, classify(cmp.Or(err, unknown))
}

func isUnwanted(record *jetstream.ConsumerInfo, topic string) bool {
	return match.Any(unboundOf(record), topic) && !match.Any(patternsOf(record), topic)
}

// Yield implements [transport.Yielder]. The server offers an unordered event to each member in turn, so only a
// partition has to be moved.
func (c *consumer) Yield(_ context.Context, topic string, d *transport.Delivery) error {
	if c.members == nil || d.Claim.Err() != nil {
		return nil
	}
	if f, ok := d.Claim.Value(feedKey{}).(*feed); ok {
		c.members.yield(f.group.partition, c.peers.handling(topic), f.isOldest(d))
	}
	return nil
}

func (f *feed) isOldest(d *transport.Delivery) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.held) == 0 || f.held[slices.Min(slices.Collect(maps.Keys(f.held)))].opened.Load() == d
}
