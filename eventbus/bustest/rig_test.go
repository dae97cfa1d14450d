package bustest_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	asked = eventbus.NewTopic[int]("n.asked").WithKey(func(n int) string { return fmt.Sprint(n % 3) })
	done  = eventbus.NewTopic[int]("n.done")
)

// both runs a test on the real clock and in a bubble.
func both(t *testing.T, test func(*testing.T)) {
	t.Run("plain", test)
	t.Run("bubble", func(t *testing.T) { synctest.Test(t, test) })
}

// bothOrders also runs it with and without Ordered.
func bothOrders(t *testing.T, test func(*testing.T, eventbus.Subscription)) {
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered=", ordered), func(t *testing.T) {
			both(t, func(t *testing.T) { test(t, eventbus.Subscription{Group: "g", Ordered: ordered}) })
		})
	}
}

func on(t *testing.T, bus *bustest.Bus, s eventbus.Subscription, h func(context.Context, int) error) *eventbus.Consumer {
	t.Helper()
	c, err := bus.SubscribeRoutes(t.Context(), s, asked.Route(h))
	check.OK(t, err)
	return c
}

func ask(t *testing.T, bus *bustest.Bus, ns ...int) {
	t.Helper()
	for _, n := range ns {
		check.OK(t, asked.Publish(t.Context(), bus, n))
	}
}

func upTo(n int) (ns []int) {
	for i := range n {
		ns = append(ns, i)
	}
	return ns
}

// fakeT records a failure, where a real test would fail.
type fakeT struct {
	cleanups []func()
	failed   bool
	output   string
}

func (*fakeT) Helper()                           {}
func (f *fakeT) Cleanup(do func())               { f.cleanups = append(f.cleanups, do) }
func (f *fakeT) Failed() bool                    { return f.failed }
func (f *fakeT) Logf(format string, args ...any) { f.output += fmt.Sprintf(format+"\n", args...) }

func (f *fakeT) Fatalf(format string, args ...any) {
	f.Logf(format, args...)
	f.failed = true
	runtime.Goexit()
}

func (f *fakeT) cleanUp() {
	for _, do := range slices.Backward(f.cleanups) {
		do()
	}
}

// failure returns the output of a test that must fail.
func failure(t *testing.T, test func(bustest.T)) string {
	t.Helper()
	f, over := &fakeT{}, make(chan struct{})
	go func() {
		defer close(over)
		defer f.cleanUp()
		test(f)
	}()
	<-over
	check.Equal(t, "whether the test failed", f.failed, true)
	return f.output
}
