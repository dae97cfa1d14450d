package nats

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// The server does not know a pull consumer's members: one whose prefetch is full has no pull waiting. So
// an operator calls the roll, and counts the answers that come within rollWait.
const rollWait = 250 * time.Millisecond

// answerRoll answers for c until it is closed or the session ends.
func (c *consumer) answerRoll(s *session) error {
	ctx, cancel := s.within(c.ctx)
	defer cancel(nil)
	sub, err := s.conn.Subscribe(c.t.inbox.roll(c.name), func(call *natsgo.Msg) {
		// Any other subject could be a stream's, or the transport's own.
		if address, ok := strings.CutSuffix(call.Reply, ".roll"); ok && c.t.inbox.checkAddress(address) == nil {
			_ = call.Respond([]byte(present)) // it fails only as the session ends
		}
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	_ = sub.Unsubscribe() // it fails only if it has ended already
	return nil
}

func (v *visit) callRoll(ctx context.Context) (int, error) {
	s, subject, inbox := v.s, v.s.t.inbox.roll(v.name), v.s.t.inbox.public()+".roll"
	ctx, cancel := s.within(ctx)
	defer cancel(nil)
	defer s.waiting.take(s.waiting.add(waiter{subject: subject, finish: func(_ uint64, err error) { cancel(err) }}))
	var answers atomic.Int64
	nobody := make(chan struct{}, 1)
	if _, err := s.conn.Subscribe(inbox, func(answer *natsgo.Msg) { // it ends with the visit's connection
		if answer.Header.Get(statusHeader) == statusNoResponders {
			pace.Signal(nobody)
		} else {
			answers.Add(1)
		}
	}); err != nil {
		return 0, err
	}
	if err := s.conn.PublishRequest(subject, inbox, nil); err != nil {
		return 0, err
	}
	if err := s.flush(ctx); err != nil { // so that the wait need not cover the operator's own link
		return 0, err
	}
	select {
	case <-nobody:
	case <-ctx.Done():
		return 0, reason(ctx)
	case <-time.After(rollWait):
	}
	// Members that may not publish to an inbox, or have another prefix, still show by their pulls.
	return cmp.Or(int(answers.Load()), v.partitions[0].NumWaiting), nil
}
