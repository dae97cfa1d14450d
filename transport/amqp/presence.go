package amqp

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// The broker's count of a queue's consumers leaves out a suspended member, and on a quorum queue the standbys of an
// ordered group. So those members also consume an empty queue, which goes with the last of them. It serves only to
// count them, so its failures are not reported.

const (
	// presencePause is the longest wait between attempts, each of which the broker may log.
	presencePause = 10 * time.Minute

	// presencePatience bounds a count, which takes a minute if the queue's node is down.
	presencePatience = 3 * time.Second
)

func (g *group) presence() string { return g.name("members") }

// attend shows that c is there whenever the broker would not count it, until Close.
func (c *consumer) attend() {
	if c.group.Ephemeral || c.group.ReadOnly || c.t.cfg.Topology != Declare {
		return
	}
	pauses := pace.Backoff()
	pauses.MaxInterval = presencePause
	for c.ctx.Err() == nil {
		suspended, changed := c.Shut()
		if c.group.partitioned() {
			changed = nil
		} else if !suspended {
			pace.Wait(c.ctx, changed)
			continue
		}
		s, err := c.t.loop.Await(c.ctx)
		if err != nil {
			return
		}
		if c.bePresent(s, changed) == nil {
			pauses.Reset()
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-c.ctx.Done():
		}
	}
}

func (c *consumer) bePresent(s *session, until <-chan struct{}) error {
	l, err := s.consumingLink(c.ctx)
	if err != nil {
		return err
	}
	queue := c.group.presence()
	s.noteDeclared([]step{{object: object{queueObject, queue}}})
	var nothing <-chan amqp091.Delivery
	ch, err := l.channel(c.ctx, func(ch *amqp091.Channel) (err error) {
		// Durable, because RabbitMQ 4 is giving up queues that are neither that nor exclusive.
		if _, err = ch.QueueDeclare(queue, true, true, false, false, amqp091.Table{"x-queue-type": string(Classic)}); err == nil {
			nothing, err = ch.Consume(queue, "", true, false, false, false, nil)
		}
		return err
	})
	if err != nil {
		return err
	}
	select {
	case <-nothing:
	case <-until:
	case <-c.ctx.Done():
	}
	go discard(nothing)
	return ch.Close()
}

// countMembers is given how many consumers the group's own queues have.
func (v *visit) countMembers(ctx context.Context, consumers int) int {
	ctx, cancel := context.WithTimeout(ctx, presencePatience)
	defer cancel()
	look := v.look
	if consumers > 0 { // so the group is not paused
		look = v.lookForRare
	}
	q, err := look(ctx, v.presence())
	if err != nil {
		return consumers
	}
	if ordered, _ := v.link.has(ctx, object{exchangeObject, v.dealer()}); ordered {
		return max(consumers, q.Consumers) // members of the first release do not attend
	}
	return consumers + q.Consumers
}
