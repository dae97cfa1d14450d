package sqlstore_test

import (
	"context"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(sqltest.Tests{M: m}) }

var quiet = slog.New(slog.DiscardHandler)

func sampleEvent() *transport.Message {
	return &transport.Message{
		ID: "order-7", Topic: "order.placed", Key: "kunde ü", Body: []byte("{\"total\":7}\x00\xff"), ContentType: "application/json",
		Headers: map[string]string{"authorization": "Bearer sample"}, Source: "shop", Version: 3, CorrelationID: "first", CausationID: "parent",
		Time: time.Date(2026, 2, 3, 4, 5, 6, 123456789, time.UTC), ExpiresAt: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

type tables interface {
	Schema() []string
	Migrate(context.Context) error
}

// load sets up tables and rows from the committed scripts, as an upgrade finds them. See docs/reference/formats.md.
func load(t *testing.T, db sqltest.DB, name string, today tables) {
	t.Helper()
	base := "testdata/v1/" + name + map[outbox.Dialect]string{outbox.PostgreSQL: ".postgresql", outbox.SQLite: ".sqlite", outbox.MySQL: ".mysql"}[db.Dialect]
	schema, err := os.ReadFile(base + ".sql")
	check.OK(t, err)
	rows, err := os.ReadFile(base + ".rows.sql")
	check.OK(t, err)
	check.Equal(t, "the script of version 1", today.Schema()[0], string(schema))
	check.Equal(t, "versions", len(today.Schema()), 1)
	db.Do(t, string(schema)+string(rows))
	check.OK(t, today.Migrate(t.Context()))
}

type sink struct {
	check.Record[*transport.Message]
}

func (s *sink) Publish(_ context.Context, msgs ...*transport.Message) error {
	for _, m := range msgs {
		s.Add(m.Clone())
	}
	return nil
}

func lead(t *testing.T, db sqltest.DB, job leader.Job) {
	lease, err := leader.NewOn(db.On, leader.Config{Dialect: db.Dialect, Name: "relay", TTL: time.Hour, Logger: quiet})
	check.OK(t, err)
	load(t, db, "lease", lease)
	_, stop, err := leader.Start(t.Context(), lease, []leader.Job{job})
	check.OK(t, err)
	t.Cleanup(stop)
}

func TestAVersion1OutboxIsRelayedUnderAVersion1Lease(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		box, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect})
		check.OK(t, err)
		load(t, db, "outbox", box)
		tx := db.Tx(t)
		check.OK(t, box.In(tx).Publish(t.Context(), sampleEvent()))
		check.OK(t, tx.Commit())
		check.Equal(t, "kinds of row, once the same event is stored again",
			db.Count(t, "(SELECT DISTINCT event_id, topic, event_key, record, state, attempts, last_error FROM holdfast_outbox) AS kinds"), 1)

		var sent sink
		relay, err := outbox.NewRelay(box, &sent, outbox.RelayConfig{Poll: 5 * time.Millisecond, Logger: quiet})
		check.OK(t, err)
		lead(t, db, relay.Run)
		check.Eventually(t, "both rows are sent", func() bool { return db.Count(t, "holdfast_outbox WHERE state = 'sent'") == 2 })
		same(t, "the events", sent.All(), []*transport.Message{sampleEvent(), sampleEvent()})
		check.Equal(t, "leases with the token after the stored one", db.Count(t, "holdfast_lease WHERE token = 42"), 1)
	})
}

// delayTables are the outbox's other tables.
type delayTables struct{ *outbox.Outbox }

func (d delayTables) Schema() []string { return d.DelaySchema() }

