package buffer_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// shelf is a store in memory, whose commits can be slow or fail.
type shelf struct {
	latency time.Duration

	mu      sync.Mutex
	records map[uint64]buffer.Record
	commits int
	full    bool
}

var errDiskFull = errors.New("no space left")

func newShelf() *shelf { return &shelf{records: map[uint64]buffer.Record{}} }

func (s *shelf) all() (all []buffer.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seq := range slices.Sorted(maps.Keys(s.records)) {
		r := s.records[seq]
		r.Message = r.Message.Clone()
		all = append(all, r)
	}
	return all
}

func (s *shelf) ids() (ids []string) {
	for _, r := range s.all() {
		ids = append(ids, r.Message.ID)
	}
	return ids
}

func (s *shelf) with(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *shelf) Contents() (c buffer.Contents) {
	for _, r := range s.all() {
		c = buffer.Contents{Events: c.Events + 1, Bytes: c.Bytes + r.Message.Size(), LastSeq: r.Seq}
	}
	return c
}

func (s *shelf) Commit(add []buffer.Record, remove []uint64) error {
	time.Sleep(s.latency)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.commits++; s.full && len(add) > 0 {
		return errDiskFull
	}
	for _, seq := range remove {
		delete(s.records, seq)
	}
	for _, r := range add {
		r.Message = r.Message.Clone()
		s.records[r.Seq] = r
	}
	return nil
}

func (s *shelf) Read(after uint64, maxEvents, _ int) ([]buffer.Record, error) {
	time.Sleep(s.latency)
	later := slices.DeleteFunc(s.all(), func(r buffer.Record) bool { return r.Seq <= after })
	return later[:min(len(later), maxEvents)], nil
}

func (*shelf) Close() error { return nil }

func TestHeldMeansStoredAndCommitsAreGrouped(t *testing.T) {
	store := newShelf()
	store.latency = time.Second
	run(t, buffer.Config{Store: store}, func(t *testing.T, r *rig) {
		r.goDown()
		var results []func() error
		for _, id := range series("a", 50) {
			results = append(results, r.start(t.Context(), id))
		}
		check.Is(t, results[0](), errWaiting)
		pass(2 * time.Second)
		for _, result := range results {
			check.OK(t, result())
		}
		check.List(t, "in the store", store.ids(), series("a", 50)...)
		store.with(func() { check.Equal(t, "commits", store.commits, 2) })
	})
}

func TestAPromptConfirmCostsNoCommit(t *testing.T) {
	store := newShelf()
	run(t, buffer.Config{Store: store}, func(t *testing.T, r *rig) {
		r.accept(series("a", 10_000)...)
		store.with(func() { check.Equal(t, "commits", store.commits, 0) })
	})
}

func TestStoredEventsGoFirstAfterARestartWithTheirExpiry(t *testing.T) {
	buffer.SetLoaded(t, 4)
	store := newShelf()
	run(t, buffer.Config{Store: store}, func(t *testing.T, r *rig) {
		r.set(failing(errDown)) // from the start
		brief := events("brief")[0]
		brief.ExpiresAt = time.Now().Add(time.Nanosecond)
		r.accept(series("a", 20)...)
		check.OK(t, r.Publish(t.Context(), brief))
		pass(24 * time.Hour)
		check.OK(t, takes(t, 0, func() error { return r.Close(t.Context()) }))
		check.Is(t, r.Flush(t.Context()), transport.ErrClosed)
		r.wantDrops()
	})
	for seq, record := range store.records { // each bubble starts at the same moment
		if record.Message.ID == "brief" {
			store.records[seq].Message.ExpiresAt = time.Now().AddDate(-100, 0, 0)
		}
	}
	run(t, buffer.Config{Store: store}, func(t *testing.T, r *rig) {
		check.OK(t, r.Publish(buffer.Confirmed(t.Context()), events("new")...))
		r.wantStored(append(series("a", 20), "new")...)
		r.wantDrops("brief expired maybe")
		check.Equal(t, "stats", r.Stats(), buffer.Stats{Accepted: 22, Confirmed: 21, Dropped: 1})
		check.List(t, "left in the store", store.ids())
	})
}

func TestAFullStoreRejectsByDefaultAndDropsOnRequest(t *testing.T) {
	buffer.SetLoaded(t, 2)
	run(t, buffer.Config{Store: newShelf(), Size: new(5)}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept(series("a", 5)...)
		check.Is(t, r.publish("b"), buffer.ErrFull)
	})
	run(t, buffer.Config{Store: newShelf(), Size: new(5), WhenFull: buffer.DropOldest}, func(_ *testing.T, r *rig) {
		r.goDown()
		r.accept(series("a", 20)...)
		r.comeBack()
		r.wantStored(series("a", 20)[15:]...)
	})
}

func TestAFailedCommitFailsItsCallersAndLosesNothing(t *testing.T) {
	store := newShelf()
	run(t, buffer.Config{Store: store}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a1")
		store.with(func() { store.full = true })
		check.Is(t, r.publish("a2", "a3"), errDiskFull, transport.ErrUnavailable)
		store.with(func() { store.full = false })
		r.accept("a4")
		r.comeBack()
		r.wantStored("a1", "a4")
	})
}

func TestAFailedCommitCountsAgainstItsOwnOutageOnly(t *testing.T) {
	store := newShelf()
	run(t, buffer.Config{Store: store}, func(t *testing.T, r *rig) {
		r.goDown()
		store.with(func() { store.full = true })
		check.Is(t, r.publish("a"), errDiskFull)
		check.Equal(t, "CanHold with a full disk", r.Backlog().CanHold, false)
		store.with(func() { store.full = false })
		r.comeBack()
		r.goDown()
		check.Equal(t, "CanHold in the next outage", r.Backlog().CanHold, true)
	})
}

func TestADropStaysInTheStoreUntilItIsReported(t *testing.T) {
	store := newShelf()
	cfg := buffer.Config{Store: store, MaxAge: time.Minute, OnDrop: func(buffer.Drop) { time.Sleep(time.Hour) }}
	run(t, cfg, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept("a")
		pass(time.Hour)
		check.List(t, "while it is being reported", store.ids(), "a")
		pass(time.Hour)
		check.List(t, "afterwards", store.ids())
	})
}

func TestAClosedTransportDropsNothingFromTheStore(t *testing.T) {
	buffer.SetLoaded(t, 4)
	store := newShelf()
	run(t, buffer.Config{Store: store}, func(t *testing.T, r *rig) {
		r.goDown()
		r.accept(series("a", 20)...)
		r.set(failing(transport.ErrClosed))
		pass(time.Minute)
		check.OK(t, takes(t, 0, func() error { return r.Close(t.Context()) }))
		r.wantDrops()
		check.List(t, "in the store", store.ids(), series("a", 20)...)
	})
}

func TestAConfirmThatCrossesTheDeadlineOfCloseLeavesTheStore(t *testing.T) {
	store := newShelf()
	run(t, buffer.Config{Store: store, Async: true}, func(t *testing.T, r *rig) {
		r.set(func(ctx context.Context, _ ...*transport.Message) error {
			<-ctx.Done()
			time.Sleep(time.Millisecond)
			return nil
		})
		r.accept("a")
		check.OK(t, r.Close(r.within(time.Second)))
		pass(time.Second)
		r.wantStored("a")
		check.List(t, "left in the store", store.ids())
	})
}
