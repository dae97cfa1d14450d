package buffer

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

const copiedAtOnce = 64

type confirmedKey struct{}

// Confirmed returns a context whose publishes return nil only when the broker has confirmed them.
// They keep their place in the order and wait through an outage, up to [Config.MaxAge]. They are
// never dropped to make room, and drop no other event.
func Confirmed(ctx context.Context) context.Context {
	return context.WithValue(ctx, confirmedKey{}, confirmedKey{})
}

// call is one Publish call. The buffer's lock guards it.
type call struct {
	confirmedOnly bool
	relayed       *window.Call  // nil unless it is part of the window of an outbox's relay
	confirms      chan struct{} // holds a token when there are some that relayed has not heard of
	entries       []entry
	errs          []error       // nil until one fails
	copied        int           // how many of entries have their own message
	added         int           // how many of entries have been queued or refused
	released      int           // how many of entries releaseCallers has been over
	open          int           // how many of entries have no outcome yet
	done          chan struct{} // closed when open reaches 0; nil if it did so before the caller had to wait
}

// Publish queues copies of msgs and, while the broker is connected and confirms within [Config.Wait], returns
// its answer. Otherwise it returns nil, and the events are buffered.
//
// An event that fails is not sent later; [transport.MayHaveArrived] tells whether an attempt already made may
// have got through. An invalid event fails alone.
func (b *Buffer) Publish(ctx context.Context, msgs ...*transport.Message) error {
	if len(msgs) > 0 && ctx.Err() != nil {
		return event.NotSent(event.Unavailable(fmt.Errorf("%w: %w", event.ErrLate, ctx.Err())))
	}
	if *b.cfg.Size == 0 {
		return verdict.Excused(ctx, event.Forward(ctx, transport.PublisherFunc(b.passThrough), msgs, event.Prepare))
	}
	return verdict.Excused(ctx, event.Forward(ctx, transport.PublisherFunc(b.enqueue), msgs, b.vet))
}

// vet leaves the copying to enqueue.
func (b *Buffer) vet(m *transport.Message) (*transport.Message, error) {
	if err := m.Validate(); err != nil {
		return nil, err
	}
	if m.ID == "" || m.Time.IsZero() {
		m = event.Stamp(new(*m))
	}
	if err := packing.Admit(m); err != nil {
		return nil, err
	}
	if m.Size() > b.cfg.MaxBytes {
		return nil, fmt.Errorf("%w: the event is %d bytes; the buffer's MaxBytes is %d; raise it, or send a smaller event", transport.ErrPermanent, m.Size(), b.cfg.MaxBytes)
	}
	return m, nil
}

func (b *Buffer) passThrough(ctx context.Context, msgs ...*transport.Message) error {
	if pace.Closed(b.closing) {
		return event.ErrClosed
	}
	result := b.next.Publish(ctx, msgs...)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, err := range transport.Outcomes(result, len(msgs)) {
		if err == nil {
			b.stats.Accepted++
			b.stats.Confirmed++
		}
	}
	return result
}

func (b *Buffer) enqueue(ctx context.Context, msgs ...*transport.Message) error {
	c := &call{
		confirmedOnly: ctx.Value(confirmedKey{}) != nil,
		entries:       make([]entry, len(msgs)), open: len(msgs),
	}
	for i, m := range msgs {
		c.entries[i] = entry{Event: eventOf(m), call: c, index: i}
	}
	if c.confirmedOnly {
		if err := b.joinRelay(ctx, c, msgs); err != nil {
			return err
		}
		progress.Follow(ctx, b.headway(c))
	}
	c.copyMore()
	if !pace.Offer(b.turn) {
		select {
		case b.turn <- struct{}{}:
		case <-ctx.Done():
			return event.NotSent(event.Interrupted(ctx))
		}
	}
	b.addAll(ctx, c)
	<-b.turn
	if c.relayed != nil {
		c.informRelay(ctx)
	}
	if c.done != nil && !pace.Wait(ctx, c.done) {
		b.withdraw(c, event.Interrupted(ctx))
	}
	return transport.JoinOutcomes(c.errs)
}

