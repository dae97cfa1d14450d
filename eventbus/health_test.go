package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// wantHealth checks the snapshot, and that the probes agree with it.
func (r *rig) wantHealth(want eventbus.Condition, reasons ...string) {
	r.t.Helper()
	synctest.Wait()
	h := r.Health()
	check.Equal(r.t, "condition", h.Condition, want)
	check.Contains(r.t, strings.Join(h.Reasons, "; "), reasons...)
	for _, p := range []struct {
		name   string
		probe  http.Handler
		passes bool
	}{
		{"liveness", r.Liveness(), want != eventbus.Stopped},
		{"readiness", r.Readiness(), want == eventbus.Healthy || want == eventbus.Degraded},
	} {
		w := httptest.NewRecorder()
		p.probe.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		check.Equal(r.t, p.name, w.Code, map[bool]int{true: http.StatusOK, false: http.StatusServiceUnavailable}[p.passes])
		check.Contains(r.t, w.Body.String(), `"condition":"`+string(want)+`"`)
	}
}

func TestAnOutageIsDegradedUntilTheBufferIsFull(t *testing.T) {
	run(t, eventbus.Config{Buffer: buffer.Config{Size: new(2)}}, func(t *testing.T, r *rig) {
		r.wantHealth(eventbus.Healthy)
		r.publish("a")
		r.broker.SetDown(true)
		r.publish("b")
		pass(time.Minute)
		r.wantHealth(eventbus.Degraded, "the broker is down")
		check.Equal(t, "oldest", r.Health().Backlog.Oldest, time.Minute)
		r.publish("c", "d")
		r.wantHealth(eventbus.Failing, "can hold no more", "dropped: overflow")
		r.broker.SetDown(false)
		r.wantHealth(eventbus.Degraded, "dropped: overflow")
		pass(time.Minute)
		r.wantHealth(eventbus.Healthy)
		check.Equal(t, "reconnects", r.Stats().Reconnects, 1)
	})
}

func TestAnOutageThatNothingCanBeHeldThroughIsFailing(t *testing.T) {
	for name, c := range map[string]struct {
		buffer  buffer.Config
		connect bool
	}{
		"never connected": {}, "buffering off": {buffer.Config{Size: new(0)}, true}, "out of bytes": {buffer.Config{MaxBytes: 60}, true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, eventbus.Config{Buffer: c.buffer}, func(t *testing.T, r *rig) {
				if c.connect {
					check.OK(t, r.Connect(t.Context()))
				}
				r.broker.SetDown(true)
				_ = r.Publish(t.Context(), &eventbus.Message{Topic: "t"})
				r.wantHealth(eventbus.Failing, "the broker is down")
			})
		})
	}
}

func TestGapsThatTheConnectionHidesShowInTheHealth(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.publish("a")
		r.broker.blocked.Store(true)
		r.publish("b")
		r.wantHealth(eventbus.Degraded, "takes no events")
		r.broker.blocked.Store(false)
		pass(time.Minute)
		r.wantHealth(eventbus.Healthy)
		r.broker.observer.Problem(errors.New("lost the queue at amqp://u:hunter2@h"))
		r.wantHealth(eventbus.Degraded, "lost the queue at amqp://u:[redacted]@h")
	})
}

func TestAClosingBusIsAliveButNotReady(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{}, work(time.Second))
		r.publish("a")
		check.Equal(t, "subscriptions", r.Health().Subscriptions, 1)
		closed := start(func() error { return r.Close(context.Background()) })
		r.wantHealth(eventbus.Stopping)
		pass(time.Second)
		check.OK(t, closed())
		r.wantHealth(eventbus.Stopped)
	})
}

func TestHealthAndTheLogFollowTheCauseOfAnOutage(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		fails := func(format string, args ...any) {
			r.broker.observer.StillUnavailable(transport.Status{State: transport.Down, Err: fmt.Errorf(format, args...)})
			pass(time.Second)
		}
		lines := func() int { return strings.Count(r.log.String(), "broker still unavailable") }
		r.publish("a")
		r.broker.SetDown(true)
		for port := range 100 {
			fails("login from port %d refused", port)
		}
		r.wantHealth(eventbus.Degraded, "login from port 99 refused")
		check.Contains(t, r.log.String(), "login from port 0 refused")
		check.Equal(t, "lines for one cause", lines(), 1)

		for range 20 {
			fails("reset")
			fails("no answer")
		}
		check.Equal(t, "lines for causes that take turns", lines(), 5)
		for range 60 {
			fails("no such vhost")
		}
		check.Equal(t, "lines for the cause that stayed", strings.Count(r.log.String(), "no such vhost"), 1)
		check.Equal(t, "outages", r.Stats().Outages, 1)
	})
}
