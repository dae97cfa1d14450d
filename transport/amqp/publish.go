package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/halt"
	"github.com/holdfast/holdfast/transport"
)

// Publish implements [transport.Publisher]. Once the transport has connected, it never waits for a
// reconnect: during an outage it fails at once.
func (t *Transport) Publish(ctx context.Context, msgs ...*transport.Message) error {
	return event.Forward(ctx, transport.PublisherFunc(t.publish), msgs, t.admit)
}

func (t *Transport) admit(m *transport.Message) (*transport.Message, error) {
	if err := t.can.Admit(m); err != nil {
		return nil, err
	}
	if m.ID == "" || m.Time.IsZero() {
		m = event.Stamp(new(*m))
	}
	return m, nil
}

// check refuses what would make the broker close the channel, or be misread on arrival.
func (t *Transport) check(m *transport.Message) error {
	if len(m.Body) > t.cfg.MaxBodyBytes {
		return fmt.Errorf("%w: the body is %d bytes; MaxBodyBytes is %d", transport.ErrPermanent, len(m.Body), t.cfg.MaxBodyBytes)
	}
	for name := range m.Headers {
		if reserved(name) {
			return fmt.Errorf("%w: the header name %q is reserved on RabbitMQ", transport.ErrPermanent, name)
		}
	}
	delayed := !m.DeliverAt.IsZero() && time.Until(m.DeliverAt) > 0
	switch e := t.cfg.exchangeFor(m.Topic); {
	case len(e.Name) > maxShortString:
		return fmt.Errorf("%w: the exchange name %q is over %d bytes", transport.ErrPermanent, e.Name, maxShortString)
	case delayed && t.cfg.Topology != Declare:
		// Without its binding, which cannot be checked, the event would be confirmed and then lost.
		return fmt.Errorf("%w: DeliverAt needs queues and a binding to be declared, but Topology is %q", transport.ErrUnsupported, t.cfg.Topology)
	case delayed && e.Kind == Default:
		return fmt.Errorf("%w: DeliverAt is set, but nothing can be bound to the default exchange", transport.ErrUnsupported)
	}
	return nil
}

// session returns the session to write to, or the reason why there is none.
func (t *Transport) session(ctx context.Context) (*session, error) {
	s, err := t.loop.Current(ctx)
	if err == nil {
		err = s.accepting()
	}
	if err != nil {
		return nil, event.NotSent(err)
	}
	return s, nil
}

func (t *Transport) publish(ctx context.Context, msgs ...*transport.Message) error {
	defer t.loop.Hold()()
	s, err := t.session(ctx)
	if err != nil {
		return err
	}
	outs := make([]outgoing, 0, len(msgs))
	var stopped halt.Keys
	return event.Forward(ctx, transport.PublisherFunc(func(ctx context.Context, ready ...*transport.Message) error {
		return s.send(ctx, ready, outs)
	}), msgs, func(m *transport.Message) (*transport.Message, error) {
		if err := stopped.Err(m.Key); err != nil {
			return nil, err
		}
		out, err := s.address(ctx, m)
		switch {
		case err == nil:
			outs = append(outs, out)
		case errors.Is(err, transport.ErrUnavailable):
			err = event.NotSent(err)
			stopped.Stop(m.Key, err)
		}
		return m, err
	})
}

