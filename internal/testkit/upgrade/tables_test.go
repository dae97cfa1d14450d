package upgrade

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

func withTables(db sqltest.DB, migrate bool) func(*replica.Config) {
	return func(c *replica.Config) {
		c.Database = &replica.Database{Dialect: db.Dialect, DSN: db.DSN, Migrate: migrate}
	}
}

func eachReleasedDatabase(t *testing.T, test func(*testing.T, sqltest.DB)) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { t.Parallel(); test(t, sqltest.SQLite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) { test(t, sqltest.Postgres(t)) })
}

func TestDelayedRowsAreNeitherSentEarlyNorParkedWhicheverVersionRelays(t *testing.T) {
	eachReleasedDatabase(t, func(t *testing.T, db sqltest.DB) {
		d := deploy(t, nats)
		older, newer := d.start(released, withTables(db, true)), d.start(current, withTables(db, true))
		delayed := func(id string) *transport.Message {
			return &transport.Message{ID: id, Topic: "unheard", DeliverAt: time.Now().Add(time.Hour)}
		}
		wantRows := func(sent, waiting int) {
			t.Helper()
			check.Eventually(t, "no row is left in the outbox", func() bool { return db.Count(t, "holdfast_outbox WHERE state <> 'sent'") == 0 })
			check.Equal(t, "sent rows", db.Count(t, "holdfast_outbox"), sent)
			check.Equal(t, "delayed rows", db.Count(t, "holdfast_outbox_delayed"), waiting)
		}
		older.do("Compete", none)
		newer.store(delayed("new"), &transport.Message{Topic: "unheard"})
		wantRows(1, 1)

		older.stop()
		newer.do("Compete", none)
		d.start(released, withTables(db, true)).store(delayed("old"), &transport.Message{Topic: "unheard"})
		wantRows(2, 2)
		db.Do(t, "UPDATE holdfast_outbox_delayed SET due_at = '2001-01-01 00:00:00'")
		check.Eventually(t, "both come due", func() bool { return db.Count(t, "holdfast_outbox_delayed") == 0 })
		wantRows(4, 0)
	})
}

func TestEachVersionTakesOverTheOthersTables(t *testing.T) {
	type step struct {
		version version
		migrate bool
	}
	eachReleasedDatabase(t, func(t *testing.T, db sqltest.DB) {
		d := deploy(t, nats)
		leader := d.start(released, withTables(db, true))
		leader.join(ordered)
		leader.do("Compete", none)
		// Users with a migration tool of their own run the new code on the old tables first.
		for _, next := range []step{{current, false}, {current, true}, {released, true}} {
			successor := d.start(next.version, withTables(db, next.migrate))
			d.handOverTables(leader, successor)
			leader = successor
		}
	})
}

func TestTheReleaseTakesOverTablesThatTheCurrentCodeMade(t *testing.T) {
	eachReleasedDatabase(t, func(t *testing.T, db sqltest.DB) {
		d := deploy(t, nats)
		leader := d.start(current, withTables(db, true))
		leader.join(ordered)
		leader.do("Compete", none)
		d.handOverTables(leader, d.start(released, withTables(db, false)))
	})
}

