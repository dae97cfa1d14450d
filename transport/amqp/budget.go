package amqp

import (
	"context"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// budget is what a consumer's feeds share to keep to its PrefetchBytes. It counts the deliveries that are in
// memory, from when they may be received until they are settled.
type budget struct {
	mu      sync.Mutex
	used    int
	waiting []*claimant // oldest first
}

// account is one feed's part of a budget.
type account struct {
	budget *budget
	limit  int

	// The budget's lock guards these.
	used   int
	closed bool
}

type claimant struct {
	account *account
	size    int
	granted chan struct{}
}

// fits lets a delivery of any size in while half of the limit is free. If it had to wait for the whole, one key that
// is being retried would keep it out for ever.
func (a *account) fits(size int) bool { return min(size, a.limit/2) <= a.limit-a.budget.used }

func (a *account) add(size int) {
	if !a.closed {
		a.used += size
		a.budget.used += size
	}
}

// tryTake charges size if that needs no wait.
func (a *account) tryTake(size int) bool {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	ok := len(a.budget.waiting) == 0 && a.fits(size)
	if ok {
		a.add(size)
	}
	return ok
}

// take charges size when its turn has come and there is room. If ctx ends first, close the account.
func (a *account) take(ctx context.Context, size int) bool {
	c := &claimant{account: a, size: size, granted: make(chan struct{})}
	a.budget.update(func() { a.budget.waiting = append(a.budget.waiting, c) })
	return pace.Wait(ctx, c.granted)
}

func (a *account) free(size int) { a.budget.update(func() { a.add(-size) }) }

// close frees all that the account has. It counts nothing afterwards.
func (a *account) close() {
	b := a.budget
	b.update(func() {
		a.add(-a.used)
		a.closed = true
		b.waiting = slices.DeleteFunc(b.waiting, func(c *claimant) bool { return c.account == a })
	})
}

// update makes a change, and serves the claimants that it has made room for.
func (b *budget) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	for ; len(b.waiting) > 0; b.waiting = b.waiting[1:] {
		c := b.waiting[0]
		if !c.account.fits(c.size) {
			return
		}
		c.account.add(c.size)
		close(c.granted)
	}
}
