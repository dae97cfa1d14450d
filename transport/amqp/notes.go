package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/driver/meeting"
	"github.com/holdfast/holdfast/transport"
)

// maxNotes bounds a member's queue of notes. The oldest make room.
const maxNotes = 1000

// Join gives each member a private queue, which is bound to a fanout exchange of its group.
func (c coordinator) Join(ctx context.Context, group string, receive func([]byte)) (transport.Broadcast, error) {
	t := c.t
	if t.cfg.Topology != Declare {
		return transport.Broadcast{}, fmt.Errorf("%w: a member declares a queue to share a Rate, but Topology is %q; set Topology to Declare", transport.ErrUnsupported, t.cfg.Topology)
	}
	return meeting.Join(ctx, t.goodbye, &t.hub, meeting.Members, func(ctx context.Context) (meeting.Line, error) {
		s, err := t.loop.Current(ctx)
		if err != nil {
			return meeting.Line{}, err
		}
		return s.openLine(ctx, t.cfg.Namespace+".rate."+group, false, receive)
	})
}

// Convene implements [oversee.Host]. It does not ask the Topology, since all that it declares goes with its last user.
func (a admin) Convene(ctx context.Context, receive func([]byte)) (transport.Broadcast, error) {
	t := a.t
	release := t.loop.Hold()
	m, err := meeting.Join(ctx, t.goodbye, &t.hub, meeting.Operators, func(ctx context.Context) (meeting.Line, error) {
		s, err := t.loop.Connect(ctx)
		if err != nil {
			return meeting.Line{}, err
		}
		return s.openLine(ctx, t.cfg.Namespace+".operators", true, receive)
	})
	if err != nil {
		release()
		return m, err
	}
	return transport.Broadcast{Send: m.Send, Close: func() { m.Close(); release() }}, nil
}

func (s *session) openLine(ctx context.Context, exchange string, autoDelete bool, receive func([]byte)) (meeting.Line, error) {
	l, err := s.consumingLink(ctx)
	if err != nil {
		return meeting.Line{}, err
	}
	var notes <-chan amqp091.Delivery
	ch, err := l.channel(ctx, func(ch *amqp091.Channel) (err error) {
		if err := ch.ExchangeDeclare(exchange, string(Fanout), true, autoDelete, false, false, nil); err != nil {
			return err
		}
		queue := s.t.cfg.Namespace + ".notes." + rand.Text()
		if _, err := ch.QueueDeclare(queue, false, true, true, false, amqp091.Table{"x-queue-type": string(Classic), "x-max-length": maxNotes}); err != nil {
			return err
		}
		if notes, err = ch.Consume(queue, "", true, true, false, false, nil); err != nil {
			return err
		}
		return ch.QueueBind(queue, "", exchange, false, nil)
	})
	if err != nil {
		return meeting.Line{}, err
	}
	lost := make(chan struct{})
	go func() {
		defer close(lost)
		for note := range notes {
			receive(note.Body)
		}
	}()
	// On the other connection: the broker blocks one that publishes during an alarm, with its consumers.
	out := &laneSlot{link: s.publishing}
	return meeting.Line{
		Lost: lost,
		Send: func(ctx context.Context, note []byte) error {
			err := out.sendOne(ctx, outgoing{exchange: exchange, Publishing: amqp091.Publishing{Body: note}})
			if errors.Is(err, errNacked) { // a member's queue is going away
				return nil
			}
			return err
		},
		Close: func() {
			out.discard()
			go func() { _ = ch.Close() }()
		},
	}, nil
}
