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

func newGate(t *testing.T, store middleware.VersionStore) (*middleware.VersionGate, *counted) {
	g, err := middleware.NewVersionGate(middleware.VersionGateConfig{Store: store})
	check.OK(t, err)
	return g, &counted{t: t, link: g.Handle}
}

func TestTheGateHandlesOnlyTheNextVersion(t *testing.T) {
	g, c := newGate(t, &middleware.MemoryVersions{})
	for i, step := range []struct {
		group, key string
		version    int64
		fails, ran bool
		action     transport.Action
	}{
		{"g", "k", 2, false, false, transport.Retry},
		{"g", "k", 1, true, true, transport.Release}, // a failure does not advance
		{"g", "k", 1, false, true, transport.Ack},
		{"g", "k", 1, false, false, transport.Ack},
		{"g", "k", 2, false, true, transport.Ack},
		{"g", "other key", 1, false, true, transport.Ack},
		{"other group", "k", 1, false, true, transport.Ack},
		{"g", "k", 0, false, true, transport.Ack},
		{"g", "", 1, false, false, transport.DeadLetter},
	} {
		if c.err = nil; step.fails {
			c.err = errBoom
		}
		ran, err := c.ran(middleware.Delivery{Group: step.group}, transport.Message{Key: step.key, Version: step.version})
		if action := middleware.Settlement(err, 1).Action; ran != step.ran || action != step.action {
			t.Errorf("step %d: ran is %t, and the action is %d for %v", i, ran, action, err)
		}
	}
	check.Equal(t, "stale", g.Stale(), 1)
}

func TestAnEarlyVersionSpendsNoAttemptAndInTheEndNamesTheMissingOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, c := newGate(t, middleware.VersionColumn(func(context.Context, string) (int64, error) { return 6, nil }))
		retry, err := middleware.Retry(middleware.RetryPolicy{Retries: new(0)})
		check.OK(t, err)
		c.link = func(h transport.Handler) transport.Handler { return middleware.ChainHandle(h, retry, g.Handle) }

		began, o := time.Now(), transport.Settlement{Action: transport.Retry}
		for o.Action == transport.Retry && time.Since(began) < time.Hour {
			time.Sleep(o.Delay + time.Nanosecond)
			_, err := c.ran(middleware.Delivery{Attempt: o.Retries + 1, PostponedAt: o.PostponedAt}, transport.Message{Key: "k", Version: 9})
			o = middleware.Settlement(err, o.Retries+1)
		}
		check.Equal(t, "attempts spent", o.Retries, 0)
		check.Equal(t, "waited", time.Since(began).Truncate(time.Second), 10*time.Minute)
		check.Contains(t, o.Cause, `version 7 of key "k" is missing`)
	})
}

func TestAFullMemoryStoreFailsNewKeysAndForgetsNone(t *testing.T) {
	_, c := newGate(t, &middleware.MemoryVersions{MaxKeys: 1})
	_, err := c.ran(middleware.Delivery{}, transport.Message{Key: "a", Version: 1})
	check.OK(t, err)
	ran, err := c.ran(middleware.Delivery{}, transport.Message{Key: "b", Version: 1})
	check.Names(t, err, "MaxKeys is 1")
	check.Equal(t, "the new key ran", ran, false)
	ran, _ = c.ran(middleware.Delivery{}, transport.Message{Key: "a", Version: 2})
	check.Equal(t, "the old key ran", ran, true)
}

func TestBadGateSettingsAreRefused(t *testing.T) {
	_, err := middleware.NewVersionGate(middleware.VersionGateConfig{})
	check.Names(t, err, "Store")
	_, err = middleware.NewVersionGate(middleware.VersionGateConfig{Store: &middleware.MemoryVersions{}, Delay: -1})
	check.Names(t, err, "Delay")
}
