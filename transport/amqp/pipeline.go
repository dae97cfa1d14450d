package amqp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

const (
	// declareTimeout is how long a set-up may make no progress.
	declareTimeout = 30 * time.Second

	// This many steps share a round trip. The broker's answer to the last of them is progress.
	stepsPerTrip = 256
)

// errPartly says that only optional steps were refused.
var errPartly = errors.New("some exchanges or bindings were refused")

// pipeline sends many steps in one round trip, on a channel of its own. It serves one goroutine.
type pipeline struct {
	session *session
	link    *link
	applied *stepSet // what need not be sent again

	ch     *amqp091.Channel // nil until it is needed
	closes chan *amqp091.Error
	idle   chan struct{} // closed when no call into ch is under way
}

// newPipeline returns a pipeline that has sent nothing. With a nil l, the caller sets the link before it sends.
func (s *session) newPipeline(l *link) *pipeline {
	return &pipeline{session: s, link: l, applied: new(stepSet)}
}

// stepSet holds the IDs of steps. It is safe for concurrent use.
type stepSet struct{ ids sync.Map }

func (s *stepSet) has(st step) bool {
	_, found := s.ids.Load(st.id)
	return found
}

func (s *stepSet) add(st step) { s.ids.Store(st.id, struct{}{}) }

// apply runs steps on l, and returns the first failure.
func (s *session) apply(ctx context.Context, l *link, steps []step) error {
	p := s.newPipeline(l)
	defer p.close()
	return p.apply(ctx, steps)
}

func (p *pipeline) apply(ctx context.Context, steps []step) error {
	p.session.noteDeclared(steps)
	ctx, cancel := p.link.patiently(ctx)
	defer cancel()
	return p.session.walk(p.due(steps), func(some []step) error {
		err := p.send(ctx, some)
		if err == nil {
			progress.Note(ctx)
			for _, s := range some {
				p.applied.add(s)
			}
		}
		return err
	})
}

// due returns the steps that are still to do, each once.
func (p *pipeline) due(steps []step) (due []step) {
	listed := map[string]bool{}
	for _, s := range steps {
		if !listed[s.id] && !p.applied.has(s) {
			listed[s.id], due = true, append(due, s)
		}
	}
	return due
}

// walk sends steps, as many at a time as it can. The broker closes the channel at the first that it refuses, and
// does not say which that was, so walk then sends fewer and fewer until it knows.
func (s *session) walk(steps []step, send func([]step) error) (partly error) {
	for size := stepsPerTrip; ; {
		if s.cannotCheck.Load() {
			steps = slices.DeleteFunc(steps, func(st step) bool { return st.passive })
		}
		if len(steps) == 0 {
			return partly
		}
		n := min(size, len(steps))
		err := send(steps[:n])
		switch first := steps[0]; {
		case err == nil:
			steps = steps[n:]
			continue
		case !refusesStep(err):
			return classify(err)
		case n > 1:
			size = (n + 1) / 2
			continue
		case first.passive && refusedWith(err, amqp091.AccessRefused):
			s.stopChecking(first)
		case first.optional && errors.Is(first.explain(err), transport.ErrPermanent):
			if partly == nil {
				partly = fmt.Errorf("%w: %w", errPartly, first.explain(err))
			}
			steps = slices.DeleteFunc(steps[1:], func(later step) bool { return first.kind == exchangeObject && later.name == first.name })
		default:
			return first.explain(err)
		}
		size = stepsPerTrip
	}
}

func refusesStep(err error) bool {
	codes := []int{amqp091.AccessRefused, amqp091.NotFound, amqp091.ResourceLocked, amqp091.PreconditionFailed}
	return slices.ContainsFunc(codes, func(code int) bool { return refusedWith(err, code) })
}

// stopChecking is for RabbitMQ 4.2.6 and 4.3.0, which want the configure right even for a passive declare.
func (s *session) stopChecking(denied step) {
	if !s.cannotCheck.Swap(true) {
		s.t.hub.Notice(fmt.Sprintf("the broker does not let this account check %s, so what Holdfast does not declare is taken to exist", denied.object))
	}
}

// send writes steps, and waits only for the answer to the last. It returns the client's own error.
func (p *pipeline) send(ctx context.Context, steps []step) error {
	if p.ch == nil {
		closes := make(chan *amqp091.Error, 1)
		ch, err := p.link.channel(ctx, func(ch *amqp091.Channel) error { ch.NotifyClose(closes); return nil })
		if err != nil {
			return err
		}
		p.ch, p.closes = ch, closes
	}
	var err error
	l, ch, closes, idle := p.link, p.ch, p.closes, make(chan struct{})
	p.idle = idle
	go func() {
		defer close(idle)
		if err = p.write(ch, steps); err != nil && ch.IsClosed() {
			err = closeCause(<-closes)
		}
		err = l.explain(err)
	}()
	if !pace.Wait(ctx, idle) {
		p.close()
		return event.Interrupted(ctx)
	}
	if err != nil {
		p.close()
	}
	return err
}

func (p *pipeline) write(ch *amqp091.Channel, steps []step) (err error) {
	last := len(steps) - 1
	// If a refusal came back meanwhile, the client could write a step after its close-ok, and the broker would
	// close the whole connection for that.
	p.link.socket.Together(func() {
		for i := 0; i < last && err == nil; i++ {
			err = steps[i].send(ch, true)
		}
	})
	if err != nil {
		return err
	}
	return steps[last].send(ch, false)
}

// close frees the channel in the background. The pipeline may be used again.
func (p *pipeline) close() {
	if ch, idle := p.ch, p.idle; ch != nil {
		p.ch = nil
		go func() {
			<-idle
			_ = ch.Close()
		}()
	}
}

// patiently returns a context for a set-up on l. On a thin link its answers wait behind bodies, so it lasts
// while those move. Heartbeats are too small to count.
func (l *link) patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := progress.WithTimeout(ctx, declareTimeout)
	progress.Follow(ctx, func() uint64 { return (l.socket.Received() + l.socket.Sent()) >> 16 })
	return ctx, cancel
}
