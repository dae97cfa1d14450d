package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

var errInboxLost = event.Unavailable(errors.New("the reply queue was lost"))

func (t *Transport) inboxPrefix() string { return t.cfg.Namespace + ".reply." + t.id + "-" }
func (s *session) inboxPrefix() string   { return s.t.inboxPrefix() + s.id + "-" }

// outlived reports whether address is a reply queue that went with one of this transport's earlier sessions.
func (s *session) outlived(address string) bool {
	return strings.HasPrefix(address, s.t.inboxPrefix()) && !strings.HasPrefix(address, s.inboxPrefix())
}

// replies implements [transport.Replies] as plain clients do: the address is a private queue's name.
type replies struct{ t *Transport }

func (r replies) Listen(ctx context.Context, receive func(*transport.Message)) (transport.ReplyBox, error) {
	if mode := r.t.cfg.Topology; mode != Declare {
		return transport.ReplyBox{}, fmt.Errorf("%w: a request declares a queue for its reply, but Topology is %q; set Topology to Declare", transport.ErrUnsupported, mode)
	}
	defer r.t.loop.Hold()()
	s, err := r.t.loop.Current(ctx)
	if err != nil {
		return transport.ReplyBox{}, err
	}
	l, err := s.consumingLink(ctx)
	if err != nil {
		return transport.ReplyBox{}, err
	}
	queue := s.inboxPrefix() + rand.Text()
	var deliveries <-chan amqp091.Delivery
	ch, err := l.channel(ctx, func(ch *amqp091.Channel) (err error) {
		// Auto-delete, for a set-up that its caller has given up on. Nobody minds a reply's nack.
		if _, err = ch.QueueDeclare(queue, false, true, true, false, amqp091.Table{"x-queue-type": string(Classic)}); err == nil {
			deliveries, err = ch.Consume(queue, "", true, true, false, false, nil)
		}
		return err
	})
	if err != nil {
		return transport.ReplyBox{}, err
	}
	open, closeIt := context.WithCancelCause(s.ctx)
	go func() {
		for d := range deliveries {
			keepProperties(&d)
			receive(decode(&d, d.Type))
		}
		closeIt(errInboxLost)
		_ = ch.Close()
	}()
	return transport.ReplyBox{Address: queue, Open: open}, nil
}

func (r replies) Reply(ctx context.Context, address string, m *transport.Message) error {
	checked := m
	if m != nil && len(m.CorrelationID) <= maxShortString { // a caller's own may be any bytes, and must go back as it came
		checked = new(*m)
		checked.CorrelationID = ""
	}
	if err := r.t.can.Admit(checked); err != nil {
		return err
	}
	m = event.Stamp(new(*m))
	if len(address) > maxShortString {
		return fmt.Errorf("%w: the reply address is %d bytes; the limit is %d", transport.ErrPermanent, len(address), maxShortString)
	}
	defer r.t.loop.Hold()()
	s, err := r.t.session(ctx)
	if err != nil {
		return err
	}
	if err := s.fits(m); err != nil {
		return err
	}
	err = s.reply(ctx, address, m)
	if errors.Is(err, errNacked) {
		return nil // the caller's queue is going away
	}
	if refused := refusal(err); refused != nil {
		return refused
	}
	return err
}

// reply sends m to the queue that address names. If there is none, address may be in another client's notation: AMQP
// 1.0 has "/queues/NAME", and Spring has "EXCHANGE/KEY". A caller must not be able to aim a reply at any exchange
// that this account may write to, so that one has to be listed, with no Topics.
func (s *session) reply(ctx context.Context, address string, m *transport.Message) error {
	exchange, key, notated := strings.Cut(address, "/")
	out := outgoing{key: address, mustRoute: notated && !strings.HasPrefix(address, directReplyTo), Publishing: s.t.cfg.encode(m)}
	if err := s.replies.sendOne(ctx, out); !errors.Is(err, errUnrouted) {
		return err
	}
	if escaped, ok := strings.CutPrefix(address, "/queues/"); ok {
		key, _ = url.PathUnescape(escaped) // a malformed one names no queue
	}
	if exchange != "" && !slices.ContainsFunc(s.t.cfg.Exchanges, func(e Exchange) bool { return e.Name == exchange && len(e.Topics) == 0 }) {
		s.t.hub.Notice(fmt.Sprintf("a reply to %q is dropped: no queue has that name, and Exchanges has no %q without Topics", address, exchange))
		return nil
	}
	return s.replies.sendOne(ctx, outgoing{exchange: exchange, key: key, Publishing: out.Publishing})
}
