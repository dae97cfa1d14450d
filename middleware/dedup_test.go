package middleware_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// counted is a link around a handler that counts its runs, and fails while err is set.
type counted struct {
	t    *testing.T
	link middleware.Handle
	err  error
}

// ran delivers m and reports whether it reached the handler.
func (c *counted) ran(d middleware.Delivery, m transport.Message) (ran bool, err error) {
	err = c.link(func(context.Context, *transport.Message) error { ran = true; return c.err })(middleware.WithDelivery(c.t.Context(), d), &m)
	return ran, err
}

func (c *counted) want(group, id string, want bool) {
	c.t.Helper()
	got, _ := c.ran(middleware.Delivery{Group: group, Ephemeral: group == ""}, transport.Message{ID: id})
	check.Equal(c.t, "whether "+group+" ran "+id, got, want)
}

func newDedup(t *testing.T, cfg middleware.DedupConfig) (*middleware.Dedup, *counted) {
	d, err := middleware.NewDedup(cfg)
	check.OK(t, err)
	return d, &counted{t: t, link: d.Handle}
}

func TestDedupSkipsWhatItsOwnGroupHandled(t *testing.T) {
	d, c := newDedup(t, middleware.DedupConfig{})
	c.want("g", "a", true)
	c.want("g", "a", false)
	c.want("other", "a", true)
	for range 2 {
		c.want("g", "", true)
		c.want("", "a", true)
	}
	check.Equal(t, "duplicates", d.Duplicates(), 1)
}

func TestOnlySuccessMarksAnEventAsSeen(t *testing.T) {
	_, c := newDedup(t, middleware.DedupConfig{})
	c.err = errBoom
	c.want("g", "a", true)
	c.err = nil
	c.want("g", "a", true)
}

func TestDedupForgetsPastItsSizeAndItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, c := newDedup(t, middleware.DedupConfig{Size: 2, Window: time.Minute})
		for _, id := range []string{"a", "b", "c", "a"} {
			c.want("g", id, true)
		}
		time.Sleep(time.Minute - 1)
		c.want("g", "c", false)
		time.Sleep(time.Nanosecond)
		c.want("g", "c", true)
	})
}

func TestADuplicateWaitsForTheOutcomeOfTheFirst(t *testing.T) {
	for first, runs := range map[error]bool{nil: false, errBoom: true} {
		synctest.Test(t, func(t *testing.T) {
			d, c := newDedup(t, middleware.DedupConfig{})
			slow := d.Handle(func(context.Context, *transport.Message) error { time.Sleep(time.Second); return first })
			go func() {
				_ = slow(middleware.WithDelivery(t.Context(), middleware.Delivery{Group: "g"}), &transport.Message{ID: "a"})
			}()
			synctest.Wait()
			c.want("g", "a", runs)
		})
	}
}

func TestBadDedupBoundsAreRefused(t *testing.T) {
	_, err := middleware.NewDedup(middleware.DedupConfig{Size: -1})
	check.Names(t, err, "Size is -1")
}
