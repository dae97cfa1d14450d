package otel_test

import (
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	_ "modernc.org/sqlite"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/otel"
)

func TestATraceContinuesThroughTheOutbox(t *testing.T) {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "db")+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, db.Close()) })
	r := newRig(t, otel.Config{})
	bus := r.bus(eventbus.Config{})
	r.handle(bus, nil)
	box, err := outbox.New(db, outbox.Config{Dialect: outbox.SQLite, PublishMiddleware: []middleware.Publish{r.Outbox}})
	check.OK(t, err)
	check.OK(t, box.Migrate(t.Context()))

	// The relay sends a and b as a batch, and then c, which shares a's key, alone.
	ctx, request := r.request()
	tx, err := db.BeginTx(ctx, nil)
	check.OK(t, err)
	check.OK(t, box.In(tx).Publish(ctx, &eventbus.Message{Topic: "a"}, &eventbus.Message{Topic: "b", Key: "k"}, &eventbus.Message{Topic: "c"}))
	check.OK(t, tx.Commit())
	r.wantPoints("messaging.client.sent.messages", nil)

	relay, err := outbox.NewRelay(box, bus, outbox.RelayConfig{Logger: quiet})
	check.OK(t, err)
	lease, err := leader.New(db, leader.Config{Dialect: outbox.SQLite, Name: "relay", Logger: quiet})
	check.OK(t, err)
	check.OK(t, lease.Migrate(t.Context()))
	_, stop, err := leader.Start(t.Context(), lease, []leader.Job{relay.Run})
	check.OK(t, err)
	t.Cleanup(stop)
	check.Eventually(t, "three creates, two sends and three attempts have ended", func() bool { return len(r.ended.Ended()) >= 8 })

	for _, topic := range []string{"a", "b", "c"} {
		r.wantChild(r.span("create "+topic), request)
		r.wantChild(r.span("process "+topic), r.span("create "+topic).SpanContext())
	}
	check.Equal(t, "the batch's links", len(r.span("send").Links()), 2)
	r.wantChild(r.span("send c"), r.span("create c").SpanContext())
}

func TestAWatchedOutboxHasGaugesUnlessItCannotBeRead(t *testing.T) {
	r := newRig(t, otel.Config{})
	status := middleware.OutboxHealth{Table: "o", Backlog: 10, Oldest: time.Minute, Retrying: 1, Parked: 2, Delayed: 3, RelayMissing: true}
	hooks := r.Watch(middleware.Watched{Service: "shop", System: "memory", Outboxes: func() []middleware.OutboxHealth {
		return []middleware.OutboxHealth{status, {Table: "away", Unknown: true}}
	}})
	defer hooks.Close()
	of := func(more ...attribute.KeyValue) string {
		return encode(append(more, attribute.String("holdfast.outbox", "o"), attribute.String("holdfast.service", "shop"), attribute.String("messaging.system", "memory"))...)
	}
	in := func(state string) string { return of(attribute.String("holdfast.state", state)) }
	r.wantPoints("holdfast.outbox.events", map[string]float64{in("pending"): 7, in("retrying"): 1, in("parked"): 2, in("delayed"): 3})
	r.wantPoints("holdfast.outbox.oldest.age", map[string]float64{of(): 60})
	r.wantPoints("holdfast.outbox.relay.missing", map[string]float64{of(): 1})
}
