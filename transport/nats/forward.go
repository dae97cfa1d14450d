package nats

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	forwardBatch = 256

	// handBackTime bounds what a Close waits for the forwarder to give back the events that it holds.
	handBackTime = time.Second
)

// forwarder pulls a namespace's delayed events. It puts off those that are not yet due, by a delayed nak as for a retry,
// and moves the others to the stream of events: see due.go. A session has one, on a goroutine that Run waits for.
type forwarder struct {
	s *session

	inbox   string
	sub     *natsgo.Subscription // nil until there is a stream
	arrived chan *natsgo.Msg
	pulls   int
	held    []waitingEvent // pulled, and not yet answered

	reported time.Time // when a failure to forward last was
}

// forwardDelayed works until ctx ends, which must be by the time that the session does.
func (s *session) forwardDelayed(ctx context.Context) {
	f := &forwarder{s: s, inbox: s.t.inbox.private()}
	defer f.handBack()
	for failures := 0; ctx.Err() == nil; {
		var again <-chan time.Time
		switch err := f.serve(ctx); {
		case err == nil:
			failures = 0
			continue
		case errors.Is(err, natsgo.ErrPermissionViolation): // the server logs each denial, so only a publisher asks again
			if s.t.hadLater.Load() {
				s.t.noticeOnce(s.t.names.later(), fmt.Sprintf("this transport does not forward delayed events: %v", err))
			}
		case errors.Is(err, jetstream.ErrStreamNotFound), !s.t.hadLater.Load():
			failures, again = 0, time.After(checkInterval)
		default:
			if failures++; failures > 1 && ctx.Err() == nil && s.alive() { // the first may be an election
				s.t.hub.Problem(classify(fmt.Errorf("the delayed events in stream %q are not being forwarded: %w", s.t.names.later(), err)))
			}
			again = time.After(checkInterval)
		}
		select {
		case <-again:
		case <-s.later.wake:
		case <-ctx.Done():
		}
	}
}

// serve looks the stream and its consumer up, and forwards until it is time to look again.
func (f *forwarder) serve(ctx context.Context) error {
	s := f.s
	if s.t.hasReader.Load() && !s.declared.Load() { // a transport that only reads writes nothing
		return jetstream.ErrStreamNotFound
	}
	consumer, _, err := s.findLater(ctx, false)
	if err != nil {
		return err
	}
	if consumer.Paused {
		return fmt.Errorf("pause_until holds consumer %q for another %v", forwarderName, consumer.PauseRemaining.Round(time.Second))
	}
	if f.sub == nil {
		f.arrived = make(chan *natsgo.Msg, 4*forwardBatch) // with room for pulls that were taken for lost
		if f.sub, err = s.conn.ChanSubscribe(f.inbox+"*", f.arrived); err != nil {
			return err
		}
	}
	for began := time.Now(); err == nil && time.Since(began) < checkInterval; {
		err = f.pull(ctx, batchFor(consumer, forwardBatch))
	}
	return err
}

// pull asks for events, and deals with them as they come, until the server has no more to send for it.
func (f *forwarder) pull(ctx context.Context, batch int) error {
	s := f.s
	f.pulls++
	subject, reply := s.api+"CONSUMER.MSG.NEXT."+s.t.names.later()+"."+forwarderName, f.inbox+strconv.Itoa(f.pulls)
	waiting, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer s.whenOverdue(func() { fail(errNoAnswer) })()
	defer s.waiting.take(s.waiting.add(waiter{subject: subject, finish: func(_ uint64, err error) { fail(err) }}))
	room := minWindow // any one message fits, since it comes without its body
	if err := s.conn.PublishRequest(subject, reply, fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, batch, room, pullLifetime)); err != nil {
		return err
	}
	var status *natsgo.Msg
	for status == nil && batch > 0 && room > 0 { // the server sends no status for an exact fit
		came, err := f.receive(waiting)
		if err != nil {
			return err
		}
		for _, raw := range came {
			if f.hold(raw) {
				batch, room = batch-1, room-raw.Size()
			} else if raw.Subject == reply {
				status = raw
			}
		}
		if f.dispatch(ctx); ctx.Err() != nil {
			return reason(ctx)
		}
	}
	return f.ended(ctx, status)
}

// receive waits for a message, and returns all that have come. It fails only if there is none.
func (f *forwarder) receive(ctx context.Context) (came []*natsgo.Msg, err error) {
	if len(f.arrived) == 0 {
		select {
		case raw := <-f.arrived:
			came = append(came, raw)
		case <-ctx.Done():
			return nil, reason(ctx)
		}
	}
	for range len(f.arrived) {
		came = append(came, <-f.arrived)
	}
	return came, nil
}

// ended returns an error unless status is one with which a sound pull ends.
func (f *forwarder) ended(ctx context.Context, status *natsgo.Msg) error {
	if status == nil {
		return nil
	}
	switch code, why := status.Header.Get(statusHeader), status.Header.Get("Description"); {
	case code == statusExpired, why == statusTooLarge, why == "Batch Completed":
		return nil
	case strings.HasPrefix(why, "Exceeded MaxWaiting"): // enough others are forwarding
		pace.Sleep(ctx, checkInterval)
		return nil
	case code == statusNoResponders:
		return errors.New("the consumer is gone, or has no leader")
	default:
		return fmt.Errorf("the server ended a pull: %s %s", code, why)
	}
}

// handBack spares the events that a closing transport has pulled from waiting out AckTimeout. A program that
// publishes one and exits would often take it along.
func (f *forwarder) handBack() {
	s := f.s
	if f.sub == nil || f.sub.Drain() != nil || s.flush(s.ctx) != nil {
		return
	}
	for range len(f.arrived) {
		f.hold(<-f.arrived)
	}
	for _, w := range f.held {
		f.answer(w, nak)
	}
	_ = s.flush(s.ctx)
}
