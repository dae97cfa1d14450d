package main

import (
	"context"
	"database/sql"
	"encoding/base64"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func keyText(fill string) string {
	return "k1:" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(fill, 32)))
}

func openSQLiteLog(t *testing.T, path string) *sql.DB {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)")
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	return db
}

func newLog(t *testing.T, db *sql.DB, cfg eventlog.SQLConfig) (*eventlog.Log, *eventlog.SQLStore) {
	store, err := eventlog.NewSQLStore(db, cfg)
	check(t, err)
	check(t, store.Migrate(t.Context()))
	keys, err := eventlog.ParseKeys(keyText("a"))
	check(t, err)
	log, err := eventlog.New(store, eventlog.Config{Keys: keys})
	check(t, err)
	t.Cleanup(func() { check(t, log.Close(context.Background())) })
	return log, store
}

// archive is an event log, and a broker with the group "test" that has seen none of its events.
type archive struct {
	group
	mem   *memory.Transport
	log   *eventlog.Log
	store *eventlog.SQLStore
	env   map[string]string
}

func newArchive(t *testing.T, msgs ...*transport.Message) archive {
	path := filepath.Join(t.TempDir(), "50% #1 events.db")
	return archiveIn(t, path, openSQLiteLog(t, path), eventlog.SQLConfig{Dialect: eventlog.SQLite}, msgs...)
}

