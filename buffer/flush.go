package buffer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// ErrDropped is returned by a Flush or Close that waited for an event which was then dropped.
var ErrDropped = errors.New("events were dropped")

// closeGrace is how long past its deadline Close waits for the last drops to be reported. The process
// usually ends next, and they would be lost without a word.
const closeGrace = 250 * time.Millisecond

// flush waits for the events up to lastSeq. The buffer's lock guards it.
type flush struct {
	lastSeq    uint64
	impatient  bool // it also ends at an outage
	unsent     bool // it ended with some of its events still held
	dropped    int
	firstCause error
	done       chan struct{}
}

func (f *flush) noteDrop(e *entry, cause error) {
	if e.Seq > f.lastSeq {
		return
	}
	if f.dropped++; f.dropped == 1 {
		f.firstCause = cause
	}
}

func (f *flush) result() error {
	if f.dropped == 0 && f.unsent && !f.impatient {
		return fmt.Errorf("%w with events still in the store", transport.ErrClosed)
	}
	return f.drops()
}

func (f *flush) drops() error {
	if f.dropped == 0 {
		return nil
	}
	return fmt.Errorf("%w (%d), the first because of: %w", ErrDropped, f.dropped, f.firstCause)
}

// Flush returns once nothing accepted so far is still buffered, and the drops so far have been reported. It
// returns [ErrDropped] if an event that it waited for was dropped. If ctx ends first, the events stay
// buffered.
func (b *Buffer) Flush(ctx context.Context) error {
	f := b.beginFlush(false)
	if pace.Wait(ctx, f.done) && pace.Wait(ctx, b.reports.caughtUp()) {
		return f.result()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.flushes, f)
	unfinished := fmt.Errorf("flush ended with %d events still buffered: %w", b.stats.Held, b.withOutage(event.Interrupted(ctx)))
	return errors.Join(unfinished, f.drops())
}

func (b *Buffer) beginFlush(impatient bool) *flush {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := &flush{lastSeq: b.lastSeq, impatient: impatient, done: make(chan struct{})}
	b.flushes[f] = struct{}{}
	b.finishFlushes()
	return f
}

func (b *Buffer) finishFlushes() {
	if len(b.flushes) == 0 {
		return
	}
	oldest := b.lastSeq + 1
	if b.queue.head != nil {
		oldest = b.queue.head.Seq
	} else if waiting, _ := b.spool.beyond(); waiting > 0 {
		oldest = b.spool.loaded + 1
	}
	for f := range b.flushes {
		if f.unsent = oldest <= f.lastSeq; !f.unsent || b.finished || f.impatient && b.outage != nil {
			close(f.done)
			delete(b.flushes, f)
		}
	}
}

// Close refuses new events and sends the buffered ones. What is left when ctx ends is dropped, and Close then
// takes up to 250 ms more to report it. It returns [ErrDropped] if an event that it waited for was dropped.
// Every call returns the same result.
//
// With a store nothing is dropped, and Close does not wait through an outage: what is left is sent by the
// next buffer that is given the store. Close closes the store.
func (b *Buffer) Close(ctx context.Context) error {
	return b.closer.Do(ctx, b.shutDown)
}

func (b *Buffer) shutDown(ctx context.Context) error {
	close(b.closing)
	f := b.beginFlush(b.spool != nil)
	pace.Wait(ctx, f.done)
	b.endEvents(fmt.Errorf("%w before the event was confirmed: %w", transport.ErrClosed, cmp.Or(ctx.Err(), errors.New("the broker is unavailable"))))
	sent := b.senders.stop()

	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		pace.Sleep(grace, closeGrace)
		cancel()
	})()
	pace.Wait(ctx, sent)
	pace.Wait(grace, b.reports.caughtUp())
	if b.spool == nil {
		return f.result()
	}
	// A confirm that came after the last commit would leave its event in the store, to be sent twice.
	brief, cancelBrief := context.WithTimeout(grace, closeGrace/2)
	defer cancelBrief()
	pace.Wait(brief, sent)
	if b.spool.stop(); !pace.Wait(grace, b.spool.done) {
		return errors.Join(f.result(), fmt.Errorf("the store is still closing: %w", ctx.Err()))
	}
	return errors.Join(f.result(), b.spool.err)
}

// endEvents gives up on each event that no store will keep.
func (b *Buffer) endEvents(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	cause = b.withOutage(cause)
	queues := []*queue{&b.queue}
	if b.spool != nil {
		b.releaseCallers()
		queues = append(queues, &b.spool.behind)
	}
	for _, q := range queues {
		for e := range q.all() {
			if !e.storing && !e.stored {
				b.giveUp(e, Closed, cause)
			}
		}
	}
	if b.finished = true; b.clock.stop != nil {
		b.clock.stop()
	}
	b.senders.wakeAt(time.Time{}, nil)
	b.finishFlushes()
}
