package progress_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/core/progress"
)

const limit = 8 * time.Second

func lasts(t *testing.T, want time.Duration, work func(ctx context.Context)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		ctx, cancel := progress.WithTimeout(t.Context(), limit)
		defer cancel()
		derived, cancelDerived := context.WithCancel(ctx)
		defer cancelDerived()
		work(derived)
		<-derived.Done()
		if got := time.Since(began); got != want {
			t.Errorf("it ended after %v, want %v", got, want)
		}
		for _, err := range []error{ctx.Err(), derived.Err(), context.Cause(ctx), context.Cause(derived)} {
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("it ended with %v", err)
			}
		}
	})
}

func TestWithNoReportsItIsAPlainDeadline(t *testing.T) {
	lasts(t, limit, func(ctx context.Context) {
		if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) != limit {
			t.Errorf("the deadline is %v, %t", deadline, ok)
		}
	})
}

func TestEachNoteStartsTheTimeoutAgain(t *testing.T) {
	lasts(t, 10*limit/2+limit, func(ctx context.Context) {
		inner, cancel := progress.WithTimeout(ctx, time.Hour)
		defer cancel()
		for range 10 {
			time.Sleep(limit / 2)
			progress.Note(inner)
		}
		if _, ok := inner.Deadline(); ok {
			t.Error("it still shows a deadline, which a socket would take for a fixed one")
		}
	})
}

func TestItEndsOnlyOnceItsMeterHasStopped(t *testing.T) {
	lasts(t, time.Minute+limit, func(ctx context.Context) {
		began := time.Now()
		progress.Follow(ctx, func() uint64 { return uint64(min(time.Since(began), time.Minute)) })
	})
}

func TestItEndsWithItsParent(t *testing.T) {
	parent, end := context.WithCancelCause(t.Context())
	ctx, cancel := progress.WithTimeout(parent, time.Hour)
	defer cancel()
	cause := errors.New("closing")
	end(cause)
	if <-ctx.Done(); !errors.Is(ctx.Err(), context.Canceled) || !errors.Is(context.Cause(ctx), cause) {
		t.Errorf("it ended with %v, because of %v", ctx.Err(), context.Cause(ctx))
	}
}
