package buffer

import (
	"fmt"
	"math"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// With a store, the queue is a window on the oldest events, of about this size.
const windowBytes = 4 * maxBatchBytes

var windowEvents = 4 * maxBatchEvents // tests make it small

// beyond returns the size of what is past the window. s may be nil.
func (s *spool) beyond() (events, bytes int) {
	if s == nil {
		return 0, 0
	}
	return s.spilled.Events + s.behind.len, s.spilled.Bytes + s.behind.bytes
}

// place puts a new event at the end of the order.
func (b *Buffer) place(e *entry) {
	b.lastSeq++
	e.seq = b.lastSeq
	s := b.spool
	if waiting, _ := s.beyond(); s != nil && (waiting > 0 || b.windowFull(1)) {
		e.behind = true
		s.behind.push(e)
		return
	}
	b.enterWindow(e)
}

func (b *Buffer) enterWindow(e *entry) {
	e.behind = false
	b.queue.push(e)
	if b.spool != nil {
		b.spool.loaded = e.seq
	}
	b.clock.lifetimePass = earlier(b.clock.lifetimePass, e.msg.ExpiresAt)
}

func (b *Buffer) windowFull(share int) bool {
	return b.queue.len >= windowEvents/share || b.queue.bytes >= windowBytes/share
}

func (b *Buffer) needsLoad() bool {
	waiting, _ := b.spool.beyond()
	return waiting > 0 && !b.windowFull(2)
}

// spoolBusy reports whether more events will soon be held in the window.
func (b *Buffer) spoolBusy() bool { return b.spool != nil && (b.spool.storing > 0 || b.needsLoad()) }

// load refills the window, merging stored events with those whose callers wait.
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
		if records, err = s.store.Read(after, windowEvents/2, windowBytes/2); err != nil {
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
		e := &entry{msg: r.Message, key: r.Message.Key, size: r.Message.Size(), seq: r.Seq, added: r.Added, stored: true, mayBeThere: r.Seq <= s.recovered}
		s.spilled.Events--
		s.spilled.Bytes -= e.size
		b.enterWindow(e)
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
	pace.Signal(b.wake)
	return nil
}

// moveUp brings the waiting events before seq into the window.
func (b *Buffer) moveUp(seq uint64, whileRoom bool) {
	for e := range b.spool.behind.all() {
		if e.seq > seq || whileRoom && b.windowFull(1) {
			return
		}
		b.spool.behind.remove(e)
		e.removed = false
		b.enterWindow(e)
	}
}
