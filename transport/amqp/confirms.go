package amqp

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/window"
)

const (
	// For this long after a nack, calls go one at a time. A queue that is full nacks all, and each call then asks why.
	nackMemory = time.Second

	// Confirms come out of order. A call that waits this long for one looks for those of its later messages.
	lookAhead = 5 * time.Millisecond
)

// sending is one call's messages on a lane.
type sending struct {
	*lane
	call     *window.Call
	outs     []outgoing
	errs     []error
	confirms []*amqp091.DeferredConfirmation // nil for a message that was not written
	ahead    *time.Ticker
	returns  uint64 // the connection's count before the call
}

// send writes all of outs, and only then waits for their confirms. It sets one outcome for each in errs.
//
// Its own bytes on their way and its own confirms are progress for ctx. Other traffic is not, once that is done.
func (l *lane) send(ctx context.Context, call *window.Call, outs []outgoing, errs []error) {
	watched := l.watches.add(outs)
	defer l.watches.remove(watched)
	s := sending{lane: l, call: call, outs: outs, errs: errs, confirms: make([]*amqp091.DeferredConfirmation, len(outs))}
	s.returns = l.link.frames.returns.Load()
	s.write(ctx)
	if at := l.nacked.Load(); at == nil || time.Since(*at) > nackMemory {
		call.Written()
	}
	s.await(ctx)
	sure := s.awaitReturns(ctx)
	for i, w := range watched {
		switch {
		case errs[i] != nil:
		case w.returned.Load():
			errs[i] = errUnrouted
		case !sure:
			errs[i] = event.MayArrive(event.Interrupted(ctx))
		}
	}
}

func (s *sending) write(ctx context.Context) {
	clear(s.errs)
	headers, socket := amqp091.Table{}, s.link.socket
	progress.Follow(ctx, socket.Sent)
	for i := range s.outs {
		out := &s.outs[i]
		if !out.step.May(&s.way) {
			s.errs[i] = window.ErrBehind
			continue
		}
		if !socket.AwaitRoom(ctx) {
			break
		}
		p := out.Publishing
		if out.event != nil {
			p = encode(out.event, headers)
		}
		confirm, err := s.ch.PublishWithDeferredConfirm(out.exchange, out.key, true, false, p)
		if err != nil {
			break
		}
		s.confirms[i] = confirm
		s.unanswered.Add(int64(len(p.Body)))
		out.step.Went(&s.way)
	}
	// A message that reaches no queue comes back whole, ahead of its confirm and of those that follow.
	progress.Follow(ctx, progress.Sum(socket.SoFar(), s.link.frames.nextBulk(int(s.unanswered.Load()))))
}

func (s *sending) await(ctx context.Context) {
	for i, confirm := range s.confirms {
		switch {
		case s.errs[i] != nil:
			continue
		case confirm == nil:
			s.errs[i] = event.NotSent(s.whyStopped(ctx))
			continue
		case !pace.Closed(confirm.Done()) && !s.awaitOne(ctx, i):
			s.errs[i] = event.MayArrive(event.Interrupted(ctx))
		case confirm.Acked():
			s.confirm(i)
		case s.ch.IsClosed(): // closing a channel fails its confirms just as a nack does
			s.errs[i] = event.MayArrive(s.whyStopped(ctx))
		default:
			s.errs[i] = errNacked
			s.nacked.Store(new(time.Now()))
		}
		s.unanswered.Add(-int64(s.outs[i].size()))
	}
	if s.ahead != nil {
		s.ahead.Stop()
	}
}

// confirm leaves out a message that must be routed, whose outcome is known only after awaitReturns.
func (s *sending) confirm(i int) {
	if !s.outs[i].mustRoute {
		s.outs[i].step.Confirm()
	}
}

// awaitOne waits for the answer to the i-th message, and meanwhile reports those that others have had.
func (s *sending) awaitOne(ctx context.Context, i int) bool {
	var ticks <-chan time.Time
	if s.call != nil && i < len(s.outs)-1 {
		if s.ahead == nil {
			s.ahead = time.NewTicker(lookAhead)
		}
		ticks = s.ahead.C
	}
	for news := i > 0; ; {
		if news && s.call != nil && s.awaitReturns(ctx) {
			s.call.Report()
		}
		select {
		case <-s.confirms[i].Done():
			progress.Note(ctx)
			return true
		case <-ctx.Done():
			return pace.Closed(s.confirms[i].Done())
		case <-ticks:
			news = s.confirmLater(i)
		}
	}
}

// confirmLater confirms the messages after the i-th that have been acked, and reports whether there are any.
func (s *sending) confirmLater(i int) (some bool) {
	for i++; i < len(s.confirms); i++ {
		if c := s.confirms[i]; c != nil && c.Acked() {
			s.confirm(i)
			some = true
		}
	}
	return some
}

// awaitReturns reports whether the returns of all messages that are confirmed by now have been noted. A return
// comes before its confirm.
func (s *sending) awaitReturns(ctx context.Context) bool {
	if s.link.frames.returns.Load() == s.returns || pace.Offer(s.barrier) {
		return true
	}
	select {
	case s.barrier <- struct{}{}:
	case <-s.ended:
	case <-ctx.Done():
		return false
	}
	return true
}