// handOverTables has a leader fill every table and stop, and its successor go on from there.
func (d *deployment) handOverTables(leader, successor *process) {
	d.t.Helper()
	check.Eventually(d.t, leader.name+" to lead", func() bool { return ask[int64](leader, "Token", none) > 0 })
	token := ask[int64](leader, "Token", none)

	// The leader relays the successor's rows, and its inbox and event log record them.
	handled := d.round(ordered, "key", acceptAll)
	successor.store(messages(handled)...)
	d.awaitAll()

	// Rows that NATS refuses are parked, and the later rows of their keys stay behind them.
	waiting := d.round(ordered, "key", acceptAll)
	var refused []*transport.Message
	for _, e := range waiting {
		refused = append(refused, &transport.Message{Topic: e.Topic, Key: e.Key, Priority: 1})
	}
	leader.store(append(refused, messages(waiting)...)...)
	var parked []outbox.Failure
	check.Eventually(d.t, "the rows to be parked", func() bool {
		parked = ask[[]outbox.Failure](leader, "Failures", none)
		return len(parked) == len(refused)
	})

	successor.do("Compete", none)
	passing := d.round(ordered, "other key", acceptAll)
	leader.store(messages(passing)...)
	d.awaitTried(passing)
	check.Equal(d.t, "the rows that passed a parked one", len(d.having(waiting, tried)), 0)
	check.Equal(d.t, "the token of "+successor.name+" while another leads", ask[int64](successor, "Token", none), 0)
	leader.stop()
	check.Eventually(d.t, successor.name+" to lead with a higher token", func() bool { return ask[int64](successor, "Token", none) > token })

	successor.join(ordered)
	check.List(d.t, "the failed rows", ask[[]outbox.Failure](successor, "Failures", none), parked...)
	for _, row := range parked {
		check.Equal(d.t, "the row's state", row.State, outbox.Parked)
		successor.do("Discard", row.Seq)
	}
	d.awaitAll()

	for _, e := range handled {
		if e.ID != "" {
			d.checkRecords(successor, e)
			successor.do("Resend", e.ID) // the ledger fails the test if the inbox lets it through
		}
	}
	successor.publish(d.round(ordered, "key", acceptAll)) // behind what was resent
	d.awaitAll()
}

func (p *process) store(msgs ...*transport.Message) {
	p.t.Helper()
	p.do("Store", msgs)
	p.do("Commit", none)
}

// checkRecords has a replica read what the event log and the inbox have of an event that was handled.
func (d *deployment) checkRecords(reader *process, e *event) {
	d.t.Helper()
	var got []string
	for _, r := range ask[[]eventlog.Record](reader, "Records", e.ID) {
		got = append(got, fmt.Sprint(r.Outcome, "|", r.Group, "|", r.Attempt, "|", r.Topic, "|", r.Key, "|", r.BodyBytes))
		if strings.Contains(r.Headers["authorization"], "sample") {
			d.t.Errorf("the record of %s shows a secret", e.ID)
		}
	}
	facts := fmt.Sprint("|", e.Topic, "|", e.Key, "|", len(e.Body))
	check.List(d.t, "the records of "+e.ID, slices.Sorted(slices.Values(got)), "handled|"+e.group.Name+"|1"+facts, "published||0"+facts)

	original := ask[transport.Message](reader, "Original", e.ID)
	if err := same(&original, e.Message); err != nil {
		d.t.Errorf("%s decrypted %s, but %v", reader.name, e.ID, err)
	}
	if e.Version != 0 {
		check.Equal(d.t, "the inbox's version", ask[int64](reader, "LastVersion", replica.Entity{Group: e.group.Name, Key: e.Key}), e.Version)
	}
}

// A key's events are sent in the order of their commits only if all writers take the same lock.
func TestWritersOfBothVersionsTakeTurnsAtAKey(t *testing.T) {
	db := sqltest.Postgres(t)
	d := deploy(t, nats)
	older, newer := d.start(released, withTables(db, true)), d.start(current, withTables(db, true))
	older.join(ordered)
	older.do("Compete", none)
	for _, writers := range [][2]*process{{older, newer}, {newer, older}} {
		writers[0].do("Store", messages(d.round(ordered, "key", acceptAll)))
		second := writers[1].client.Go("Replica.Store", messages(d.round(ordered, "key", acceptAll)), new(replica.None), nil)
		check.Eventually(t, writers[1].name+" to wait for a lock", func() bool {
			if len(second.Done) > 0 {
				t.Errorf("%s did not wait for %s: %v", writers[1].name, writers[0].name, second.Error)
			}
			return db.Count(t, "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
		})
		writers[0].do("Commit", none)
		check.OK(t, (<-second.Done).Error)
		writers[1].do("Commit", none)
		d.awaitAll()
	}
}
