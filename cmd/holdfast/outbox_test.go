package main

import (
	"io"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/mysqltest"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
)

// addressOf returns db as --db takes it.
func addressOf(t *testing.T, db sqltest.DB) string {
	switch db.Dialect {
	case outbox.MySQL:
		return mysqltest.URL(t, db.DSN)
	case outbox.SQLite:
		path, _, _ := strings.Cut(strings.TrimPrefix(db.DSN, "file:"), "?")
		return path
	}
	return db.DSN
}

func onDatabase(t *testing.T, address string, stdin io.Reader, args ...string) *command {
	return startIn(t, map[string]string{dbVariable: address}, nil, stdin, args...)
}

func TestAnOutboxIsShownAndItsFailedRowsAreRetriedOrDiscarded(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		run := func(typed string, args ...string) *command {
			return onDatabase(t, addressOf(t, db), strings.NewReader(typed), append([]string{"outbox"}, args...)...)
		}
		run("", "status").ends(1, "found no outbox", "--table")
		box, err := outbox.NewOn(db.On, outbox.Config{})
		check(t, err)
		check(t, box.Migrate(t.Context()))
		run("", "list").ends(0, "no row has failed")
		tx := db.Tx(t)
		for _, id := range []string{"first", "second", "third"} {
			check(t, box.In(tx).Publish(t.Context(), &transport.Message{ID: id, Topic: "t", Key: "\x1b[2J"}))
		}
		check(t, tx.Commit())
		db.Do(t, "UPDATE holdfast_outbox SET state = 'parked', attempts = 1, last_error = 'too large' WHERE seq < 3")

		run("", "status").ends(0).prints("backlog:   3", "parked:    2", "relay:     missing", "no relay is running")
		run("", "status", "--json").ends(0).prints(`"backlog":3,`, `"parked":2,"delayed":0,"relay_missing":true`)
		run("", "list").ends(0).prints("1    parked", "second", `\x1b[2J`, "too large").omits("third", "\x1b")
		run("", "list", "--json").ends(0).prints(`{"row":2,"state":"parked","attempts":1,"id":"second"`)

		run("", "discard").ends(1, "--all")
		run("", "discard", "first").ends(1, "not the number of a row")
		run("y\n", "discard", "1", "3").ends(1, "row 3 is not among", "nothing was changed")
		run("", "discard", "--all", "--dry-run").ends(0).prints("first", "second")
		run("n\n", "discard", "1").ends(1, "nothing was changed")
		if n := db.Count(t, "holdfast_outbox WHERE state = 'parked'"); n != 2 {
			t.Fatalf("%d rows are still parked, want 2", n)
		}
		run("y\n", "discard", "1", " 1").ends(0, "first", "1 row discarded")
		run("", "retry", "--all").ends(0, "1 row will be tried again")
		if n := db.Count(t, "holdfast_outbox WHERE seq = 1 AND state = 'discarded' OR seq = 2 AND state = 'retrying'"); n != 2 {
			t.Errorf("%d rows are as asked, want 2", n)
		}
	})
}

func TestAMySQLAddressIsTakenAsPeopleWriteItOrRefusedByName(t *testing.T) {
	db := sqltest.MySQL(t)
	address := addressOf(t, db)
	password := address[len("mysql://holdfast:"):strings.Index(address, "@")]
	for form, mention := range map[string]string{
		" MariaDB" + address[len("mysql"):] + "?tls=false\n": "found no outbox",
		"mysql://" + db.DSN:            "found no outbox",
		db.DSN:                         "mysql://",
		address + "?ssl-mode=REQUIRED": "ssl-mode",
		address[:strings.LastIndex(address, "/")]:            "names no database",
		strings.Replace(address, password, password+"/x", 1): "%2F",
	} {
		onDatabase(t, form, nil, "outbox", "status").ends(1, mention).omits(password)
	}
}
