package nats

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// The server does not know a pull consumer's members: one whose prefetch is full has no pull waiting. So
// an operator calls the roll, and counts the answers that come within rollWait. Members tell one another what they
// handle on the same subject, in messages with no reply address, which the first release ignores.
const rollWait = 250 * time.Millisecond

// patternsChanged is the body of a roll call that follows an unbind.
const patternsChanged = "patterns"

// card is what a member says of itself. A member of the first release answers a roll call with "+".
type card struct {
	ID      string   `json:"id"`
	Topics  []string `json:"topics"`
	Handles []string `json:"handles,omitempty"` // if they are not its Topics
	Asks    bool     `json:"asks,omitempty"`    // the others are to say theirs
	Leaves  bool     `json:"leaves,omitempty"`
}

func (c *consumer) card(asks, leaves bool) []byte {
	sub := c.groups[0].sub
	text, _ := json.Marshal(card{ID: c.id, Topics: sub.Topics, Handles: sub.Handles, Asks: asks, Leaves: leaves}) // it has only text
	return text
}

// say tells the other members. If that is denied or lost, they do without.
func (c *consumer) say(s *session, card []byte) { _ = s.conn.Publish(c.t.inbox.roll(c.name), card) }

// answerRoll answers for c until it is closed or the session ends.
func (c *consumer) answerRoll(s *session) error {
	ctx, cancel := s.within(c.ctx)
	defer cancel(nil)
	var said time.Time
	sub, err := s.conn.Subscribe(c.t.inbox.roll(c.name), func(call *natsgo.Msg) {
		var other card
		// Any other subject could be a stream's, or the transport's own.
		if address, ok := strings.CutSuffix(call.Reply, ".roll"); ok && c.t.inbox.checkAddress(address) == nil {
			if string(call.Data) == patternsChanged {
				c.changes.Add(1)
			}
			_ = call.Respond(c.card(false, false)) // it fails only as the session ends
		} else if json.Unmarshal(call.Data, &other) == nil && other.ID != c.id {
			// When many ask, one answer serves them all.
			if isNew := c.peers.hear(other); other.Asks && (isNew || time.Since(said) > rollWait) && ctx.Err() == nil {
				said = time.Now()
				c.say(s, c.card(false, false))
			}
		}
	})
	if err != nil {
		return err
	}
	c.peers.denied.Store(nil)
	defer s.waiting.take(s.waiting.add(waiter{subject: sub.Subject, finish: func(_ uint64, err error) { c.peers.denied.Store(&err) }}))
	c.say(s, c.card(true, false))
	<-ctx.Done()
	_ = sub.Unsubscribe() // it fails only if it has ended already
	c.say(s, c.card(false, true))
	return nil
}

// roll is the result of a roll call.
type roll struct {
	members int
	silent  int // those of them that did not say what they subscribe to
	served  []string
}

func (v *visit) callRoll(ctx context.Context) (roll, error) {
	r, err := v.hearRoll(ctx, "")
	// Members that are ReadOnly, may not publish to an inbox, or have another prefix still show by their pulls.
	if reader := cmp.Or(v.joined, v.record()); r.members == 0 && reader != nil {
		r.members, r.silent = reader.NumWaiting, reader.NumWaiting
	}
	if v.isReadersDenial(err) {
		return r, nil
	}
	return r, err
}

func (v *visit) hearRoll(ctx context.Context, body string) (roll, error) {
	s, subject, inbox := v.s, v.s.t.inbox.roll(v.name), v.s.t.inbox.public()+".roll"
	ctx, cancel := s.within(ctx)
	defer cancel(nil)
	defer s.waiting.take(s.waiting.add(waiter{subject: subject, finish: func(_ uint64, err error) { cancel(err) }}))
	var mu sync.Mutex
	var heard roll
	nobody := make(chan struct{}, 1)
	if _, err := s.conn.Subscribe(inbox, func(answer *natsgo.Msg) { // it ends with the visit's connection
		if answer.Header.Get(statusHeader) == statusNoResponders {
			pace.Signal(nobody)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		var member card
		if heard.members++; json.Unmarshal(answer.Data, &member) != nil {
			heard.silent++
		}
		heard.served = union(heard.served, member.Topics)
	}); err != nil {
		return roll{}, err
	}
	if err := s.conn.PublishRequest(subject, inbox, []byte(body)); err != nil {
		return roll{}, err
	}
	if err := s.flush(ctx); err != nil { // so that the wait need not cover the operator's own link
		return roll{}, err
	}
	select {
	case <-nobody:
	case <-ctx.Done():
		return roll{}, reason(ctx)
	case <-time.After(rollWait):
	}
	mu.Lock()
	defer mu.Unlock()
	return heard, nil
}
