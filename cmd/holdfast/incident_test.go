//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	testcheck "github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/middleware/otel"
)

const planted = "correct-horse-battery"

func signup(key, name, locale string) *eventbus.Message {
	return &eventbus.Message{
		ID: "signup-" + key, Topic: "user.registered", Key: key, ContentType: "application/json",
		Body: fmt.Appendf(nil, `{"name":%q,"locale":%q,"password":%q}`, name, locale, planted),
	}
}

// system is the services of docs/recipes/handle-an-incident.md, with all that they record.
type system struct {
	rabbit
	events    *eventlog.Log
	reader    *eventlog.Reader
	telemetry *otel.Telemetry
	spans     *tracetest.SpanRecorder
	logged    *output
	handled   *output // a line for each event that a group has handled
}

func newSystem(t *testing.T, database string) *system {
	s := &system{rabbit: newRabbit(t), spans: tracetest.NewSpanRecorder(), logged: newOutput(t), handled: newOutput(t)}
	events, store := newLog(t, openSQLiteLog(t, database), eventlog.SQLConfig{Dialect: eventlog.SQLite})
	reader, err := eventlog.NewReader(store)
	check(t, err)
	s.events, s.reader = events, reader
	s.telemetry, err = otel.New(otel.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(s.spans))})
	check(t, err)
	return s
}

func (s *system) service(name, url string, held buffer.Config) *eventbus.Bus {
	client, err := openBroker(brokerFlags{URLs: []string{url}, Namespace: s.namespace})
	check(s.t, err)
	bus, err := eventbus.New(client, eventbus.Config{
		Service: name, Buffer: held, Retry: middleware.RetryPolicy{Retries: new(1), Delays: []time.Duration{10 * time.Millisecond}},
		Logger: slog.New(slog.NewJSONHandler(s.logged, &slog.HandlerOptions{Level: slog.LevelDebug})), LogBodies: true,
		Watchers: []eventbus.Watcher{s.events, s.telemetry},
	})
	check(s.t, err)
	s.t.Cleanup(func() { _ = bus.Close(context.Background()) })
	return bus
}

func (s *system) subscribe(bus *eventbus.Bus, group string, handle func(context.Context, *eventbus.Message) error) {
	_, err := bus.Subscribe(s.t.Context(), eventbus.Subscription{Group: group, Topics: []string{"user.*"}}, func(ctx context.Context, m *eventbus.Message) error {
		err := handle(ctx, m)
		if err == nil {
			fmt.Fprintf(s.handled, "%s %s %s\n", group, m.ID, m.Body)
		}
		return err
	})
	check(s.t, err)
}

func (s *system) startMailer(locales ...string) *eventbus.Bus {
	bus := s.service("mailer", s.URL(), buffer.Config{})
	s.subscribe(bus, "mail", func(ctx context.Context, m *eventbus.Message) error {
		var user struct{ Name, Locale, Password string }
		if err := json.Unmarshal(m.Body, &user); err != nil {
			return err
		}
		if !slices.Contains(locales, user.Locale) {
			return fmt.Errorf("no template for locale %q: %v", user.Locale, user)
		}
		return bus.Publish(ctx, &eventbus.Message{ID: "welcome-" + m.Key, Topic: "mail.sent", Key: m.Key})
	})
	return bus
}

// settles waits until the log has this many records of a key, and the group "mail" has this status.
func (s *system) settles(bus *eventbus.Bus, key string, records int, want eventbus.GroupStatus) {
	testcheck.Eventually(s.t, fmt.Sprintf("key %s has %d records and mail is %+v", key, records, want), func() bool {
		found := 0
		for _, err := range s.reader.Records(s.t.Context(), eventlog.Query{Key: key}) {
			check(s.t, err)
			found++
		}
		status, err := bus.Group("mail").Status(s.t.Context())
		check(s.t, err)
		return found >= records && status == want
	})
}

