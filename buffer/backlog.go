package buffer

import "time"

// Backlog describes the unconfirmed events at one moment: the buffered ones, and those whose Publish call
// still waits.
type Backlog struct {
	Events, Bytes int

	// Oldest is how long the oldest of them has been unconfirmed.
	Oldest time.Duration

	// Outage is why the buffer considers the broker unavailable, or nil.
	Outage error

	// Overdue says that Oldest is past [Config.Wait], so that Publish no longer waits for confirms.
	Overdue bool

	// CanHold says that during an outage another event could be buffered without dropping an earlier one.
	CanHold bool
}

// Backlog returns the present backlog.
func (b *Buffer) Backlog() Backlog {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	l := Backlog{Outage: b.outage, Overdue: b.overdue(now)}
	l.Events, l.Bytes = b.usage()
	if b.queue.head != nil {
		l.Oldest = now.Sub(b.queue.head.added)
	}
	events, bytes := b.taken()
	l.CanHold = b.reached && !b.finished && events < *b.cfg.Size && bytes+b.lastSize <= b.cfg.MaxBytes && !b.spool.failing()
	return l
}