func archiveIn(t *testing.T, where string, db *sql.DB, cfg eventlog.SQLConfig, msgs ...*transport.Message) archive {
	a := archive{mem: newMemory(t, memory.Config{}), env: map[string]string{dbVariable: where, keysVariable: keyText("a")}}
	a.group = join(t, a.mem)
	a.log, a.store = newLog(t, db, cfg)
	bus, err := eventbus.New(newMemory(t, memory.Config{}), eventbus.Config{Watchers: []eventbus.Watcher{a.log}, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	for _, m := range msgs {
		_ = bus.Publish(t.Context(), m) // one that is refused has a record too
	}
	check(t, bus.Close(t.Context()))
	check(t, a.log.Flush(t.Context()))
	return a
}

func (a archive) events(args ...string) *command {
	return startIn(a.t, a.env, func() transport.Transport { return a.mem.Peer() }, strings.NewReader(""), append([]string{"events"}, args...)...)
}

// gotNothingElse holds because the group's events come in order.
func (a archive) gotNothingElse() {
	a.t.Helper()
	check(a.t, a.mem.Publish(a.t.Context(), event("t", "the end")))
	a.gets("the end")
}

func TestEventsListShowsTheLatestOldestFirst(t *testing.T) {
	a := newArchive(t, letter("one"), letter("two"), letter("three"))
	got := a.events("list", "--limit", "2").ends(0, "only the latest 2").omits("one").prints("two", "three").stdout.String()
	if strings.Index(got, "three") < strings.Index(got, "two") {
		t.Errorf("the newest is not last:\n%s", got)
	}
	a.events("list", "--limit", "3").ends(0).prints("one").omits("only the latest")
	a.events("list", "--key", "two", "--outcome", "Published,dropped", "--json").ends(0).prints(`"record":2`, `"key_id":"k1"`).omits("one", "three")
	a.events("list", "--until", "1d").ends(0, "no record matches")
	a.events("list", "--outcome", "lost").ends(1, "dead-lettered")
	a.events("show", "one", "four").ends(1, `no event with the ID "four"`).prints("encrypted with key k1")
}

func TestAMistypedLogIsNeitherMadeNorTakenForAnEmptyOne(t *testing.T) {
	a, dir := newArchive(t), t.TempDir()
	a.events("list", "--table", "events").ends(1, "found no event log", "--table")
	a.events("list", "--db", dir).ends(1, "not a regular file")
	path := filepath.Join(dir, "typo.db")
	a.events("list", "--db", path).ends(1, "no such file")
	for content, mention := range map[string]string{"": "found no event log", "some notes": "not a database"} {
		check(t, os.WriteFile(path, []byte(content), 0o600))
		a.events("list", "--db", path).ends(1, mention)
		after, err := os.ReadFile(path)
		check(t, err)
		if files, _ := os.ReadDir(dir); len(files) != 1 || string(after) != content {
			t.Errorf("it left %v, and %q in the file", files, after)
		}
	}
}

func TestRecordsAreShownWithoutSecretsOrControls(t *testing.T) {
	a := newArchive(t)
	check(t, a.store.Append(t.Context(), []eventlog.Record{
		{
			Time: time.Now(), Outcome: eventlog.Retried, ID: "a", Topic: "t", Group: "\x1b[2J", Error: "bad Zq12\x1b\nforged\u009b",
			Headers: map[string]string{"iban": "Zq34", "\x1b": "\x1b"}, Body: `{"iban":"Zq12"}`,
		},
		{Time: time.Now(), Outcome: eventlog.Handled, ID: "a", Topic: "t", Body: `{"iban":"Zq56","na`, Cut: true},
	}))
	for _, args := range []string{"list", "show a", "trace a", "list --json", "show a --json", "trace a --json"} {
		a.events(strings.Fields(args+" --redact iban")...).ends(0).prints("bad [redacted]").omits("Zq", "\x1b", "\nforged", "\u009b")
	}
	a.events("show", "--record", "2").ends(0).prints(`{"iban":"Zq56","na`, "left out")
}

func TestTraceDrawsWhatAnEventCaused(t *testing.T) {
	a := newArchive(t)
	var records []eventlog.Record
	for _, link := range [][2]string{{"a", ""}, {"b", "a"}, {"c", "b"}, {"d", "a"}, {"e", "gone"}} {
		records = append(records, eventlog.Record{
			Time: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC), Outcome: eventlog.Published, Topic: "t", ID: link[0], CausationID: link[1], CorrelationID: "a",
		})
	}
	check(t, a.store.Append(t.Context(), records))
	want := strings.ReplaceAll(`t a
│  @
├─ t b
│  │  @
│  └─ t c
│        @
├─ t d
│     @
└─ gone (not in the log; in this flow, beyond a gap in the log)
   └─ t e
         @
`, "@", "2999-01-01T00:00:00.000Z published")
	if got := a.events("trace", "a").ends(0).stdout.String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	a.events("trace", "b").ends(0).prints("t b (caused by a)")
	a.events("trace", "a", "--json").ends(0).prints(`{"id":"c","parent":"b","depth":2,"records":[{"record":3,`)
	a.events("trace", "a", "--limit", "2").ends(0, "stops at 2 records")
	a.events("trace", "z").ends(1, "no such event")
}

func TestAResendIsByteIdenticalFromEitherDatabase(t *testing.T) {
	m := &transport.Message{
		ID: "a", Topic: "t", Key: "k", Version: 3, Time: time.Unix(1, 2).UTC(), Body: []byte("Zq\xff\x00"),
		Headers: map[string]string{"token": "Zq12"},
	}
	resend := func(a archive, flags ...string) {
		a.events(append([]string{"resend", "a"}, flags...)...).ends(1, "send 1 event again", "--yes")
		a.events(append([]string{"resend", "a", "--dry-run", "--json"}, flags...)...).ends(0, "would send").prints(`"id":"a"`).omits("Zq", "base64")
		a.gotNothingElse()
		a.events(append([]string{"resend", "a", "a", "-y", "--json"}, flags...)...).ends(0, "resent 1 event").prints(`"done":1`).omits("Zq")
		if got := a.next(); !reflect.DeepEqual(got, m) {
			a.t.Errorf("got %+v; want %+v", got, m)
		}
	}
	t.Run("SQLite", func(t *testing.T) { resend(newArchive(t, m)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		dsn := pgtest.Start(t).DSN(t)
		resend(archiveIn(t, dsn, pgtest.Open(t, dsn), eventlog.SQLConfig{Dialect: eventlog.PostgreSQL, Table: "audit"}, m), "--table", "audit")
	})
}

func TestResendSendsNothingUnlessItCanSendAll(t *testing.T) {
	request, expired, twin := letter("asked"), letter("stale"), letter("twin")
	request.ReplyTo, expired.ExpiresAt, twin.Body = "caller", time.Unix(1, 0), []byte("other")
	a := newArchive(t, letter("good"), request, expired, letter("twin"), twin)
	for id, mention := range map[string]string{"asked": "is a request", "stale": "expired at 1970", "twin": "--record", "lost": "does not have"} {
		for _, flag := range []string{"--yes", "--dry-run"} {
			a.events("resend", "good", id, flag).ends(1, mention, "nothing was sent")
		}
	}
	a.mem.SetDown(true)
	a.events("resend", "good", "--yes").ends(1, "cannot connect", "resent 0 of 1")
	a.mem.SetDown(false)
	a.gotNothingElse()
	a.events("resend", "--record", "5", "--yes").ends(0)
	a.gets("other")
}

func TestKeysComeFromAFileOrTheEnvironmentAndAreNeverPrinted(t *testing.T) {
	a, path := newArchive(t, letter("a")), filepath.Join(t.TempDir(), "keys")
	secret := strings.TrimPrefix(keyText("a"), "k1:")[:12]
	a.events("resend", "a", "--key-file", keyText("a")).ends(1, "takes the path").omits(secret)
	a.events("resend", keyText("a")).ends(1).omits(secret)
	a.env[keysVariable] = ""
	a.events("resend", "a").ends(1, "--key-file", keysVariable)
	a.env[keysVariable] = keyText("b")
	a.events("resend", "a", "--yes").ends(1, "wrong key")
	a.gotNothingElse()

	check(t, os.WriteFile(path, []byte("\ufeff# the log's keys\r\n"+keyText("a")+" \r\n"), 0o600))
	a.events("resend", "a", "--yes", "--key-file", path).ends(0)
	a.gets("a")
}
