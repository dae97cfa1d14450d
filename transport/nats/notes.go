package nats

import (
	"context"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/driver/meeting"
	"github.com/holdfast/holdfast/transport"
)

// Join uses core NATS, which stores nothing.
func (c coordinator) Join(ctx context.Context, group string, receive func([]byte)) (transport.Broadcast, error) {
	t := c.t
	name, err := consumerName(group)
	if err != nil {
		return transport.Broadcast{}, err
	}
	return meeting.Join(ctx, t.life, &t.hub, meeting.Members, func(ctx context.Context) (meeting.Line, error) {
		s, err := t.loop.Current(ctx)
		if err != nil {
			return meeting.Line{}, err
		}
		return s.openLine(ctx, t.inbox.rate(name), receive)
	})
}

// Convene implements [oversee.Host]. Like the admin's other calls, it has a connection of its own.
func (a admin) Convene(ctx context.Context, receive func([]byte)) (transport.Broadcast, error) {
	t := a.t
	return meeting.Join(ctx, t.life, &t.hub, meeting.Operators, func(ctx context.Context) (meeting.Line, error) {
		s, err := t.openAny(ctx, (*session).prepare)
		if err != nil {
			return meeting.Line{}, classify(err)
		}
		line, err := s.openLine(ctx, t.inbox.operators(), receive)
		if line.Close = func() { s.end(nil) }; err != nil {
			line.Close()
		}
		return line, err
	})
}

func (s *session) openLine(ctx context.Context, subject string, receive func([]byte)) (meeting.Line, error) {
	sub, err := s.conn.Subscribe(subject, func(note *natsgo.Msg) {
		if len(note.Data) > 0 {
			receive(note.Data)
		}
	})
	if err != nil {
		return meeting.Line{}, classify(err)
	}
	line := meeting.Line{
		Lost: s.ctx.Done(),
		Send: func(ctx context.Context, note []byte) error {
			return s.publishPlain(ctx, &natsgo.Msg{Subject: subject, Data: note})
		},
		Close: func() { _ = sub.Unsubscribe() }, // it fails only if it has ended already
	}
	if err := line.Send(ctx, nil); err != nil { // the account may not have the right
		line.Close()
		return meeting.Line{}, err
	}
	return line, nil
}
