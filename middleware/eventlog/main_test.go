package eventlog_test

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(sqltest.Tests{M: m}) }

var quiet = slog.New(slog.DiscardHandler)

// ownStore is the least that a user's store may be: it ignores every filter.
type ownStore struct {
	beforeAppend func(context.Context) error

	mu      sync.Mutex
	seq     int64
	records []eventlog.Record
	batches []int
}

func (s *ownStore) Append(ctx context.Context, records []eventlog.Record) error {
	if s.beforeAppend != nil {
		if err := s.beforeAppend(ctx); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		s.seq++
		r.Seq = s.seq
		s.records = append(s.records, r)
	}
	s.batches = append(s.batches, len(records))
	return nil
}

func (s *ownStore) Find(_ context.Context, q eventlog.Query) ([]eventlog.Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	order := func(a, b eventlog.Position) int {
		if q.NewestFirst {
			a, b = b, a
		}
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Seq, b.Seq))
	}
	page := slices.DeleteFunc(slices.Clone(s.records), func(r eventlog.Record) bool {
		return q.After.Seq != 0 && order(r.Position(), q.After) <= 0
	})
	slices.SortFunc(page, func(a, b eventlog.Record) int { return order(a.Position(), b.Position()) })
	return page[:min(len(page), q.Limit)], nil
}

func (s *ownStore) Prune(_ context.Context, before time.Time, keep int) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records = slices.DeleteFunc(s.records, func(r eventlog.Record) bool { return r.Time.Before(before) })
	s.records = s.records[max(len(s.records)-keep, 0):]
	return false, nil
}

func sqlStore(t *testing.T, db sqltest.DB) *eventlog.SQLStore {
	t.Helper()
	s, err := eventlog.NewSQLStoreOn(db.On, eventlog.SQLConfig{Dialect: db.Dialect})
	check.OK(t, err)
	check.OK(t, s.Migrate(t.Context()))
	return s
}

func key(t *testing.T, id string, fill byte) eventlog.Key {
	t.Helper()
	k, err := eventlog.NewKey(id, bytes.Repeat([]byte{fill}, 32))
	check.OK(t, err)
	return k
}

func reader(t *testing.T, s eventlog.Store, keys ...eventlog.Key) *eventlog.Reader {
	t.Helper()
	rd, err := eventlog.NewReader(s, keys...)
	check.OK(t, err)
	return rd
}

func list(t *testing.T, s eventlog.Store, q eventlog.Query) (all []eventlog.Record) {
	t.Helper()
	for r, err := range reader(t, s).Records(t.Context(), q) {
		check.OK(t, err)
		all = append(all, r)
	}
	return all
}

func each[T any](records []eventlog.Record, f func(eventlog.Record) T) (all []T) {
	for _, r := range records {
		all = append(all, f(r))
	}
	return all
}

func ids(records []eventlog.Record) []string {
	return each(records, func(r eventlog.Record) string { return r.ID })
}

// rig is a bus with a log, on the memory broker.
type rig struct {
	t      *testing.T
	log    *eventlog.Log
	bus    *eventbus.Bus
	broker *memory.Transport
}

func newRig(t *testing.T, s eventlog.Store, cfg eventlog.Config, bus eventbus.Config) *rig {
	t.Helper()
	cfg.Logger = cmp.Or(cfg.Logger, quiet)
	log, closeLog, err := eventlog.Provide(s, cfg)
	check.OK(t, err)
	t.Cleanup(closeLog)
	r := &rig{t: t, log: log}
	r.broker, err = memory.New(memory.Config{})
	check.OK(t, err)
	bus.Service, bus.Logger, bus.Watchers = cmp.Or(bus.Service, "shop"), quiet, []eventbus.Watcher{log}
	var closeBus func()
	r.bus, closeBus, err = eventbus.Provide(r.broker, bus)
	check.OK(t, err)
	t.Cleanup(closeBus)
	return r
}

func (r *rig) subscribe(group, topic string, h transport.Handler) {
	r.t.Helper()
	_, err := r.bus.Subscribe(r.t.Context(), eventbus.Subscription{Group: group, Topics: []string{topic}}, h)
	check.OK(r.t, err)
}

func (r *rig) publish(msgs ...*transport.Message) {
	r.t.Helper()
	check.OK(r.t, r.bus.Publish(r.t.Context(), msgs...))
}

func (r *rig) written(n int64) {
	r.t.Helper()
	check.Eventually(r.t, "the records are written", func() bool { s := r.log.Stats(); return s.Written+s.Missed >= n })
	check.Equal(r.t, "stats", r.log.Stats(), eventlog.Stats{Written: n})
}

func succeed(context.Context, *transport.Message) error { return nil }
