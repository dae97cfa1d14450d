package saga

import (
	"context"
	"database/sql"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/sagas"
)

// Instance is one run of a saga, as a step is given it. All that the step does to it takes effect if the step
// returns nil. It is for that step's goroutine alone, until the step returns.
//
// Methods that return no error fail the step if an argument is wrong, such as the name of a timer that the
// saga lacks.
type Instance[S any] struct {
	ID    string
	State S

	turn *sagas.Turn
}

// Publish makes the instance an [eventbus.Publisher], whose events go through the outbox. A step may publish up to 1,000.
func (c *Instance[S]) Publish(ctx context.Context, msgs ...*eventbus.Message) error {
	return c.turn.Publish(ctx, msgs...)
}

// After sets the timer of that name to fire d from now, and never sooner. If it is set already, the new time replaces the old.
func (c *Instance[S]) After(timer string, d time.Duration) { c.At(timer, c.Now().Add(d)) }

// At is [Instance.After] for a given time.
func (c *Instance[S]) At(timer string, due time.Time) { c.turn.Set(timer, due) }

// Cancel clears a timer, if it is set. Its step will not run, even if it is due already.
func (c *Instance[S]) Cancel(timer string) { c.turn.Cancel(timer) }

// Enter names the stage that the instance is in, such as "awaiting payment". Operators list instances by it.
func (c *Instance[S]) Enter(stage string) { c.turn.Enter(stage, false) }

// Stage returns what was last given to Enter or Finish.
func (c *Instance[S]) Stage() string { return c.turn.Stage() }

// Finish ends the instance in a stage such as "shipped", and cancels its timers. Only [Late] steps run afterwards.
func (c *Instance[S]) Finish(stage string) { c.turn.Enter(stage, true) }

// Now returns the time of the step. Use it instead of [time.Now], so that sagatest's clock applies.
func (c *Instance[S]) Now() time.Time { return c.turn.Now() }

// Tx returns the step's transaction, for the application's own tables. Its isolation is READ COMMITTED. The step must not end
// it, and must return any error that it gives.
//
// On a pgx pool it is nil, and package outbox/pgx has StepTx instead.
func (c *Instance[S]) Tx() *sql.Tx {
	tx, _ := c.turn.Native().(*sql.Tx)
	return tx
}
