package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

// A delayed event waits in a work queue that no group reads. All transports of the namespace share that stream's one
// consumer, and forward from it: see forward.go. The first delayed publish makes the stream.

const (
	maxDeliverAfter = limits.NATSMaxDeliverAfter

	// maxWaiting is the max_msgs of a new stream. The server goes through all of a consumer's pending messages to
	// find those that are due, and again to save its state.
	maxWaiting = 100_000

	// forwarderName is the consumer's. It is a stored format.
	forwarderName = "forward"
)

// laterState is what a session knows of the stream of delayed events.
type laterState struct {
	looking chan struct{} // holds a token while the stream and its consumer are looked up or made
	ready   atomic.Bool   // they were there, and fit to publish to
	wake    chan struct{} // tells the forwarder that a publisher has found them
}

func isDelayed(m *transport.Message) bool {
	return !m.DeliverAt.IsZero() && time.Until(m.DeliverAt) > 0
}

// laterStream is what an existing stream must match. Its limits are the operator's to change.
func (t *Transport) laterStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: t.names.later(), Subjects: slotSubjects(t.names.later()), Replicas: t.cfg.Replicas,
		Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew,
	}
}

// routeDelayed marks the events that are not yet due, and fails them if they have nowhere to wait.
func (s *session) routeDelayed(ctx context.Context, outs []outgoing) {
	var refusal error
	for i := range outs {
		out := &outs[i]
		if out.done || !isDelayed(out.event) {
			continue
		}
		if out.delayed = true; out.joined { // a forwarder may know nothing of that stream
			out.err = fmt.Errorf("%w: DeliverAt is set, but topic %q belongs to one of Streams", transport.ErrUnsupported, out.event.Topic)
		} else {
			if refusal == nil {
				refusal = s.needLater(ctx)
			}
			out.err = refusal
		}
		if out.err != nil {
			out.err, out.done = event.NotSent(out.err), true
		}
	}
}

// needLater makes the stream and its consumer, unless they are known to be there.
func (s *session) needLater(ctx context.Context) error {
	if s.later.ready.Load() {
		return nil
	}
	_, unfit, err := s.findLater(ctx, true)
	switch {
	case err != nil:
		return s.t.delayError(err)
	case unfit != nil:
		return s.t.delayError(unfit)
	}
	pace.Signal(s.later.wake)
	return nil
}

// delayError is ErrUnsupported where the account has only what other events need. A denial would have the buffer
// hold the event, and all of its key behind it, until somebody grants the right.
func (t *Transport) delayError(err error) error {
	if errors.Is(err, natsgo.ErrPermissionViolation) || hasCode(err, codeMaxStreams) {
		return fmt.Errorf("%w: DeliverAt needs the stream %q, which the account may not make or use: %s", transport.ErrUnsupported, t.names.later(), err.Error())
	}
	return classify(fmt.Errorf("DeliverAt needs the stream %q: %w", t.names.later(), err))
}

// delayFailed returns the outcome of a delayed event that was written, and not stored.
func (s *session) delayFailed(err error) error {
	switch {
	case errors.Is(err, natsgo.ErrPermissionViolation):
		return event.NotSent(s.t.delayError(err))
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		s.later.ready.Store(false)
	}
	return err
}

// findLater returns the consumer, which it makes if need be, and the stream too if create is set. A stream with a
// refused setting is unfit for more events, but those that it has are still to be forwarded.
func (s *session) findLater(ctx context.Context, create bool) (consumer *jetstream.ConsumerInfo, unfit, err error) {
	select {
	case s.later.looking <- struct{}{}:
		defer func() { <-s.later.looking }()
	case <-ctx.Done():
		return nil, nil, reason(ctx)
	}
	want := s.t.laterStream()
	stream, err := s.findStream(ctx, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		s.later.ready.Store(false)
		if s.t.hadLater.Swap(false) {
			s.t.hub.Problem(fmt.Errorf("stream %q is gone, with the delayed events that it held", want.Name))
		}
		if create {
			stream, err = s.createLater(ctx)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	s.t.hadLater.Store(true)
	if consumer, err = s.declareForwarder(ctx); err != nil {
		s.later.ready.Store(false)
		return nil, nil, fmt.Errorf("consumer %q: %w", forwarderName, err)
	}
	got := stream.CachedInfo().Config
	s.review(got, want)
	unfit = s.t.names.checkStream(got, want)
	s.later.ready.Store(unfit == nil)
	return consumer, unfit, nil
}

// createLater gives the stream as many replicas as that of the events, which an operator may have made.
func (s *session) createLater(ctx context.Context) (jetstream.Stream, error) {
	events, err := s.findStream(ctx, s.t.names.events())
	if err != nil {
		return nil, err
	}
	want := s.t.laterStream()
	if want.MaxMsgs, want.MaxBytes = maxWaiting, s.t.cfg.MaxStreamBytes; want.Replicas == 0 {
		want.Replicas = events.CachedInfo().Config.Replicas
	}
	return s.createStream(ctx, want)
}

// declareForwarder replaces a consumer that somebody has edited. A work queue keeps its messages through that, and
// the new consumer also brings those that the old one had given up on.
func (s *session) declareForwarder(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	stream := s.t.names.later()
	info := new(jetstream.ConsumerInfo)
	switch err := s.call(ctx, "CONSUMER.INFO."+stream+"."+forwarderName, nil, info); {
	case errors.Is(err, jetstream.ErrConsumerNotFound):
	case err != nil:
		return nil, err
	default:
		faults := forwarderFaults(info.Config)
		if faults == nil {
			return info, nil
		}
		if err := s.deleteConsumer(ctx, stream, forwarderName); err != nil {
			return nil, err
		}
		s.t.hub.Notice(fmt.Sprintf("consumer %q of stream %q is made again, because of its %s", forwarderName, stream, strings.Join(faults, ", ")))
	}
	return s.putConsumer(ctx, stream, jetstream.ConsumerConfig{
		Durable: forwarderName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: s.t.cfg.AckTimeout,
		MaxAckPending: -1,   // each waiting event is pending
		HeadersOnly:   true, // a body crosses the link only when it is due
	})
}

// forwarderFaults names the settings that would leave events in the stream, or make them late.
func forwarderFaults(c jetstream.ConsumerConfig) (f findings) {
	f.add(c.MaxAckPending > 0, "max_ack_pending")
	f.add(c.MaxDeliver > 0, "max_deliver")
	f.add(len(c.BackOff) > 0, "backoff")
	f.add(c.FilterSubject != "" || len(c.FilterSubjects) > 0, "filter_subjects")
	f.add(!c.HeadersOnly, "headers_only")
	f.add(c.MaxRequestMaxBytes > 0, "max_bytes")
	f.add(c.MaxRequestExpires > 0 && c.MaxRequestExpires < pullLifetime, "max_expires")
	f.add(c.DeliverSubject != "", "deliver_subject")
	f.add(c.ReplayPolicy != jetstream.ReplayInstantPolicy, "replay_policy")
	f.add(c.PriorityPolicy != jetstream.PriorityPolicyNone, "priority_policy")
	return f
}
