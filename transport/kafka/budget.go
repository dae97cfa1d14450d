package kafka

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// budget keeps a consumer to its PrefetchBytes. Records pass through three stages, and may enter one while it
// and the later ones together are below the limit. So a full budget always has something that can move on.
//
// Records that cannot be delivered yet, such as retries that are not due, are left out: they would starve the
// other partitions. Their claim fetches no more meanwhile.
type budget struct {
	limit     int64
	held      [stages]atomic.Int64
	gates     [stages]gate
	inflating chan struct{} // holds a token while records of unknown size are decompressed
}

type stage int

const (
	packed    stage = iota // fetched, and not yet decoded
	queued                 // decoded, and ready for delivery
	unsettled              // delivered
	stages
)

// gate is those who wait for room in a stage.
type gate struct {
	awaited atomic.Bool
	mu      sync.Mutex
	wakers  map[any]func()
}

// weigh counts a large record four times. That many copies are made on its way from the socket to a handler,
// and those of a few such records would take a process far past the limit.
func weigh(size int) int {
	if size > 1<<20 {
		return 4 * size
	}
	return size
}

func newBudget(limit int) *budget {
	return &budget{limit: int64(limit), inflating: make(chan struct{}, 1)}
}

func (b *budget) hasRoom(in stage) bool {
	var sum int64
	for s := in; s < stages; s++ {
		sum += b.held[s].Load()
	}
	return sum < b.limit
}

// add counts n more bytes in a stage, or fewer if it is negative. A nil budget has no limit.
func (b *budget) add(in stage, n int) {
	if b == nil || n == 0 {
		return
	}
	b.held[in].Add(int64(n))
	for s := packed; n < 0 && s <= in; s++ {
		if g := &b.gates[s]; g.awaited.Load() && b.hasRoom(s) {
			g.mu.Lock()
			wakers := g.wakers
			g.wakers = nil
			g.awaited.Store(false)
			g.mu.Unlock()
			for _, wake := range wakers {
				wake()
			}
		}
	}
}

// admit counts a delivery, unless those that are unsettled have reached the limit.
func (b *budget) admit(n int) bool {
	for held := &b.held[unsettled]; ; {
		if was := held.Load(); was >= b.limit || held.CompareAndSwap(was, was+int64(n)) {
			return was < b.limit
		}
	}
}

// roomOr reports whether a stage has room. If not, it calls the waiter's wake once there is.
func (b *budget) roomOr(in stage, waiter any, wake func()) bool {
	if b == nil || b.hasRoom(in) {
		return true
	}
	g := &b.gates[in]
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.wakers == nil {
		g.wakers = map[any]func(){}
	}
	g.wakers[waiter] = wake
	g.awaited.Store(true)
	return b.hasRoom(in) // it may have come meanwhile
}

// await reports whether a stage had room before ctx or closed ended.
func (b *budget) await(ctx context.Context, closed <-chan struct{}, in stage) bool {
	if b.hasRoom(in) {
		return true
	}
	woken, g := make(chan struct{}, 1), &b.gates[in]
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.wakers, woken)
	}()
	for !b.roomOr(in, woken, func() { pace.Signal(woken) }) {
		select {
		case <-woken:
		case <-closed:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// unpack decodes some of what was fetched, and counts the result as queued. Compressed records wait for room
// and take turns, since nobody knows their size before.
func (b *budget) unpack(ctx context.Context, raw *batches, from int64) (fetched, error) {
	if raw.compressed() {
		select {
		case b.inflating <- struct{}{}:
			defer func() { <-b.inflating }()
		case <-ctx.Done():
			return fetched{}, ctx.Err()
		}
		if !b.await(ctx, nil, queued) {
			return fetched{}, ctx.Err()
		}
	}
	got, err := raw.unpack(from, max(b.limit, maxInflatedBytes))
	b.add(queued, got.size)
	return got, err
}
