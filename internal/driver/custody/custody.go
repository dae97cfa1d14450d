// Package custody guards a delivery while a member has it: it is settled once, and only within its claim.
package custody

import (
	"context"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/core/event"
)

// Checked returns a claim whose Err first calls check, which ends ctx if its time has run out. A timer would do that
// too late in a process that was frozen: when it wakes, its workers run beside the timer.
func Checked(ctx context.Context, check func()) context.Context { return &checked{ctx, check} }

type checked struct {
	context.Context
	check func()
}

func (c *checked) Err() error {
	if c.Context.Err() == nil {
		c.check()
	}
	return c.Context.Err()
}

// Once lets a delivery be settled once. The zero value is unsettled.
type Once struct{ settled atomic.Bool }

// Settle calls apply, unless the delivery is settled or being settled, or claim has ended. After apply's error the
// delivery is still unsettled.
func (o *Once) Settle(claim context.Context, apply func() error) error {
	if o.settled.Swap(true) {
		return event.ErrSettled
	}
	var err error
	if claim.Err() != nil {
		err = event.Unavailable(context.Cause(claim))
	} else {
		err = apply()
	}
	if err != nil {
		o.settled.Store(false)
	}
	return err
}
