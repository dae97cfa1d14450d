package buffer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// spool is the part of a buffer that uses its store. An event is written only when it is to be held, so one
// that is confirmed promptly never touches the disk. One goroutine does all the store's work, and commits
// whatever gathered during the last commit. The buffer's lock guards the fields.
type spool struct {
	store Store
	wake  chan struct{}
	stop  context.CancelFunc
	done  chan struct{}
	err   error // of the last commit and of closing; set before done

	recovered uint64 // the last seq of an earlier process
	loaded    uint64 // events up to this seq are in the queue or gone
	behind    queue  // events past the queue whose callers still wait
	spilled   Contents

	refused bool // the last commit that added events failed, and the broker has not answered since

	toStore  []*entry
	storing  int // entries in toStore or being written
	toRemove []uint64
	dropped  []uint64        // removed only once reported, so that a crash cannot hide a drop
	ghosts   map[uint64]bool // records past the queue whose events have ended
}

func (b *Buffer) startSpool() {
	had := b.cfg.Store.Contents()
	ctx, stop := context.WithCancel(context.Background())
	b.spool = &spool{
		store: b.cfg.Store, wake: make(chan struct{}, 1), stop: stop, done: make(chan struct{}),
		recovered: had.LastSeq, spilled: had, ghosts: map[uint64]bool{},
	}
	b.lastSeq, b.stats.Accepted, b.stats.Held = had.LastSeq, int64(had.Events), int64(had.Events)
	go b.runSpool(ctx)
}

// failing reports whether the store has stopped taking events. s may be nil.
func (s *spool) failing() bool { return s != nil && s.refused }

// release lets e's caller go, once e is safe.
func (b *Buffer) release(e *entry) {
	switch s := b.spool; {
	case s == nil:
		b.hold(e)
	case !e.storing:
		e.storing = true
		s.storing++
		s.toStore = append(s.toStore, e)
		pace.Signal(s.wake)
	}
}

// leave takes e, which has ended, out of the queue and the store.
func (b *Buffer) leave(e *entry, dropped bool) {
	s := b.spool
	if e.behind {
		s.behind.remove(e)
		return
	}
	if b.unsent == e {
		b.unsent = e.next
	}
	b.queue.remove(e)
	switch {
	case s == nil:
		return
	case e.stored && dropped:
		s.dropped = append(s.dropped, e.Seq)
	case e.stored:
		s.toRemove = append(s.toRemove, e.Seq)
	case !b.needsLoad():
		return
	}
	pace.Signal(s.wake)
}

func (b *Buffer) runSpool(ctx context.Context) {
	s, pauses := b.spool, pace.Backoff()
	defer close(s.done)
	var unreported []uint64
	var reported <-chan struct{}
	for {
		last := ctx.Err() != nil
		b.mu.Lock()
		for range 2 { // a second time, for drops that were reported before this turn
			if pace.Closed(reported) {
				s.toRemove, unreported, reported = append(s.toRemove, unreported...), nil, nil
			}
			if reported == nil && len(s.dropped) > 0 {
				unreported, s.dropped, reported = s.dropped, nil, b.reports.caughtUp()
			}
		}
		b.mu.Unlock()

		err := b.commit()
		if last {
			if err == nil {
				err = b.commit() // of the events that ended while they were being written
			}
			s.err = errors.Join(err, s.store.Close())
			return
		}
		var again <-chan time.Time
		if err = errors.Join(err, b.load()); err == nil {
			pauses.Reset()
		} else {
			b.reports.warn("holdfast: the buffer's store failed", "error", err)
			again = time.After(pauses.NextBackOff())
		}
		select {
		case <-s.wake:
		case <-reported:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (b *Buffer) commit() error {
	s := b.spool
	b.mu.Lock()
	taken, remove := len(s.toStore), s.toRemove
	entries := slices.DeleteFunc(s.toStore, func(e *entry) bool { return e.Ended })
	s.toStore, s.toRemove = nil, nil
	add := make([]Record, len(entries))
	for i, e := range entries {
		add[i] = Record{Seq: e.Seq, Added: e.added, Message: e.Msg}
	}
	b.mu.Unlock()

	var err, removeErr error
	if len(add)+len(remove) > 0 {
		err = s.store.Commit(add, remove)
	}
	if removeErr = err; err != nil && len(add) > 0 && len(remove) > 0 {
		removeErr = s.store.Commit(nil, remove) // on a full disk, this is what makes room
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	s.storing -= taken
	if len(add) > 0 {
		s.refused = err != nil
	}
	if removeErr != nil {
		s.toRemove = append(s.toRemove, remove...)
	} else if len(s.ghosts) > 0 {
		for _, seq := range remove {
			delete(s.ghosts, seq)
		}
	}
	for _, e := range entries {
		b.written(e, err)
	}
	b.announceRoom()
	return err
}

// written gives e the outcome of its commit.
func (b *Buffer) written(e *entry, err error) {
	switch s := b.spool; {
	case err != nil && !e.Ended:
		b.failRest(e.call, fmt.Errorf("%w: the event could not be written to the buffer's store: %w", transport.ErrUnavailable, err))
	case err != nil:
	case e.Ended:
		s.ghosts[e.Seq], s.toRemove = true, append(s.toRemove, e.Seq)
		pace.Signal(s.wake)
	case e.behind:
		b.hold(e)
		s.behind.remove(e)
		s.spilled.Events++
		s.spilled.Bytes += e.Size
		e.Msg, e.Ended = nil, true
	default:
		e.stored = true
		b.hold(e)
	}
}
