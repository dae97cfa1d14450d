package saga_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

// populate makes the instances a, which is asleep with a timer, b, which has finished, and c, which has not started.
func (r *rig) populate(cfg saga.Config) {
	run(r, r.diary().WithConfig(cfg), 1)
	r.then("sleep", func(c *saga.Instance[diary]) { c.Enter("asleep"); c.After("alarm", month) })
	r.then("finish", func(c *saga.Instance[diary]) { c.Finish("over") })
	r.send(opened, "sleep")
	check.OK(r.t, opened.Publish(r.t.Context(), r.bus, note{"b", "finish"}))
	check.OK(r.t, noted.Publish(r.t.Context(), r.bus, note{"c", "early"}))
	r.settle()
}

func (r *rig) list(q saga.Query) string {
	found, err := r.store.List(r.t.Context(), q)
	check.OK(r.t, err)
	var ids []string
	for _, in := range found {
		ids = append(ids, in.ID)
	}
	return strings.Join(ids, "")
}

func TestInstancesAreListedByStateAndAge(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.populate(saga.Config{})
		db.Do(t, "UPDATE holdfast_saga SET created_at = '2001-01-01 00:00:00' WHERE id = 'b'")
		yesterday := time.Now().Add(-24 * time.Hour)
		for q, want := range map[saga.Query]string{
			{}: "bac", {Limit: 2}: "ba", {Saga: "other"}: "", {Saga: "diary", Status: saga.Running}: "a", {Stage: "asleep"}: "a", {Status: saga.Waiting}: "c",
			{Stage: "over"}: "b", {Stage: "\x00\xff"}: "", {Status: "\x00\xff"}: "", {Stage: "running"}: "",
			{Status: saga.Finished, Stage: "over"}: "b", {Status: saga.Running, Stage: "over"}: "", {Until: yesterday}: "b", {Since: yesterday}: "ac",
		} {
			check.Equal(t, fmt.Sprintf("%+v", q), r.list(q), want)
		}
		check.Equal(t, "whether the time is right", time.Since(r.info().Updated).Abs() < time.Hour, true)
		_, err := r.store.List(t.Context(), saga.Query{Limit: -1})
		check.Names(t, err, "Limit")
	})
}

func TestAnOperatorEndsAnInstanceWithItsTimers(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.populate(saga.Config{})
		check.OK(t, r.store.End(t.Context(), "diary", "a", "by phone"))
		check.Is(t, r.store.End(t.Context(), "diary", "a", ""), saga.ErrFinished)
		check.Is(t, r.store.End(t.Context(), "diary", "nobody", ""), saga.ErrNotFound)
		check.Equal(t, "instances", r.list(saga.Query{}), "abc")
		r.wantWaiting(1) // c's event
		r.send(noted, "too late")
		r.wantDead(`finished as "ended"`)
		r.wantHistory("diary.opened applied asleep", "operator ended ended", "diary.noted refused ended")
	})
}

func TestOnlyInstancesThatHaveBeenClosedForKeepArePrunedWithTheirHistory(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.populate(saga.Config{Keep: time.Millisecond})
		check.Eventually(t, "the finished one is pruned", func() bool { return r.list(saga.Query{}) == "ac" })
		check.Equal(t, "entries", db.Count(t, "holdfast_saga_history"), 2)
		db.Do(t, "UPDATE holdfast_saga SET closed_at = '2001-01-01 00:00:00' WHERE closed_at IS NOT NULL")
		check.Eventually(t, "the one that never started is pruned", func() bool { return r.list(saga.Query{}) == "a" })
		r.wantHistory("diary.opened applied asleep")
	})
}

func TestProvideStoreChecksTheTables(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		_, err := saga.ProvideStore(t.Context(), r.box, saga.StoreConfig{})
		check.OK(t, err)
		_, err = saga.ProvideStore(t.Context(), r.box, saga.StoreConfig{Table: "missing"})
		check.Is(t, err, saga.ErrSchema)
	})
}
