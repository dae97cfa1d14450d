package nats

import (
	"context"
	"errors"
	"strconv"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/driver/halt"
	"github.com/holdfast/holdfast/transport"
)

const (
	// maxUnconfirmed bounds the events of one call that are in flight.
	maxUnconfirmed = 1024

	// A call looks at the link's window each time that it has this many bytes more to write.
	windowStep     = 32 << 10
	typicalHeaders = 256
)

type confirm struct {
	out      *outgoing
	sequence uint64
	err      error
}

// pipeline writes the messages of one call, and takes their confirms.
type pipeline struct {
	s        *session
	call     *window.Call
	ready    []*outgoing  // those whose key has none unconfirmed
	confirms chan confirm // has room for all that are in flight
	inFlight int
	news     bool // there are confirms that call has not heard of
	written  int  // bytes, since it looked at the window
	scratch  encoder
}

func (s *session) newPipeline(ctx context.Context, call *window.Call, messages int) *pipeline {
	progress.Follow(ctx, s.moved) // other traffic cannot keep a lost call waiting, because awaitConfirm ends it
	return &pipeline{s: s, call: call, confirms: make(chan confirm, min(messages, maxUnconfirmed))}
}

// write encodes out, waits until the link has room, and has put write it. An error ends the call.
func (p *pipeline) write(ctx context.Context, out *outgoing, put func(*natsgo.Msg)) error {
	msg := out.msg
	switch {
	case out.joined:
		msg = p.scratch.encodeEvent(out.event.Topic, out.event)
	case out.delayed:
		msg = p.scratch.encodeEvent(p.s.t.names.laterSubject(out.event), out.event)
	case msg == nil:
		msg = p.scratch.encodeEvent(p.s.t.names.subject(out.event), out.event)
	}
	if p.written += len(msg.Data) + typicalHeaders; p.written > windowStep {
		done, ok := p.s.awaitWindow(ctx)
		if !ok {
			return event.Interrupted(ctx)
		}
		defer done()
		p.written = 0
	}
	if !p.s.socket.AwaitRoom(ctx) {
		return event.Interrupted(ctx)
	}
	if p.s.ctx.Err() != nil {
		return context.Cause(p.s.ctx)
	}
	if out.err = fits(msg, int(p.s.conn.MaxPayload()), out.spare); out.err != nil {
		p.advance(out)
	} else {
		put(msg)
	}
	return nil
}

func (p *pipeline) writeAlone(msg *natsgo.Msg, out *outgoing) {
	confirms := p.confirms
	out.waiter = p.s.waiting.add(waiter{subject: msg.Subject, finish: func(sequence uint64, err error) {
		confirms <- confirm{out, sequence, err}
	}})
	p.inFlight++
	msg.Reply = p.s.inbox + strconv.FormatUint(out.waiter, 10)
	if err := p.s.conn.PublishMsg(msg); err != nil {
		if w, ok := p.s.waiting.take(out.waiter); ok {
			w.finish(0, event.NotSent(err))
		}
	}
}

// writeBatched is [session.writeBatched] if that is allowed. Where out is not written, it is to be sent again.
func (p *pipeline) writeBatched(msg *natsgo.Msg, out *outgoing, allowed bool, within *batch) (b *batch) {
	if allowed {
		b = p.s.writeBatched(msg, out, within, p.confirms)
	}
	if b == nil {
		out.err, out.done = window.ErrBehind, true
	} else {
		p.inFlight++
	}
	return b
}

func (p *pipeline) awaitConfirm(ctx context.Context) error {
	if len(p.confirms) > 0 {
		p.finish(<-p.confirms)
		return nil
	}
	if p.news {
		p.news = false
		p.call.Report()
	}
	overdue := make(chan struct{})
	defer p.s.whenOverdue(func() { close(overdue) })()
	select {
	case c := <-p.confirms:
		p.finish(c)
		return nil
	case <-overdue:
		pace.Signal(p.s.doubt)
		return event.Unavailable(errNoAnswer)
	case <-p.s.ctx.Done():
		return context.Cause(p.s.ctx)
	case <-ctx.Done():
		return event.Interrupted(ctx)
	}
}

func (p *pipeline) finish(c confirm) {
	p.inFlight--
	out := c.out
	if out.sequence, out.err, out.waiter, out.batch = c.sequence, classify(c.err), 0, nil; out.err == nil {
		out.step.Confirm()
		p.news = true
	}
	p.advance(out)
}

// advance lets the next message of out's key go, unless out is to be sent again before it.
func (p *pipeline) advance(out *outgoing) {
	out.done = true
	if out.next == nil {
		return
	}
	if !errors.Is(out.err, transport.ErrUnavailable) {
		p.ready = append(p.ready, out.next)
		return
	}
	err := halt.Behind(out.err)
	for later := out.next; later != nil; later = later.next {
		later.done, later.err = true, err
	}
}

// end gives err, if there is one, to each of outs that has no outcome.
func (p *pipeline) end(outs []outgoing, err error) {
	if err == nil {
		return
	}
	for len(p.confirms) > 0 {
		p.finish(<-p.confirms)
	}
	unknown := err
	if errors.Is(err, transport.ErrClosed) {
		unknown = event.MayArrive(err)
	}
	for i := range outs {
		out := &outs[i]
		switch {
		case out.done:
		case out.batch != nil:
			p.s.batches.abandon(out, errors.Is(err, errNoAnswer))
			out.err = unknown
		case out.waiter != 0:
			p.s.waiting.take(out.waiter)
			out.err = unknown
		default:
			out.err = event.NotSent(err)
		}
		out.done = true
	}
}