func TestAVersion1DelayedEventIsSentWhenItIsDue(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		box, err := outbox.NewOn(db.On, outbox.Config{})
		check.OK(t, err)
		load(t, db, "delayed", delayTables{box})
		m, tx := sampleEvent(), db.Tx(t)
		m.DeliverAt = time.Date(2998, 1, 1, 0, 0, 0, 0, time.UTC)
		check.OK(t, box.In(tx).Publish(t.Context(), m))
		check.OK(t, tx.Commit())
		check.Equal(t, "kinds of row, once the same event is stored again",
			db.Count(t, "(SELECT DISTINCT event_id, topic, event_key, record FROM holdfast_outbox_delayed) AS kinds"), 1)

		var sent sink
		relay, err := outbox.NewRelay(box, &sent, outbox.RelayConfig{Poll: 5 * time.Millisecond, Logger: quiet})
		check.OK(t, err)
		lead(t, db, relay.Run)
		check.Eventually(t, "the one that is due is sent", func() bool { return db.Count(t, "holdfast_outbox WHERE state = 'sent'") == 1 })
		same(t, "the events", sent.All(), []*transport.Message{sampleEvent()})
	})
}

func TestAVersion1InboxKnowsItsIDsAndVersions(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		inbox, err := outbox.NewInboxOn(db.On, outbox.InboxConfig{Dialect: db.Dialect})
		check.OK(t, err)
		load(t, db, "inbox", inbox)
		last, err := inbox.Last(t.Context(), "mail", sampleEvent().Key)
		check.OK(t, err)
		check.Equal(t, "the key's version", last, 3)
		var handled []string
		for _, group := range []string{"mail", "audit"} {
			ctx := middleware.WithDelivery(t.Context(), middleware.Delivery{Message: sampleEvent(), Group: group})
			check.OK(t, inside.Of(inbox).Once(ctx, func(sqlstore.OpenTx) error { handled = append(handled, group); return nil }))
		}
		check.List(t, "the groups that handled it", handled, "audit")
		check.Equal(t, "forms of the ID", db.Count(t, "(SELECT DISTINCT event_id FROM holdfast_inbox) AS ids"), 1)
		check.Equal(t, "forms of the key", db.Count(t, "(SELECT DISTINCT event_key, version FROM holdfast_inbox_versions) AS versions"), 1)
	})
}

func sampleKeys(t *testing.T) []eventlog.Key {
	key, err := eventlog.NewKey("sample", []byte(strings.Repeat("k", 32)))
	check.OK(t, err)
	return []eventlog.Key{key}
}

func logSampleEvent(t *testing.T, store eventlog.Store) {
	log, closeLog, err := eventlog.Provide(store, eventlog.Config{Keys: sampleKeys(t), MaxAge: 200 * 365 * 24 * time.Hour, Logger: quiet})
	check.OK(t, err)
	defer closeLog()
	broker, err := memory.New(memory.Config{})
	check.OK(t, err)
	bus, closeBus, err := eventbus.Provide(broker, eventbus.Config{Service: "shop", Logger: quiet, Watchers: []eventbus.Watcher{log}})
	check.OK(t, err)
	defer closeBus()
	check.OK(t, bus.Publish(t.Context(), sampleEvent()))
	check.Eventually(t, "the record is written", func() bool { return log.Stats().Written == 1 })
}

func TestAVersion1EventLogIsDecryptedAndResent(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		store, err := eventlog.NewSQLStoreOn(db.On, eventlog.SQLConfig{Dialect: db.Dialect})
		check.OK(t, err)
		load(t, db, "events", store)
		reader, err := eventlog.NewReader(store, sampleKeys(t)...)
		check.OK(t, err)
		var sent sink
		check.OK(t, reader.Resend(t.Context(), &sent, eventlog.Ref{ID: "order-7"}))
		same(t, "the event", sent.All(), []*transport.Message{sampleEvent()})

		// An original's first 9 bytes are its version and the key's check. The rest is random.
		logSampleEvent(t, store)
		check.Equal(t, "kinds of row, once the same event is logged again", db.Count(t, `(SELECT DISTINCT outcome, service, group_name,
			attempt, event_id, topic, event_key, source, correlation_id, causation_id, content_type, headers, body_bytes, key_id,
			substr(sealed, 1, 9), length(sealed) FROM holdfast_events) AS kinds`), 1)
	})
}
