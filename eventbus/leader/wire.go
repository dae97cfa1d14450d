package leader

import (
	"context"

	"github.com/google/wire"
)

// ProviderSet gives google/wire a [*Lease] from a [*database/sql.DB] and a [Config], and a [*Runner] from a
// context and a []Job. They are separate because a bus needs the lease's gate, and jobs need the bus.
var ProviderSet = wire.NewSet(New, Start)

// Runner is a [Lease.Run] in the background.
type Runner struct {
	done chan struct{}
	err  error
}

// Start checks the schema within ctx, and runs the lease until the clean-up, which hands it over.
func Start(ctx context.Context, l *Lease, jobs []Job) (*Runner, func(), error) {
	if err := l.Check(ctx); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	r := &Runner{done: make(chan struct{})}
	go func() {
		defer close(r.done)
		if r.err = l.Run(ctx, jobs...); r.err != nil {
			l.cfg.Logger.Error("holdfast: no longer competing for the lease", "error", r.err)
		}
	}()
	return r, func() { cancel(); <-r.done }, nil
}

// Wait returns the result of [Lease.Run], once there is one.
func (r *Runner) Wait() error {
	<-r.done
	return r.err
}
