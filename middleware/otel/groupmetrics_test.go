package otel_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/otel"
	"github.com/holdfast/holdfast/transport"
)

const ofList = "holdfast.service=shop,messaging.system=memory"

func ofGroup(name string) string {
	return "holdfast.service=shop,messaging.consumer.group.name=" + name + ",messaging.system=memory"
}

func TestAWatchedGroupHasGaugesUnlessItCannotBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, otel.Config{})
		bus := r.bus(eventbus.Config{})
		r.handle(bus, func(context.Context, *eventbus.Message) error { return eventbus.Permanent(context.Canceled) })
		publish := func(n int) {
			for range n {
				check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "t"}))
			}
			time.Sleep(time.Minute)
		}
		publish(2)
		check.OK(t, bus.Group("g").Pause(t.Context()))
		publish(0)
		publish(3)
		r.wantPoints("holdfast.group.unreadable", nil)
		go func() { check.OK(t, bus.WatchGroups(t.Context(), 0)) }()
		synctest.Wait()
		figures := map[string]float64{"backlog": 3, "dead_letters": 2, "members": 1, "paused": 1, "oldest.age": 60}
		for name, n := range figures {
			r.wantPoints("holdfast.group."+name, map[string]float64{ofGroup("g"): n})
		}
		r.wantPoints("holdfast.group.unreadable", map[string]float64{ofList: 0, ofGroup("g"): 0})

		r.broker.SetDown(true)
		publish(0)
		for name := range figures {
			r.wantPoints("holdfast.group."+name, nil)
		}
		r.wantPoints("holdfast.group.unreadable", map[string]float64{ofList: 1, ofGroup("g"): 1})
	})
}

func TestWatchedGroupsPastTheLimitAreAddedUp(t *testing.T) {
	r := newRig(t, otel.Config{})
	var samples []middleware.GroupSample
	for i := range 500 {
		samples = append(samples, middleware.GroupSample{
			Name: fmt.Sprint("g", i), Status: transport.GroupStatus{Backlog: 2, Dead: 3, Members: 4, Paused: true},
			Oldest: time.Duration(500-i) * time.Second, OldestKnown: true,
		})
	}
	hooks := r.Watch(middleware.Watched{Service: "shop", System: "memory", Groups: func() middleware.GroupSamples {
		return middleware.GroupSamples{Watching: true, Samples: samples}
	}})
	defer hooks.Close()
	rest := ofGroup("_OTHER")
	for name, want := range map[string]float64{"backlog": 600, "dead_letters": 900, "members": 1200, "paused": 300, "oldest.age": 300} {
		points := r.points("holdfast.group." + name)
		check.List(t, name, []float64{float64(len(points)), points[rest]}, 201, want)
	}

	hooks.Settled(middleware.Settled{Delivery: middleware.Delivery{Message: new(transport.Message), Group: "own"}})
	check.Contains(t, fmt.Sprint(r.points("holdfast.settled")), "group.name=own")

	samples[299].OldestKnown = false
	check.Equal(t, "ages", len(r.points("holdfast.group.oldest.age")), 200)
	samples[399] = middleware.GroupSample{Name: samples[399].Name, Unknown: true}
	check.Equal(t, "backlogs", len(r.points("holdfast.group.backlog")), 200)
	check.Equal(t, "unreadable", r.points("holdfast.group.unreadable")[rest], 1)
}
