package amqp

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
)

// A broker that fails this often, each time within crashMemory of the last, is taken to fail at some message.
const (
	crashesToPart = 3
	crashMemory   = time.Minute
)

// crashes counts the connections that a node has closed with an internal error. It does so each time that it
// comes to a message which it cannot put in AMQP 0-9-1's frames, and does not say in which queue.
type crashes struct {
	mu   sync.Mutex
	n    int
	last time.Time
}

func (c *crashes) add() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.last) > crashMemory {
		c.n = 0
	}
	c.n, c.last = c.n+1, time.Now()
}

func (c *crashes) repeat() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.n >= crashesToPart && time.Since(c.last) <= crashMemory
}

// explainCrash adds to the broker's words for an internal error, which say nothing.
func explainCrash(err error) error {
	if !refusedWith(err, amqp091.InternalError) {
		return err
	}
	return fmt.Errorf("%w; the broker's log says why, and one cause is a message whose routing key is over %d bytes, and another a refusal that quotes a long name which is not ASCII", err, maxShortString)
}

// feedChannel opens the channel of one of g's feeds. While the node keeps crashing, each has a connection to
// itself, so that such a message stops only its own queue, and the feed's report names that. A private queue
// cannot be read from another connection, but it goes with its own, and so does the message.
func (s *session) feedChannel(ctx context.Context, g *group, setUp func(*amqp091.Channel) error) (*link, *amqp091.Channel, error) {
	if g.Ephemeral || !s.node.crashes.repeat() {
		l, err := s.consumingLink(ctx)
		if err != nil {
			return nil, nil, err
		}
		ch, err := l.channel(ctx, setUp)
		return l, ch, err
	}
	l, err := dial(ctx, s.node, s.t.cfg.ConnectionName+" consumer apart")
	if err != nil {
		return nil, nil, event.Unavailable(err)
	}
	l.onlyConsumes()
	ch, err := l.channel(ctx, setUp)
	if err != nil {
		l.cut()
		return nil, nil, explainCrash(err)
	}
	closes := ch.NotifyClose(make(chan *amqp091.Error, 1))
	go func() {
		select {
		case <-closes:
		case <-s.ctx.Done():
		}
		l.close(s.t.goodbye)
	}()
	return l, ch, nil
}
