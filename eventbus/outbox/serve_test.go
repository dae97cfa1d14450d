package outbox_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// recordingBus returns a bus that sends to the rig's record.
func (r *rig) recordingBus() *eventbus.Bus {
	broker, err := memory.New(memory.Config{})
	check.OK(r.t, err)
	bus, closeBus, err := eventbus.Provide(broker, eventbus.Config{
		Logger: quiet, PublishMiddleware: []eventbus.PublishMiddleware{func(transport.Publisher) transport.Publisher { return r }},
	})
	check.OK(r.t, err)
	r.t.Cleanup(closeBus)
	return bus
}

// background runs f until the test ends or stop is called.
func background(t *testing.T, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func (r *rig) serve(bus *eventbus.Bus) (stop func()) {
	return background(r.t, func(ctx context.Context) {
		cfg := outbox.RelayConfig{Poll: 5 * time.Millisecond, Logger: quiet, Lease: leader.Config{TTL: time.Minute, Poll: 10 * time.Millisecond}}
		check.Is(r.t, r.Serve(ctx, bus, cfg), nil)
	})
}

func awaitReasons(t *testing.T, bus *eventbus.Bus, want ...string) {
	t.Helper()
	check.Eventually(t, "the reasons are "+strings.Join(want, "; "), func() bool {
		h := bus.Health()
		matches := len(h.Outboxes) == 1 && len(h.Reasons) == len(want) && (h.Condition == eventbus.Degraded) == (len(want) > 0)
		for i := range want {
			matches = matches && strings.Contains(h.Reasons[i], want[i])
		}
		return matches
	})
}

func TestOneCallRelaysOnOneReplicaAtATime(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		first, second := newRig(t, db), newRig(t, db)
		stop := first.serve(first.recordingBus())
		first.commit(events("a1")...)
		first.wantSent("a1")
		passive := second.recordingBus()
		second.serve(passive)
		awaitReasons(t, passive)
		second.commit(events("a2")...)
		first.wantSent("a1", "a2")
		stop()
		second.commit(events("a3")...)
		second.wantSent("a3")
	})
}

func TestHealthShowsAMissingRelayParkedRowsAndAnOldBacklog(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		bus := r.recordingBus()
		stopWatching := background(t, func(ctx context.Context) { r.Watch(ctx, bus) })
		awaitReasons(t, bus, "no relay is running")

		r.refusal.Store("a1", transport.ErrPermanent)
		r.refusal.Store("b1", transport.ErrQuota)
		for _, m := range append(events("a1", "a2", "b1"), later("c1", month)) {
			r.commit(m)
		}
		stop := r.serve(r.recordingBus())
		check.Eventually(t, "both have failed", func() bool { return db.Count(t, "holdfast_outbox WHERE attempts > 0") == 2 })
		awaitReasons(t, bus, "outbox holdfast_outbox: 1 parked")
		stop()

		db.Do(t, "UPDATE holdfast_outbox SET created_at = '2001-01-01 00:00:00';\nUPDATE holdfast_outbox_relay SET seen_at = '2001-01-01 00:00:00';\n"+comeDue)
		awaitReasons(t, bus, "no relay", "1 parked", "the oldest of 3 unsent rows", "overdue")
		s := bus.Health().Outboxes[0]
		if age := time.Since(time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)); (age-s.Oldest).Abs() > time.Hour || (age-s.Overdue).Abs() > time.Hour {
			t.Errorf("the ages are %v and %v, want %v", s.Oldest, s.Overdue, age)
		}
		probe := httptest.NewRecorder()
		bus.Readiness().ServeHTTP(probe, httptest.NewRequest(http.MethodGet, "/", nil))
		check.Equal(t, "readiness", probe.Code, http.StatusOK)
		check.Contains(t, probe.Body.String(), `"table":"holdfast_outbox","backlog":3,`, `"retrying":1,"parked":1,"delayed":1,"relay_missing":true`)

		stopWatching()
		check.Equal(t, "the condition with no watch", bus.Health().Condition, eventbus.Healthy)
	})
}

func TestWithOnlyTheFirstReleasesTablesAnUntriedRowShowsAMissingRelay(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		box, err := outbox.NewOn(db.On, outbox.Config{})
		check.OK(t, err)
		db.Do(t, box.Schema()[0])
		(&rig{Outbox: box, t: t, db: db}).commit(events("a1")...)
		for _, step := range []struct {
			set     string
			missing bool
		}{{"attempts = 0", false}, {"created_at = '2001-01-01 00:00:00'", true}, {"attempts = 1", false}} {
			db.Do(t, "UPDATE holdfast_outbox SET "+step.set)
			status, err := box.Status(t.Context())
			check.OK(t, err)
			check.Equal(t, "whether the relay is missing with "+step.set, status.RelayMissing, step.missing)
		}
	})
}

func TestServeStartsDuringAnOutageOfTheDatabaseAndHealthSaysSo(t *testing.T) {
	sqltest.EachOwnServer(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.commit(events("a1")[0], later("b1", soon))
		db.Server.Kill(t)
		bus := r.recordingBus()
		r.serve(bus)
		awaitReasons(t, bus, "read the status")
		check.Equal(t, "whether the status is unknown", bus.Health().Outboxes[0].Unknown, true)
		db.Server.Restart(t)
		r.wantSent("a1", "b1")
		awaitReasons(t, bus)
	})
}

func TestServeRefusesBadSettingsAndAMissingTable(t *testing.T) {
	db := sqltest.SQLite(t)
	box, err := outbox.NewOn(db.On, outbox.Config{})
	check.OK(t, err)
	bus := (&rig{t: t}).recordingBus()
	check.Names(t, box.Serve(t.Context(), nil, outbox.RelayConfig{}), "nil")
	check.Names(t, box.Serve(t.Context(), bus, outbox.RelayConfig{Lease: leader.Config{TTL: 15}}), "Lease", "TTL")
	check.Is(t, box.Serve(t.Context(), bus, outbox.RelayConfig{Logger: quiet}), outbox.ErrSchema)
}