// address encodes m for its exchange, and declares what is made only on first use.
func (s *session) address(ctx context.Context, m *transport.Message) (outgoing, error) {
	if err := s.fits(m); err != nil {
		return outgoing{}, err
	}
	if err := s.gates.pass(ctx, m.Topic); err != nil {
		return outgoing{}, err
	}
	e := s.t.cfg.exchangeFor(m.Topic)
	out := outgoing{exchange: e.Name, key: cmp.Or(e.RoutingKey, m.Topic), mustRoute: s.t.cfg.RequireRoute || m.ReplyTo != ""}
	header, delayed := e.topicHeader(), !m.DeliverAt.IsZero() && time.Until(m.DeliverAt) > 0
	if header == "" && !delayed && !out.mustRoute {
		out.event = m
	} else if out.Publishing = encode(m, amqp091.Table{}); header != "" {
		out.Headers[header] = m.Topic
	}
	if m.ReplyTo != "" {
		if s.outlived(m.ReplyTo) {
			return out, errInboxLost
		}
		s.t.loop.UseUntil(m.ExpiresAt)
	}
	if e.PerTopic {
		if err := s.ensure(ctx, e.Name, e.declare); err != nil {
			return out, err
		}
	}
	if delayed {
		return out, s.putOff(ctx, &out, m.DeliverAt)
	}
	return out, nil
}

// fits refuses headers that would overflow a frame, which closes the whole connection. Copies of a
// message add to them.
func (s *session) fits(m *transport.Message) error {
	room := s.frameSize() - min(copyHeadroom, s.frameSize()/2)
	if size := m.Size() - len(m.Body) + fieldOverhead*len(m.Headers) + propertyOverhead; size > room {
		return fmt.Errorf("%w: the headers take %d bytes; the broker's frame_max leaves room for %d", transport.ErrPermanent, size, room)
	}
	return nil
}

func (s *session) frameSize() int { return s.publishing.conn.Config.FrameSize }

// accepting returns the reason why a message written now would go nowhere.
func (s *session) accepting() error {
	if blocked := s.blocked.Load(); blocked != nil {
		return *blocked
	}
	return context.Cause(s.ctx)
}

// send publishes outs, which are msgs encoded.
func (s *session) send(ctx context.Context, msgs []*transport.Message, outs []outgoing) error {
	l, err := s.events.get(ctx)
	if err != nil {
		return event.NotSent(err)
	}
	errs := make([]error, len(outs))
	s.sendEvents(ctx, l, msgs, outs, errs)
	if slices.ContainsFunc(errs, func(err error) bool { return refusal(err) != nil || refusedWith(err, amqp091.NotFound) }) {
		s.sendSingly(ctx, msgs, outs, errs)
	}
	s.holdIfOutOfService(ctx, msgs, errs)
	for i, err := range errs {
		switch {
		case !errors.Is(err, errUnrouted):
		case outs[i].delayed():
			errs[i] = s.levelIsMissing(outs[i].exchange)
		default:
			errs[i] = event.NoSubscriber(msgs[i].Topic)
		}
	}
	return transport.JoinOutcomes(errs)
}

// sendSingly finds the message that the broker closed the channel over, which it does not name. Each
// unconfirmed one goes again by itself, on a lane that no other caller uses.
func (s *session) sendSingly(ctx context.Context, msgs []*transport.Message, outs []outgoing, errs []error) {
	private := &laneSlot{link: s.publishing, returned: s.events.returned}
	defer private.discard()
	stopped := map[string]bool{} // by key
	for i, before := range errs {
		if !errors.Is(before, transport.ErrUnavailable) || stopped[msgs[i].Key] {
			continue
		}
		switch err := private.sendOne(ctx, outs[i]); {
		case refusal(err) != nil:
			errs[i] = refusal(err)
		case refusedWith(err, amqp091.NotFound):
			errs[i], stopped[msgs[i].Key] = err, true
			s.exchangeIsMissing(outs[i].exchange, msgs[i].Topic)
		case errors.Is(err, transport.ErrUnavailable):
			if !transport.MayHaveArrived(before) {
				errs[i] = err
			}
			return
		default:
			errs[i] = err
		}
	}
}

func (s *session) exchangeIsMissing(name, topic string) {
	missing := fmt.Errorf("exchange %q does not exist", name)
	s.t.hub.Problem(missing)
	if s.t.cfg.Topology == Declare && !s.t.cfg.exchangeFor(topic).foreign() {
		s.exchangeIsGone(name)
	}
}
