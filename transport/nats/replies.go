package nats

import (
	"context"
	"errors"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// replies is the way back for requests, on core NATS: nothing is stored, so nothing is left behind.
type replies struct{ t *Transport }

func (r replies) Listen(ctx context.Context, receive func(*transport.Message)) (transport.ReplyBox, error) {
	s, err := r.t.loop.Current(ctx)
	if err != nil {
		return transport.ReplyBox{}, err
	}
	// The client's own bound applies: beyond 64 MiB of unread replies it drops them.
	sub, err := s.conn.Subscribe(r.t.inbox.public(), func(raw *natsgo.Msg) {
		receive(decode(&transport.Message{Topic: binding.Type(fields(raw.Header)), Body: raw.Data}, raw.Header))
	})
	if err != nil {
		return transport.ReplyBox{}, classify(err)
	}
	if err := s.flush(ctx); err != nil {
		_ = sub.Unsubscribe() // it fails only if it has ended already
		return transport.ReplyBox{}, err
	}
	return transport.ReplyBox{Address: sub.Subject, Open: s.ctx}, nil
}

func (r replies) Reply(ctx context.Context, address string, m *transport.Message) error {
	// A caller matches by its own correlation ID, so that goes back whole, even if no event could have it.
	checked := m
	if m != nil {
		checked = new(*m)
		checked.CorrelationID = ""
	}
	if err := errors.Join(r.t.inbox.checkAddress(address), r.t.Capabilities().Admit(checked)); err != nil {
		return err
	}
	s, err := r.t.loop.Current(ctx)
	if err != nil {
		return event.NotSent(err)
	}
	out := encode(address, event.Stamp(new(*m)))
	if err := fits(out, int(s.conn.MaxPayload()), 0); err != nil {
		return err
	}
	return s.publishPlain(ctx, out)
}

// replyAttribute is among the headers of a request that came with an address which is no inbox. That lets a handler
// forward it, though no such request may be made or answered.
const replyAttribute = "ce-replyto"

func (t *Transport) markForeignRequest(m *transport.Message) {
	if m.Headers[replyAttribute] == "" && t.inbox.checkAddress(m.ReplyTo) != nil {
		new(event.Headers).Add(m, replyAttribute, m.ReplyTo)
	}
}

// publishPlain returns once the server has a message that no stream confirms.
func (s *session) publishPlain(ctx context.Context, out *natsgo.Msg) error {
	if !s.socket.AwaitRoom(ctx) {
		return event.NotSent(event.Interrupted(ctx))
	}
	if err := s.conn.PublishMsg(out); err != nil {
		return event.NotSent(classify(err))
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	// The client notes a denial before the flush returns, but may call the error handler after.
	if err := s.conn.LastError(); errors.Is(err, natsgo.ErrPermissionViolation) && strings.Contains(err.Error(), strconv.Quote(out.Subject)) {
		return classify(err)
	}
	return nil
}
