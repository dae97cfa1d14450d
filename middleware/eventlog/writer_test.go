package eventlog_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

func (r *rig) publishMany(n, size int) {
	r.t.Helper()
	for i := range n {
		r.publish(&transport.Message{ID: fmt.Sprint(i), Topic: "t", Body: make([]byte, size)})
	}
}

func TestAHungStoreCostsTheBusNoTimeAndCloseKeepsItsDeadline(t *testing.T) {
	for name, cfg := range map[string]eventlog.Config{"by count": {QueueSize: 10}, "by bytes": {QueueBytes: 10_500}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var warnings check.Log
				gate := make(chan struct{})
				cfg.Logger = warnings.Logger()
				r := newRig(t, &ownStore{beforeAppend: func(context.Context) error { <-gate; return nil }}, cfg, eventbus.Config{})
				r.subscribe("g", "t", succeed)
				began := time.Now()
				r.publishMany(100, 1000)
				synctest.Wait()
				check.Equal(t, "time taken", time.Since(began), 0)
				check.Equal(t, "stats", r.log.Stats(), eventlog.Stats{Queued: 10, Missed: 190})
				check.Equal(t, "warnings", warnings.Count("not keeping up"), 1)

				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				check.Is(t, r.log.Flush(ctx), context.DeadlineExceeded)
				check.Is(t, r.log.Close(t.Context()), eventlog.ErrMissed, context.DeadlineExceeded)
				check.Equal(t, "time taken", time.Since(began), 11*time.Second)
				close(gate)
				synctest.Wait()
				check.Equal(t, "stats", r.log.Stats(), eventlog.Stats{Missed: 200})
			})
		})
	}
}

func TestAFailingStoreIsCountedAndWritingResumes(t *testing.T) {
	for want, fault := range map[string]func(context.Context) error{
		"refused":  func(context.Context) error { return errors.New("postgres://app:hunter2@db refused") },
		"panicked": func(context.Context) error { panic("password=hunter2") },
		"deadline": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var warnings check.Log
				mended := time.Now().Add(time.Hour)
				s := &ownStore{beforeAppend: func(ctx context.Context) error {
					if time.Now().Before(mended) {
						return fault(ctx)
					}
					return nil
				}}
				r := newRig(t, s, eventlog.Config{Logger: warnings.Logger()}, eventbus.Config{})
				r.publishMany(5, 0)
				err := r.log.Flush(t.Context())
				check.Is(t, err, eventlog.ErrMissed)
				check.Names(t, err, want)
				time.Sleep(time.Hour)
				check.Contains(t, warnings.String(), "missed records", want)
				check.Equal(t, "passwords logged", warnings.Count("hunter2"), 0)
				r.publishMany(3, 0)
				check.OK(t, r.log.Flush(t.Context()))
				check.Equal(t, "stats", r.log.Stats(), eventlog.Stats{Written: 3, Missed: 5})
			})
		})
	}
}

func TestABriefFailureMissesNothingAndWhatWaitedIsBatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mended := time.Now().Add(time.Second)
		s := &ownStore{beforeAppend: func(context.Context) error {
			if time.Now().Before(mended) {
				return errors.New("busy")
			}
			return nil
		}}
		r := newRig(t, s, eventlog.Config{}, eventbus.Config{})
		r.publishMany(1, 0)
		synctest.Wait()
		r.publishMany(300, 0)
		check.OK(t, r.log.Close(t.Context()))
		check.List(t, "batches", s.batches, 1, 256, 44)
	})
}

func TestWarningsComeOnceAMinuteAndAtClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var warnings check.Log
		r := newRig(t, &ownStore{}, eventlog.Config{QueueBytes: 10, Logger: warnings.Logger()}, eventbus.Config{})
		for range 10 {
			r.publishMany(1, 100)
			time.Sleep(7 * time.Second)
		}
		check.OK(t, r.log.Close(t.Context()))
		check.Equal(t, "lines", warnings.Count("larger than QueueBytes"), 3)
		check.Equal(t, "counts", fmt.Sprint(warnings.Count("count=1 "), warnings.Count("count=8 ")), "2 1")
		r.publishMany(1, 0)
		time.Sleep(time.Hour)
		check.Contains(t, warnings.String(), "the log is closed")
		check.Equal(t, "stats", r.log.Stats(), eventlog.Stats{Missed: 11})
	})
}

type stuckWriter chan struct{}

func (w stuckWriter) Write([]byte) (int, error) { <-w; panic("broken pipe") }

func TestAStuckLoggerStopsNeitherTheBusNorTheWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := make(stuckWriter)
		defer close(stuck)
		r := newRig(t, &ownStore{}, eventlog.Config{QueueBytes: 100, Logger: slog.New(slog.NewTextHandler(stuck, nil))}, eventbus.Config{})
		r.publishMany(3, 1000)
		r.publishMany(2, 0)
		check.OK(t, r.log.Close(t.Context()))
		check.Equal(t, "stats", r.log.Stats(), eventlog.Stats{Written: 2, Missed: 3})
	})
}

func TestRetentionIsBoundedByCountAndByAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &ownStore{}
		r := newRig(t, s, eventlog.Config{MaxRecords: 3, MaxAge: time.Hour}, eventbus.Config{})
		r.publishMany(10, 0)
		synctest.Wait()
		check.List(t, "at once", ids(list(t, s, eventlog.Query{})), "7", "8", "9")
		time.Sleep(59 * time.Minute)
		check.Equal(t, "within the hour", len(list(t, s, eventlog.Query{})), 3)
		time.Sleep(3 * time.Minute)
		check.Equal(t, "after the hour", len(list(t, s, eventlog.Query{})), 0)
	})
}

type unprunable struct{ ownStore }

func (*unprunable) Prune(context.Context, time.Time, int) (bool, error) {
	return true, errors.New("denied")
}

func TestAFailureToPruneIsLoggedAndWritingGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var warnings check.Log
		r := newRig(t, &unprunable{}, eventlog.Config{Logger: warnings.Logger()}, eventbus.Config{})
		r.publishMany(2, 0)
		r.written(2)
		synctest.Wait()
		check.Contains(t, warnings.String(), "could not be pruned", "denied")
	})
}

func TestImpossibleSettingsAreNamed(t *testing.T) {
	_, err := eventlog.New(nil, eventlog.Config{
		Keys: []eventlog.Key{{}}, MaxAge: 7, MaxRecords: -1, MaxBody: new(2 << 20), MaxOriginal: -1, QueueSize: -1, QueueBytes: -1, StoreTimeout: -1,
	})
	check.Names(t, err, "store is nil", "key 1 is empty", "MaxAge is 7ns", "MaxRecords", "MaxBody", "MaxOriginal", "QueueSize", "QueueBytes", "StoreTimeout")
	_, err = eventlog.NewSQLStore(nil, eventlog.SQLConfig{Dialect: eventlog.SQLite, Table: "a;b"})
	check.Names(t, err, "database is nil", "Table")
}
