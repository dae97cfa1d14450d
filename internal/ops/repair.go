package ops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/transport"
)

// MaxPicked bounds the memory of one replay or purge.
const MaxPicked = 1_000_000

// Repair is a replay or a purge of some of a group's dead letters.
type Repair struct {
	Group string
	Fate  transport.Fate

	// Picks tells the dead letters that it is for. It acts on the oldest Count of them.
	Picks func(transport.Dead) bool
	Count int

	// Care, if set, paces a replay and watches what becomes of it.
	Care *Care

	// Grace is how long those that are on their way may take once the context has ended, so that the count is right.
	Grace time.Duration

	// Report is called whenever the work moves, or begins to wait.
	Report func(Progress)
}

// Progress is how far a [Repair] has got.
type Progress struct {
	Done int `json:"done"`

	// DiedAgain is how many of the replayed events were last found among the dead letters.
	DiedAgain int `json:"died_again,omitempty"`

	// Repeated is how many were on their way when the broker failed, and so may be handled twice.
	Repeated int `json:"repeated,omitempty"`

	// Waiting says what it waits for, if anything.
	Waiting string `json:"waiting,omitempty"`
}

// Run returns once it has done Count, or has found no more to do. If ctx ends first, it returns ctx's error.
func (r Repair) Run(ctx context.Context, bus *eventbus.Bus) (Progress, error) {
	can := inside.Of(bus).Can
	if can.Admin == nil {
		return Progress{}, fmt.Errorf("%w: this transport cannot inspect groups", transport.ErrUnsupported)
	}
	if r.Count < 1 || r.Count > MaxPicked {
		return Progress{}, fmt.Errorf("the count is %d; it must be from 1 to %d", r.Count, MaxPicked)
	}
	w := &repairing{Repair: r, admin: can.Admin}
	var err error
	if r.Care != nil {
		err = newCarefulReplay(w, bus.Group(r.Group), can).run(ctx)
	} else {
		_, err = w.sweep(ctx, func(transport.Dead) bool { return true })
	}
	if w.Waiting = ""; w.Done < r.Count && ctx.Err() != nil && !errors.Is(err, ErrDiesAgain) {
		err = ctx.Err()
	}
	return w.Progress, err
}

type repairing struct {
	Repair
	Progress
	admin   transport.Admin
	decided int // Done, and those that are on their way
}

func (w *repairing) report() {
	p := w.Progress
	if w.Care != nil { // RabbitMQ tells of them a page at a time, which at a low rate is long after
		p.Done = w.decided
	}
	w.Report(p)
}

func (w *repairing) wait(what string) {
	if what != w.Waiting {
		w.Waiting = what
		w.report()
	}
}

// sweep gives the picked dead letters their fate, for as long as admit lets it. It reports whether it came to their end.
func (w *repairing) sweep(stopped context.Context, admit func(transport.Dead) bool) (exhausted bool, err error) {
	ctx, cancel := WithGrace(stopped, w.Grace)
	defer cancel()
	defer func() { w.decided = w.Done }()
	exhausted = true
	err = w.admin.Sweep(oversee.WithManners(ctx, oversee.Manners{}), transport.Sweep{
		Group: w.Group,
		Done:  func(n int) { w.Done += n; w.report() },
		Decide: func(d transport.Dead) (transport.Fate, bool) {
			defer w.report()
			foreign.Recall(&d) // as a listing shows it
			if stopped.Err() == nil && !w.Picks(d) {
				return transport.Keep, true
			}
			if stopped.Err() != nil || !admit(d) {
				exhausted = false
				return transport.Keep, false
			}
			w.decided++
			return w.Fate, w.decided < w.Count
		},
	})
	return exhausted, err
}

// WithGrace returns a context that ends a while after ctx, so that what is on its way can be accounted for.
func WithGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(grace):
			cancel(context.Cause(ctx))
		case <-longer.Done():
		}
	})
	return longer, func() { stop(); cancel(nil) }
}
