package eventbus_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// number is a topic whose events have one of ten keys.
var number = eventbus.NewTopic[int]("n").WithKey(func(n int) string { return strconv.Itoa(n % 10) })

// bothOrders runs a test in the group "g", with and without Ordered.
func bothOrders(t *testing.T, test func(*testing.T, *rig, eventbus.Subscription)) {
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered=", ordered), func(t *testing.T) {
			run(t, eventbus.Config{}, func(t *testing.T, r *rig) { test(t, r, eventbus.Subscription{Group: "g", Ordered: ordered}) })
		})
	}
}

func (r *rig) route(s eventbus.Subscription, routes ...eventbus.Route) *eventbus.Consumer {
	r.t.Helper()
	c, err := r.SubscribeRoutes(r.t.Context(), s, routes...)
	check.OK(r.t, err)
	return c
}

// count publishes the numbers from first to before end. Each is its event's ID.
func (r *rig) count(first, end int) {
	r.t.Helper()
	var msgs []*eventbus.Message
	for _, n := range span(first, end) {
		m, err := number.Message(n)
		check.OK(r.t, err)
		m.ID, msgs = strconv.Itoa(n), append(msgs, m)
	}
	check.OK(r.t, r.Publish(r.t.Context(), msgs...))
	synctest.Wait()
}

func span(first, end int) (ns []int) {
	for n := first; n < end; n++ {
		ns = append(ns, n)
	}
	return ns
}

func sorted(ns []int) []int { return slices.Sorted(slices.Values(ns)) }

// recording is a handler that records its events.
func recording(seen *check.Record[int]) eventbus.Route {
	return number.Route(func(_ context.Context, n int) error { seen.Add(n); return nil })
}

func (r *rig) deadNumbers() (ns []int) {
	synctest.Wait()
	for _, d := range r.broker.DeadLetters("g") {
		n, _ := strconv.Atoi(d.Message.ID)
		ns = append(ns, n)
	}
	return sorted(ns)
}

func wantKeyOrder(t *testing.T, ns []int) {
	t.Helper()
	last := map[int]int{}
	for _, n := range ns {
		if before, seen := last[n%10]; seen && before >= n {
			t.Fatalf("%d came after %d, which has the same key", n, before)
		}
		last[n%10] = n
	}
}

// wantState checks the bus's one subscription, and what its reason names.
func (r *rig) wantState(state eventbus.ConsumerState, names ...string) {
	r.t.Helper()
	synctest.Wait()
	h, condition := r.Health(), eventbus.Degraded
	if state == eventbus.ConsumerRunning || state == eventbus.ConsumerPaused {
		condition = eventbus.Healthy
	}
	check.Equal(r.t, "the state", h.Consumers[0].State, state)
	check.Equal(r.t, "the condition", h.Condition, condition)
	check.Contains(r.t, strings.Join(h.Reasons, "; "), names...)
}
