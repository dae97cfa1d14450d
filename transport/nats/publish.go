package nats

import (
	"context"
	"errors"
	"strconv"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/driver/halt"
	"github.com/holdfast/holdfast/transport"
)

const (
	// maxUnconfirmed bounds the events of one call that are in flight.
	maxUnconfirmed = 512

	// A call looks at the link's window each time that it has this many bytes more to write.
	windowStep     = 32 << 10
	typicalHeaders = 256
)

// Publish implements [transport.Publisher]. Once the transport has connected, it never waits for a
// reconnect: during an outage it fails at once.
func (t *Transport) Publish(ctx context.Context, msgs ...*transport.Message) error {
	can := t.Capabilities()
	return event.Forward(ctx, transport.PublisherFunc(t.publish), msgs, func(m *transport.Message) (*transport.Message, error) {
		if err := can.Admit(m); err != nil {
			return nil, err
		}
		if m.ID == "" || m.Time.IsZero() {
			m = event.Stamp(new(*m))
		}
		return m, nil
	})
}

func (t *Transport) publish(ctx context.Context, msgs ...*transport.Message) error {
	s, err := t.loop.Current(ctx)
	if err != nil {
		return event.NotSent(err)
	}
	outs := make([]outgoing, len(msgs))
	for i, m := range msgs {
		outs[i] = outgoing{event: m, key: m.Key, spare: copyHeadroom}
	}
	s.send(ctx, outs)
	errs := make([]error, len(outs))
	for i := range outs {
		errs[i] = outs[i].err
	}
	return transport.JoinOutcomes(errs)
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

	next   *outgoing // of the same key
	waiter uint64    // not 0 once it is written
	done   bool

	sequence uint64
	err      error
}

type confirm struct {
	out      *outgoing
	sequence uint64
	err      error
}

// pipeline sends the messages of one call. JetStream can refuse a message and store the next, so each
// key has one unconfirmed at a time, while different keys overlap.
type pipeline struct {
	s        *session
	ready    []*outgoing
	confirms chan confirm // has room for all that are in flight
	inFlight int
	written  int // bytes, since it looked at the window
	scratch  encoder
}

// send gives each of outs its outcome by the time that ctx ends.
func (s *session) send(ctx context.Context, outs []outgoing) {
	p := pipeline{s: s, confirms: make(chan confirm, min(len(outs), maxUnconfirmed))}
	latest := make(map[string]*outgoing, len(outs))
	for i := range outs {
		out := &outs[i]
		if before := latest[out.key]; before != nil {
			before.next = out
		} else {
			p.ready = append(p.ready, out)
		}
		latest[out.key] = out
	}
	progress.Follow(ctx, s.moved) // other traffic cannot keep a lost call waiting, because run ends it
	err := p.run(ctx)
	if err == nil {
		return
	}
	for len(p.confirms) > 0 {
		p.finish(<-p.confirms)
	}
	for i := range outs {
		switch out := &outs[i]; {
		case out.done:
		case out.waiter == 0:
			out.err = event.NotSent(err)
		default:
			s.waiting.take(out.waiter)
			out.err = err
			if errors.Is(err, transport.ErrClosed) {
				out.err = event.MayArrive(err)
			}
		}
	}
}

func (p *pipeline) run(ctx context.Context) (err error) {
	for err == nil && (len(p.ready) > 0 || p.inFlight > 0) {
		if len(p.ready) > 0 && p.inFlight < maxUnconfirmed {
			err = p.writeNext(ctx)
		} else {
			err = p.awaitConfirm(ctx)
		}
	}
	return err
}

func (p *pipeline) writeNext(ctx context.Context) error {
	out := p.ready[0]
	msg := out.msg
	if msg == nil {
		msg = p.scratch.encode(p.s.t.names.subject(out.event), out.event)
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
	p.ready = p.ready[1:]
	p.write(out, msg)
	return nil
}

func (p *pipeline) awaitConfirm(ctx context.Context) error {
	if len(p.confirms) > 0 {
		p.finish(<-p.confirms)
		return nil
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

func (p *pipeline) write(out *outgoing, msg *natsgo.Msg) {
	if out.err = fits(msg, int(p.s.conn.MaxPayload()), out.spare); out.err != nil {
		p.advance(out)
		return
	}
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

func (p *pipeline) finish(c confirm) {
	p.inFlight--
	c.out.sequence, c.out.err = c.sequence, classify(c.err)
	p.advance(c.out)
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
