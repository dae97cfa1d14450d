package eventbus_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
)

// bury dead-letters the events a, b and c, a minute apart, in the group "g".
func (r *rig) bury() eventbus.Group {
	m := r.subscribe(eventbus.Subscription{}, func(_ context.Context, m *eventbus.Message) error {
		return eventbus.Permanent(errors.New("No Stock for " + m.ID))
	})
	for _, e := range []eventbus.Message{{ID: "a", Topic: "order.placed", Key: "1"}, {ID: "b", Topic: "order.paid", Key: "2"}, {ID: "c", Topic: "user.left", Key: "1"}} {
		check.OK(r.t, r.Publish(r.t.Context(), &e))
		pass(time.Minute)
	}
	check.OK(r.t, m.Stop(r.t.Context()))
	return r.Group("g")
}

func deadIDs(t *testing.T, g eventbus.Group, f eventbus.DeadFilter) (ids string) {
	t.Helper()
	for d, err := range g.Dead(t.Context(), f) {
		check.OK(t, err)
		ids += d.Message.ID
	}
	return ids
}

func TestAFilterPicksDeadLetters(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		second := time.Now().Add(time.Minute)
		g := r.bury()
		for _, c := range []struct {
			filter eventbus.DeadFilter
			want   string
		}{
			{eventbus.DeadFilter{}, "abc"},
			{eventbus.DeadFilter{IDs: []string{"c", "a", "x"}}, "ac"},
			{eventbus.DeadFilter{Topic: "order.*"}, "ab"},
			{eventbus.DeadFilter{Topic: "order.*", Key: "1"}, "a"},
			{eventbus.DeadFilter{Cause: "stock FOR b"}, "b"},
			{eventbus.DeadFilter{Since: second}, "bc"},
			{eventbus.DeadFilter{Until: second}, "a"},
			{eventbus.DeadFilter{Since: second, Limit: 1}, "b"},
		} {
			check.Equal(t, "picked", deadIDs(t, g, c.filter), c.want)
			n, err := g.CountDead(t.Context(), c.filter)
			check.OK(t, err)
			check.Equal(t, "counted", n, len(c.want))
		}
		for range g.Dead(t.Context(), eventbus.DeadFilter{}) {
			break // going on after this would panic
		}
	})
}

func TestReplayAndRemoveTakeOnlyWhatIsPicked(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		g := r.bury()
		var progress []int
		n, err := g.Remove(t.Context(), eventbus.DeadFilter{Key: "2", Progress: func(read, picked int) { progress = append(progress, read, picked) }})
		check.OK(t, err)
		check.Equal(t, "removed", n, 1)
		check.List(t, "progress", progress, 1, 0, 2, 1, 3, 1)
		n, err = g.Replay(t.Context(), eventbus.DeadFilter{IDs: []string{"c"}})
		check.OK(t, err)
		check.Equal(t, "replayed", n, 1)
		status, err := g.Status(t.Context())
		check.OK(t, err)
		check.Equal(t, "status", status, eventbus.GroupStatus{Backlog: 1, Dead: 1})
		check.List(t, "handled", r.subscribe(eventbus.Subscription{}, succeed).topics(), "user.left")
		check.Equal(t, "left", deadIDs(t, g, eventbus.DeadFilter{}), "a")
	})
}

func TestAMistakenRequestForDeadLettersChangesNothing(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		g := r.bury()
		for want, f := range map[string]eventbus.DeadFilter{
			"set All": {IDs: []string{}}, "Limit is -1": {All: true, Limit: -1}, "a..b": {Topic: "a..b"},
			"Until is not after": {Since: time.Now(), Until: time.Now()},
		} {
			_, err := g.Remove(t.Context(), f)
			check.Names(t, err, want)
		}
		_, err := r.Group("typo").Replay(t.Context(), eventbus.DeadFilter{All: true})
		check.Is(t, err, eventbus.ErrNoGroup)
		check.Equal(t, "left", deadIDs(t, g, eventbus.DeadFilter{}), "abc")

		r.broker.can.Admin = nil
		_, err = open(t, r.broker.peer(), eventbus.Config{}).Group("g").Status(t.Context())
		check.Is(t, err, eventbus.ErrUnsupported)
	})
}

func TestAReplayGetsPastDeduplicationWithAFreshBudget(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		dedup, err := middleware.NewDedup(middleware.DedupConfig{})
		check.OK(t, err)
		var broken atomic.Bool
		m := r.subscribe(eventbus.Subscription{Middleware: []middleware.Handle{dedup.Handle}}, func(context.Context, *eventbus.Message) error {
			if broken.Load() {
				return errBoom
			}
			return nil
		})
		for _, fails := range []bool{true, false} { // one copy dies, and another is marked as seen
			broken.Store(fails)
			check.OK(t, r.Publish(t.Context(), &eventbus.Message{ID: "a", Topic: "t"}))
			pass(5 * time.Minute)
		}
		broken.Store(true)
		_, err = r.Group("g").Replay(t.Context(), eventbus.DeadFilter{All: true})
		check.OK(t, err)
		pass(5 * time.Minute)
		synctest.Wait()
		var numbers []int
		for _, a := range m.attempts() {
			numbers = append(numbers, a.number)
		}
		check.List(t, "attempts", numbers, 1, 2, 3, 4, 1, 1, 2, 3, 4)
	})
}