// addAll queues the events of c as room allows. Once one is refused so are the rest, so that a caller
// who sends them again keeps their order.
func (b *Buffer) addAll(ctx context.Context, c *call) {
	keepingUp := b.reports.keepUp(ctx, b.cfg.Wait)
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.wake()
	for c.added < len(c.entries) {
		e := &c.entries[c.added]
		b.lastSize = e.Size
		events, bytes := b.taken()
		excess := bytes + e.Size - b.cfg.MaxBytes
		switch {
		case pace.Closed(b.closing):
			b.refuseRest(c, transport.ErrClosed)
		case ctx.Err() != nil:
			b.refuseRest(c, event.Interrupted(ctx))
		case !keepingUp:
			b.refuseRest(c, fmt.Errorf("%w of drops that OnDrop or the logger has not finished reporting; make sure that neither blocks", ErrFull))
		case c.added == c.copied:
			b.copyUnlocked(c)
		case c.relayed != nil:
			b.addGuest(e)
		case events < *b.cfg.Size && excess <= 0:
			b.add(e)
		case b.outage == nil || b.cfg.WhenFull == Block:
			b.awaitRoom(ctx)
		case b.cfg.WhenFull == Reject || c.confirmedOnly:
			b.refuseRest(c, b.withOutage(ErrFull))
		case b.dropOldest(excess):
		case b.spoolBusy():
			b.awaitRoom(ctx)
		default:
			b.refuseRest(c, b.withOutage(ErrFull))
		}
	}
	if c.open > 0 {
		c.done = make(chan struct{})
	}
}

// copyMore copies the next few messages, so that the broker can start on a large call before all of it is copied.
func (c *call) copyMore() {
	for end := min(c.copied+copiedAtOnce, len(c.entries)); c.copied < end; c.copied++ {
		e := &c.entries[c.copied]
		e.Msg = e.Msg.Clone()
	}
}

func (b *Buffer) copyUnlocked(c *call) {
	if b.senders.overlapping {
		b.wake()
	}
	b.mu.Unlock()
	defer b.mu.Lock()
	c.copyMore()
}

func (b *Buffer) refuseRest(c *call, cause error) {
	cause = event.NotSent(cause)
	for ; c.added < len(c.entries); c.added++ {
		b.answer(&c.entries[c.added], cause)
	}
}

func (b *Buffer) add(e *entry) {
	c := e.call
	c.added++
	e.added = time.Now()
	b.place(e)
	switch {
	case c.confirmedOnly:
	case b.reached && (b.cfg.Async || b.outage != nil || b.overdue(e.added)):
		b.release(e)
	default:
		b.awaited[c] = struct{}{}
	}
	b.setTimer()
}

// overdue reports whether the oldest event has been unconfirmed for longer than callers wait.
func (b *Buffer) overdue(now time.Time) bool {
	return b.queue.head != nil && now.Sub(b.queue.head.added) >= b.cfg.Wait
}

// awaitRoom lets go of the lock until an event leaves the queue or the broker's state changes.
func (b *Buffer) awaitRoom(ctx context.Context) {
	made := make(chan struct{})
	b.roomMade = made
	b.wake()
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-made:
	case <-ctx.Done():
	case <-b.closing:
	}
}

func (b *Buffer) announceRoom() {
	if b.roomMade != nil {
		close(b.roomMade)
		b.roomMade = nil
	}
}

// dropOldest drops the oldest held events, at least one, to free excess bytes. It drops none if the
// events that cannot be dropped would leave too little room anyway.
func (b *Buffer) dropOldest(excess int) bool {
	var oldest []*entry
	for e := range b.queue.all() {
		if e.call != nil {
			continue
		}
		oldest = append(oldest, e)
		if excess -= e.Size; excess <= 0 {
			for _, e := range oldest {
				b.giveUp(e, Overflowed, b.withOutage(ErrFull))
			}
			return true
		}
	}
	return false
}

// withdraw takes back the events of a caller that has stopped waiting.
func (b *Buffer) withdraw(c *call, cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failRest(c, b.withOutage(cause))
}

// failRest fails all of c that has no outcome yet, so that a caller who sends it again keeps the order.
func (b *Buffer) failRest(c *call, cause error) {
	b.refuseRest(c, cause)
	for i := range c.entries {
		if e := &c.entries[i]; e.call != nil {
			b.giveUp(e, "", cause)
		}
	}
}

// releaseCallers unblocks waiting Publish calls, except the confirmed-only ones. Their events stay buffered.
func (b *Buffer) releaseCallers() {
	for c := range b.awaited {
		for ; c.released < c.added; c.released++ {
			if e := &c.entries[c.released]; e.call != nil {
				b.release(e)
			}
		}
	}
	clear(b.awaited)
}
