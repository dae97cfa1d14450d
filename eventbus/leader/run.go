package leader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// Job is work for the leader alone. It is started anew in each term, and must return within
// [Config.Grace] of the end of ctx.
type Job func(ctx context.Context, t *Term) error

// Run competes for the lease until ctx ends, even during outages of the database, and runs jobs concurrently
// whenever it leads. When ctx ends it keeps the lease until they have returned, releases it, and returns nil.
//
// A job that returns nil is done for that term. One that fails ends the term; Run then competes again if the
// error is a [transport.ErrUnavailable], and otherwise returns it. It also returns [ErrSchema].
func (l *Lease) Run(ctx context.Context, jobs ...Job) error {
	if slices.ContainsFunc(jobs, func(job Job) bool { return job == nil }) {
		return errors.New("leader: a job is nil")
	}
	if !l.running.CompareAndSwap(false, true) {
		return errors.New("leader: Run is running already; give one Run all the jobs")
	}
	defer l.running.Store(false)
	for {
		t, err := l.campaign(ctx)
		if t == nil {
			return err
		}
		if err := l.lead(ctx, t, jobs); err != nil {
			return fmt.Errorf("leader: a job of lease %q failed: %w", l.cfg.Name, err)
		}
		// Long enough for a healthier replica to get there first.
		if !pace.Sleep(ctx, 2*l.cfg.Poll) {
			return nil
		}
	}
}

// campaign waits for a term. It returns none if ctx ends or the schema is wrong.
func (l *Lease) campaign(ctx context.Context) (*Term, error) {
	checked := false
	for pauses := pace.Backoff(); ctx.Err() == nil; {
		until := time.Now().Add(l.cfg.tenure())
		call, cancel := context.WithTimeout(ctx, l.cfg.patience())
		var token int64
		var err error
		if !checked {
			err = l.Check(call)
		}
		if err == nil {
			token, err = l.store.acquire(call)
		}
		cancel()
		checked = err == nil

		switch {
		case token != 0:
			t := &Term{lease: l, token: token}
			t.until.Store(&until)
			t.held, t.lose = context.WithCancelCause(context.Background())
			return t, nil
		case errors.Is(err, ErrSchema):
			return nil, fmt.Errorf("leader: %w", err)
		case err != nil && ctx.Err() == nil:
			l.cfg.Logger.Warn("holdfast: could not compete for the lease", "error", err)
			pace.Sleep(ctx, max(l.cfg.Poll, pauses.NextBackOff()))
		default:
			pauses.Reset()
			pace.Sleep(ctx, l.cfg.Poll)
		}
	}
	return nil, nil
}

// lead sees one term through, and releases the lease only after the last job has returned.
func (l *Lease) lead(ctx context.Context, t *Term, jobs []Job) (err error) {
	if t.Err() == nil && ctx.Err() == nil {
		l.cfg.Logger.Info("holdfast: leading", "token", t.token)
		l.term.Store(t)
		var keeper sync.WaitGroup
		keeper.Go(func() { t.keep(t.held) })
		err = l.work(ctx, t, jobs)
		if lost := t.Err(); lost != nil {
			l.cfg.Logger.Warn("holdfast: stopped leading", "token", t.token, "error", lost)
		} else {
			l.cfg.Logger.Info("holdfast: stopped leading", "token", t.token)
		}
		t.lose(ErrLost)
		keeper.Wait()
	}
	t.lose(ErrLost)
	call, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.cfg.patience())
	defer cancel()
	if err := l.store.release(call, t.token); err != nil {
		l.cfg.Logger.Warn("holdfast: could not release the lease, which will run out instead", "token", t.token, "error", err)
	}
	return err
}

// work runs the jobs to their end. It returns the error of one that failed for good while the term was on.
func (l *Lease) work(ctx context.Context, t *Term, jobs []Job) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(t.held, func() { stop(context.Cause(t.held)) })()

	fatal := make([]error, len(jobs))
	var running sync.WaitGroup
	for i, job := range jobs {
		running.Go(func() {
			err := job(ctx, t)
			switch stopping := ctx.Err() != nil || t.Err() != nil; {
			case err == nil || stopping && errors.Is(err, context.Canceled):
				return
			case stopping || errors.Is(err, transport.ErrUnavailable):
				l.cfg.Logger.Error("holdfast: a leader's job failed", "token", t.token, "error", err)
			default:
				fatal[i] = err
			}
			stop(err)
		})
	}
	<-ctx.Done()
	overdue := time.AfterFunc(l.cfg.Grace, func() {
		l.cfg.Logger.Error("holdfast: a leader's job is still running after its Grace", "token", t.token, "grace", l.cfg.Grace)
	})
	defer overdue.Stop()
	running.Wait()
	return errors.Join(fatal...)
}
