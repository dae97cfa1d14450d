package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// patience bounds each wait, so that a lost event fails its test and not the whole binary.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	code := rabbittest.Main(kafkatest.Around(m))
	stopSpring(code != 0)
	os.Exit(code)
}

// order is what the neighbours exchange. testdata/Spring.java has the same record.
type order struct {
	ID    string `json:"id"`
	Item  string `json:"item"`
	Cents int    `json:"cents"`
}

var tea = order{ID: "o-1", Item: "thé vert 茶", Cents: 450}

// text is the codec of bodies that are plain strings.
type text struct{}

func (text) ContentType() string                   { return "text/plain" }
func (text) Marshal(s string) ([]byte, error)      { return []byte(s), nil }
func (text) Unmarshal(body []byte) (string, error) { return string(body), nil }

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// unique returns a name that no other test has. Like many real names, it has an underscore.
func unique(prefix string) string { return prefix + "_" + strings.ToLower(rand.Text()[:10]) }

func newBus(t *testing.T, tr eventbus.Transport, links ...eventbus.PublishMiddleware) *eventbus.Bus {
	t.Helper()
	bus, closeBus, err := eventbus.Provide(tr, eventbus.Config{
		Service:           "shop",
		PublishMiddleware: links,
		Logger:            slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	check.OK(t, err)
	t.Cleanup(closeBus)
	return bus
}

// handled is a value that a typed handler was given, with the rest of its event.
type handled[T any] struct {
	value T
	*eventbus.Message
}

// collect returns a route that adds the topic's events to got.
func collect[T any](topic eventbus.Topic[T], got *check.Record[handled[T]]) eventbus.Route {
	return topic.Route(func(ctx context.Context, v T) error {
		got.Add(handled[T]{v, eventbus.DeliveryFrom(ctx).Clone()})
		return nil
	})
}

func subscribe(t *testing.T, bus *eventbus.Bus, s eventbus.Subscription, routes ...eventbus.Route) {
	t.Helper()
	_, err := bus.SubscribeRoutes(bounded(t), s, routes...)
	check.OK(t, err)
}

// publish sends v with some headers, and returns the event's ID once the broker has it.
func publish[T any](t *testing.T, bus *eventbus.Bus, topic eventbus.Topic[T], v T, headers map[string]string) (id string) {
	t.Helper()
	m, err := topic.Message(v)
	check.OK(t, err)
	m.ID, m.Headers = unique("event"), headers
	check.OK(t, bus.Publish(eventbus.Confirmed(bounded(t)), m))
	return m.ID
}

// await returns what got has, once that is n values or more.
func await[T any](t *testing.T, got *check.Record[T], n int) []T {
	t.Helper()
	check.Eventually(t, fmt.Sprintf("%d events arrive", n), func() bool { return len(got.All()) >= n })
	return got.All()
}

// awaitHandled is await for a bus's handler. It gives up at a dead letter, whose cause is in the test's log.
func awaitHandled[T any](t *testing.T, bus *eventbus.Bus, got *check.Record[T], n int) []T {
	t.Helper()
	check.Eventually(t, fmt.Sprintf("%d events are handled", n), func() bool {
		check.Equal(t, "the number of dead letters", bus.Stats().DeadLettered, 0)
		return len(got.All()) >= n
	})
	return got.All()
}

// awaitDead returns a group's first dead letter.
func awaitDead(t *testing.T, bus *eventbus.Bus, group string) (first eventbus.Dead) {
	t.Helper()
	check.Eventually(t, "a dead letter is listed", func() bool {
		if bus.Stats().DeadLettered == 0 {
			return false
		}
		for dead, err := range bus.Group(group).Dead(bounded(t), eventbus.DeadFilter{}) {
			check.OK(t, err)
			first = dead
			return true
		}
		return false
	})
	return first
}
