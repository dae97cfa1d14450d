package nats

import (
	"cmp"
	"context"
	"errors"
	"slices"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/driver/halt"
	"github.com/holdfast/holdfast/transport"
)

// Publish implements [transport.Publisher]. Once the transport has connected, it never waits for a
// reconnect: during an outage it fails at once.
func (t *Transport) Publish(ctx context.Context, msgs ...*transport.Message) error {
	call := window.Join(ctx, t, &t.pipelining)
	admitted, errs := event.Admit(msgs, t.Capabilities())
	if !slices.Contains(errs, nil) {
		return transport.JoinOutcomes(errs)
	}
	outs := make([]outgoing, len(msgs))
	for i, m := range admitted {
		if outs[i].err, outs[i].done = errs[i], errs[i] != nil; errs[i] == nil {
			outs[i] = outgoing{event: m, key: m.Key, spare: copyHeadroom, step: call.Step(i)}
		}
	}
	s, err := t.loop.Current(ctx)
	if err == nil {
		err = s.route(ctx, outs)
	}
	if err != nil {
		for i := range errs {
			errs[i] = cmp.Or(errs[i], event.NotSent(err))
		}
		return transport.JoinOutcomes(errs)
	}
	s.routeDelayed(ctx, outs)
	if call != nil || s.batches.usable() && repeatsKey(outs) {
		s.stream(ctx, call, outs)
	}
	if call == nil {
		s.send(ctx, outs)
	}
	for i := range outs {
		if errs[i] = outs[i].err; outs[i].delayed {
			errs[i] = s.delayFailed(errs[i])
		}
	}
	return transport.JoinOutcomes(errs)
}

// route marks the events that go to a joined stream, and sees that the others have the namespace's. An error is the
// outcome of them all.
func (s *session) route(ctx context.Context, outs []outgoing) error {
	if len(s.t.cfg.Streams) == 0 && s.declared.Load() {
		return nil
	}
	for i := range outs {
		out := &outs[i]
		if out.done {
			continue
		}
		var err error
		if stream := s.t.joined.storing(out.event.Topic); stream != nil {
			out.joined, err = true, stream.checkPublish(out.event.Topic)
		} else if err = s.needStreams(ctx); err != nil && !errors.Is(err, natsgo.ErrPermissionViolation) {
			return event.Unavailable(err) // as at a connect, so that held events stay held
		}
		if err != nil {
			out.err, out.done = event.NotSent(classify(err)), true
		}
	}
	return nil
}

func repeatsKey(outs []outgoing) bool {
	seen := map[string]bool{}
	for i := range outs {
		if seen[outs[i].key] {
			return true
		}
		seen[outs[i].key] = true
	}
	return false
}

// store publishes one message, and returns its place in its stream.
func (s *session) store(ctx context.Context, msg *natsgo.Msg) (sequence uint64, err error) {
	outs := []outgoing{{msg: msg}}
	s.send(ctx, outs)
	return outs[0].sequence, outs[0].err
}

// outgoing is a message on its way to a stream, and then its outcome.
type outgoing struct {
	msg   *natsgo.Msg
	event *transport.Message // encoded as it is written, if msg is nil
	key   string
	spare int // bytes that it must leave of the server's limits
	step  *window.Step

	joined  bool // its topic is a subject of a joined stream
	delayed bool // it goes to the stream of delayed events

	next   *outgoing // of the same key
	waiter uint64    // not 0 while it is unconfirmed outside a batch
	batch  *batch    // not nil while it is unconfirmed in one
	place  uint64    // its sequence there
	done   bool
	unsure bool // an earlier attempt may have been stored

	sequence uint64
	err      error
}

// stream writes events in their order and without waiting, in the open batch where it can. One that could then pass
// an earlier one of its key is not written, and is left to the call's window or, if there is none, to send.
func (s *session) stream(ctx context.Context, call *window.Call, outs []outgoing) {
	p := s.newPipeline(ctx, call, len(outs))
	var within *batch // without a window, what is unconfirmed must be in one batch
	var err error
	needed := call == nil || s.batches.needed(outs)
	for i := 0; i < len(outs) && err == nil; i++ {
		out := &outs[i]
		for err == nil && p.inFlight == maxUnconfirmed {
			err = p.awaitConfirm(ctx)
		}
		if call == nil && out.delayed { // also if it has failed, since send then stops its key
			break
		}
		if err != nil || out.done {
			continue
		}
		batched := needed && !out.joined && !out.delayed && fitsBatch(out.event) && s.batches.usable()
		if call == nil && !batched {
			break
		}
		err = p.write(ctx, out, func(msg *natsgo.Msg) {
			if !batched && out.step.May(nil) {
				p.writeAlone(msg, out)
			} else if b := p.writeBatched(msg, out, batched, within); call == nil && b != nil {
				within = b
			}
		})
		if call == nil && isAgain(out.err) {
			break
		}
	}
	for call.Written(); err == nil && p.inFlight > 0; {
		err = p.awaitConfirm(ctx)
	}
	p.end(outs, err)
}

// send gives an outcome, by the time that ctx ends, to each of outs that has none or is to be sent again. Each key
// has one message unconfirmed at a time, while different keys overlap.
func (s *session) send(ctx context.Context, outs []outgoing) {
	if !slices.ContainsFunc(outs, func(out outgoing) bool { return !out.done || isAgain(out.err) }) {
		return
	}
	p := s.newPipeline(ctx, nil, len(outs))
	latest := make(map[string]*outgoing, len(outs))
	var stopped halt.Keys
	for i := range outs {
		out := &outs[i]
		if out.done && !isAgain(out.err) {
			if errors.Is(out.err, transport.ErrUnavailable) {
				stopped.Stop(out.key, out.err)
			}
			continue
		}
		out.unsure = transport.MayHaveArrived(out.err)
		if out.err, out.done = stopped.Err(out.key), stopped.Err(out.key) != nil; out.done {
			continue
		}
		if before := latest[out.key]; before != nil {
			before.next = out
		} else {
			p.ready = append(p.ready, out)
		}
		latest[out.key] = out
	}
	var err error
	for err == nil && (len(p.ready) > 0 || p.inFlight > 0) {
		if len(p.ready) == 0 || p.inFlight == maxUnconfirmed {
			err = p.awaitConfirm(ctx)
			continue
		}
		out := p.ready[0]
		p.ready = p.ready[1:]
		err = p.write(ctx, out, func(msg *natsgo.Msg) { p.writeAlone(msg, out) })
	}
	p.end(outs, err)
	for i := range outs {
		if out := &outs[i]; out.unsure && out.err != nil && !transport.MayHaveArrived(out.err) {
			out.err = event.AfterUnknown(out.err)
		}
	}
}
