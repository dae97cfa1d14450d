package buffer

import (
	"fmt"
	"math"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// With a store, the queue has only the oldest events, up to about this size.
const loadedBytes = 4 * maxBatchBytes

var loadedEvents = 4 * maxBatchEvents // tests make it small

// beyond returns the size of what is past the queue. s may be nil.
func (s *spool) beyond() (events, bytes int) {
	if s == nil {
		return 0, 0
	}
	return s.spilled.Events + s.behind.len, s.spilled.Bytes + s.behind.bytes
}

// place puts a new event at the end of the order.
func (b *Buffer) place(e *entry) {
	b.lastSeq++
	e.Seq = b.lastSeq
	s := b.spool
	if waiting, _ := s.beyond(); s != nil && (waiting > 0 || b.queueFull(1)) {
		e.behind = true
		s.behind.push(e)
		return
	}
	b.enterQueue(e)
}

func (b *Buffer) enterQueue(e *entry) {
	e.behind = false
	if b.queue.push(e); b.unsent == nil {
		b.unsent = e
	}
	if b.spool != nil {
		b.spool.loaded = e.Seq
	}
	b.clock.lifetimePass = earlier(b.clock.lifetimePass, e.Msg.ExpiresAt)
}

func (b *Buffer) queueFull(share int) bool {
	return b.queue.len >= loadedEvents/share || b.queue.bytes >= loadedBytes/share
}

func (b *Buffer) needsLoad() bool {
	waiting, _ := b.spool.beyond()
	return waiting > 0 && !b.queueFull(2)
}

// spoolBusy reports whether more events will soon be held in the queue.
func (b *Buffer) spoolBusy() bool { return b.spool != nil && (b.spool.storing > 0 || b.needsLoad()) }

// load refills the queue, merging stored events with those whose callers wait.
func (b *Buffer) load() error {
	s := b.spool
	b.mu.Lock()
	needed, stored, after := b.needsLoad(), s.spilled.Events > 0, s.loaded
	b.mu.Unlock()
	if !needed {
		return nil
	}
	var records []Record
	if stored {
		var err error
		if records, err = s.store.Read(after, loadedEvents/2, loadedBytes/2); err != nil {
			return err
		}
		if len(records) == 0 {
			return fmt.Errorf("the events after number %d are missing", after)
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range records {
		b.moveUp(r.Seq, false)
		if s.loaded = r.Seq; s.ghosts[r.Seq] {
			continue
		}
		// An earlier process may have sent it, and died before the confirm.
		e := &entry{Event: eventOf(r.Message), added: r.Added, stored: true, mayBeThere: r.Seq <= s.recovered}
		e.Seq = r.Seq
		s.spilled.Events--
		s.spilled.Bytes -= e.Size
		b.enterQueue(e)
	}
	if s.spilled.Events == 0 {
		b.moveUp(math.MaxUint64, true)
	}
	if b.needsLoad() {
		pace.Signal(s.wake)
	}
	b.setTimer()
	b.announceRoom()
	b.finishFlushes()
	b.wake()
	return nil
}

// moveUp brings the waiting events before seq into the queue.
func (b *Buffer) moveUp(seq uint64, whileRoom bool) {
	for e := range b.spool.behind.all() {
		if e.Seq > seq || whileRoom && b.queueFull(1) {
			return
		}
		b.spool.behind.remove(e)
		b.enterQueue(e)
	}
}