func TestTheIncidentGoesAsTheOperationsPageSaysAndLeaksNoPassword(t *testing.T) {
	page := openManual(t, "../../docs/recipes/handle-an-incident.md")
	database := filepath.Join(page.dir, "events.db")
	s := newSystem(t, database)
	page.env, page.flags = []string{urlVariable + "=" + s.URL(), dbVariable + "=events.db"}, []string{"--namespace", s.namespace}
	check(t, os.WriteFile(filepath.Join(page.dir, "log.keys"), []byte(keyText("a")+"\n"), 0o600))
	tail := s.spawn(s.URL(), nil, "tail", "user.*", "--json", "--count", "2")
	tail.stderr.await("listening")

	shop, mailer := s.service("shop", s.URL(), buffer.Config{}), s.startMailer("en")
	s.subscribe(s.service("auditor", s.URL(), buffer.Config{}), "audit", func(context.Context, *eventbus.Message) error { return nil })
	cutOff := s.service("shop", s.URLVia(faultnet.DeadAddr(t)), buffer.Config{FromStart: true, MaxAge: 10 * time.Millisecond})
	_ = cutOff.Connect(t.Context()) // so that it knows of the outage, and holds the event before that expires
	failed, lost := signup("42", "Ada", "cy"), signup("43", "Grace", "en")
	check(t, shop.Publish(t.Context(), failed))
	check(t, cutOff.Publish(t.Context(), lost))
	s.settles(shop, "42", 4, eventbus.GroupStatus{Members: 1, Dead: 1})
	s.settles(shop, "43", 2, eventbus.GroupStatus{Members: 1, Dead: 1})
	page.follow("Find the failure")
	page.run("", "dead", "list", "--group", "mail", "--json")

	check(t, mailer.Close(t.Context()))
	s.startMailer("en", "cy")
	page.follow("Replay it")
	s.settles(shop, "42", 6, eventbus.GroupStatus{Members: 1})
	page.follow("Check the repair")

	page.follow("Resend a lost event")
	s.settles(shop, "43", 5, eventbus.GroupStatus{Members: 1})
	page.run("", "events", "show", "signup-42", "signup-43")
	if len(page.unrun) > 0 {
		t.Errorf("the test does not follow %q", slices.Collect(maps.Keys(page.unrun)))
	}

	// A stray replay to audit would have come before the resend.
	var want []string
	for _, group := range []string{"audit", "mail"} {
		want = append(want, fmt.Sprintf("%s signup-42 %s\n", group, failed.Body), fmt.Sprintf("%s signup-43 %s\n", group, lost.Body))
	}
	if got := slices.Sorted(strings.Lines(s.handled.String())); !slices.Equal(got, want) {
		t.Errorf("the groups handled\n%q; want\n%q", got, want)
	}

	var stored []byte
	files, err := filepath.Glob(database + "*")
	check(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		check(t, err)
		stored = append(stored, content...)
	}
	spans, err := json.Marshal(tracetest.SpanStubsFromReadOnlySpans(s.spans.Ended()))
	check(t, err)
	// Each place has what stands beside the password, so the search is not of nothing.
	const inError, inBody = "{Ada cy [redacted]}", `Grace`
	for place, c := range map[string]struct {
		text string
		has  []string
	}{
		"the log":            {s.logged.String(), []string{inError, inBody}},
		"the spans":          {string(spans), []string{inError}},
		"the database files": {string(stored), []string{inError, inBody}},
		"the output":         {page.printed.String(), []string{inError, inBody}},
		"tail's output":      {tail.ends(0).stdout.String() + tail.stderr.String(), []string{inBody}},
	} {
		if strings.Contains(c.text, planted) {
			t.Errorf("the password is in %s", place)
		}
		for _, part := range c.has {
			if !strings.Contains(c.text, part) {
				t.Errorf("%q is not in %s", part, place)
			}
		}
	}
}
