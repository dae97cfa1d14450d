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
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/driver/halt"
	"github.com/holdfast/holdfast/transport"
)

// Publish implements [transport.Publisher]. Once the transport has connected, it never waits for a
// reconnect: during an outage it fails at once.
func (t *Transport) Publish(ctx context.Context, msgs ...*transport.Message) error {
	call := window.Join(ctx, t, channelOrder{})
	admitted, errs := event.Admit(msgs, t.can)
	if !slices.Contains(errs, nil) {
		return transport.JoinOutcomes(errs)
	}
	defer t.loop.Hold()()
	s, down := t.session(ctx)
	outs := make([]outgoing, 0, len(msgs))
	var stopped halt.Keys
	for i, m := range admitted {
		if errs[i] = cmp.Or(errs[i], down); errs[i] != nil {
			continue
		}
		if errs[i] = stopped.Err(m.Key); errs[i] != nil {
			continue
		}
		out, err := s.address(ctx, m)
		switch errs[i] = err; {
		case err == nil:
			out.step = call.Step(i)
			outs = append(outs, out)
		case errors.Is(err, transport.ErrUnavailable):
			errs[i] = event.NotSent(err)
			stopped.Stop(m.Key, errs[i])
		}
	}
	withRest(admitted, errs, func(ready []*transport.Message, errs []error) { s.send(ctx, call, ready, outs, errs) })
	return transport.JoinOutcomes(errs)
}

// channelOrder is the rule of a channel, which keeps the order but may store a message after one that it nacked.
type channelOrder struct{}

func (channelOrder) Order(_, _ *transport.Message) window.Order { return window.Kept }

// withRest has send give an outcome to each of msgs that has none in errs yet.
func withRest(msgs []*transport.Message, errs []error, send func([]*transport.Message, []error)) {
	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		send(msgs, errs)
		return
	}
	var rest []*transport.Message
	var places []int
	for i, m := range msgs {
		if errs[i] == nil {
			rest, places = append(rest, m), append(places, i)
		}
	}
	if len(rest) == 0 {
		return
	}
	outcomes := make([]error, len(rest))
	send(rest, outcomes)
	for j, i := range places {
		errs[i] = outcomes[j]
	}
}

// check refuses what would make the broker close the channel, or be misread on arrival.
func (t *Transport) check(m *transport.Message) error {
	if len(m.Body) > t.cfg.MaxBodyBytes {
		return fmt.Errorf("%w: the body is %d bytes; MaxBodyBytes is %d; send a smaller body, or raise MaxBodyBytes and the broker's max_message_size", transport.ErrPermanent, len(m.Body), t.cfg.MaxBodyBytes)
	}
	for name := range m.Headers {
		if reserved(name) {
			return fmt.Errorf("%w: the header name %q is reserved on RabbitMQ; use another name", transport.ErrPermanent, name)
		}
	}
	delayed := !m.DeliverAt.IsZero() && time.Until(m.DeliverAt) > 0
	switch e := t.cfg.exchangeFor(m.Topic); {
	case len(e.Name) > maxShortString:
		return fmt.Errorf("%w: the exchange name %q is over %d bytes", transport.ErrPermanent, e.Name, maxShortString)
	case delayed && t.cfg.Topology != Declare:
		// Without its binding, which cannot be checked, the event would be confirmed and then lost.
		return fmt.Errorf("%w: DeliverAt needs queues and a binding to be declared, but Topology is %q; set Topology to Declare", transport.ErrUnsupported, t.cfg.Topology)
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
	if header == "" && !delayed && !out.mustRoute && !s.t.cfg.spellsVersion(m) {
		out.event = m
	} else if out.Publishing = s.t.cfg.encode(m); header != "" {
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
		return fmt.Errorf("%w: the headers take %d bytes; the broker's frame_max leaves room for %d; send smaller headers, or raise frame_max", transport.ErrPermanent, size, room)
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

// send publishes outs, which are msgs encoded, and sets their outcomes in errs.
func (s *session) send(ctx context.Context, call *window.Call, msgs []*transport.Message, outs []outgoing, errs []error) {
	l, err := s.events.get(ctx)
	if err != nil {
		for i := range errs {
			errs[i] = event.NotSent(err)
		}
		return
	}
	s.sendEvents(ctx, call, l, msgs, outs, errs)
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
}

// sendSingly finds the message that the broker closed the channel over, which it does not name. Each
// unconfirmed one goes again by itself, on a lane that no other caller uses.
func (s *session) sendSingly(ctx context.Context, msgs []*transport.Message, outs []outgoing, errs []error) {
	returnFollowers(msgs, outs, errs)
	if s.inquiring.Acquire(ctx, 1) != nil {
		return
	}
	defer s.inquiring.Release(1)
	private := &laneSlot{link: s.publishing, returned: s.events.returned}
	defer private.discard()
	stopped := map[string]bool{} // by key
	for i, before := range errs {
		if !errors.Is(before, transport.ErrUnavailable) || errors.Is(before, window.ErrAgain) || stopped[msgs[i].Key] {
			continue
		}
		out := outs[i]
		out.step = nil // the call's own order is kept here
		switch err := private.sendOne(ctx, out); {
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

// returnFollowers hands back to their window the messages that must not go singly: those of a key that has an
// unconfirmed one in an earlier call, or one that has been handed back already.
func returnFollowers(msgs []*transport.Message, outs []outgoing, errs []error) {
	follows := map[string]bool{} // by key
	for i, m := range msgs {
		if _, seen := follows[m.Key]; !seen {
			follows[m.Key] = !outs[i].step.May(nil)
		}
		switch {
		case errors.Is(errs[i], window.ErrAgain):
			follows[m.Key] = true
		case !follows[m.Key] || !errors.Is(errs[i], transport.ErrUnavailable):
		case transport.MayHaveArrived(errs[i]):
			errs[i] = window.ErrAgain
		default:
			errs[i] = window.ErrBehind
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
