package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"sync"

	"github.com/holdfast/holdfast/eventbus"
)

// Feed prints every event, and so can tell when a request has run its course.
type Feed struct {
	Out io.Writer

	waiting sync.Map `wire:"-"` // request ID → *course
}

// course is the events of one request. Kafka keeps no order between topics, so none is sure to come last.
type course struct {
	events int
	seen   map[string]bool // by ID; the feed has one worker
	done   chan struct{}
}

var feedSubscription = eventbus.Subscription{Ephemeral: true}

// route is an untyped handler for the pattern "#", which matches every topic.
func (f *Feed) route() eventbus.Route { return eventbus.Route{Topic: "#", Handler: f.print} }

func (f *Feed) print(_ context.Context, m *eventbus.Message) error {
	fmt.Fprintf(f.Out, "%-18s %s\n", m.Topic, m.Body)
	if found, ok := f.waiting.Load(m.Headers[requestHeader]); ok {
		c := found.(*course)
		if c.seen[m.ID] = true; len(c.seen) == c.events {
			f.waiting.Delete(m.Headers[requestHeader])
			close(c.done)
		}
	}
	return nil
}

// Follow runs a request and waits for as many events as it leads to. Going by IDs means that neither
// a duplicate nor an event left by an earlier run is taken for one.
func (f *Feed) Follow(ctx context.Context, events int, request func(context.Context) error) error {
	id, c := rand.Text(), &course{events: events, seen: map[string]bool{}, done: make(chan struct{})}
	f.waiting.Store(id, c)
	if err := request(context.WithValue(ctx, requestKey{}, id)); err != nil {
		return err
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for its events: %w", context.Cause(ctx))
	}
}
