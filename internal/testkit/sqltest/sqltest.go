// Package sqltest runs a test on each kind of database.
package sqltest

import (
	"database/sql"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite" // registers "sqlite"

	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
)

// DB is one test's own empty database.
type DB struct {
	*sql.DB
	Dialect sqlstore.Dialect
	DSN     string
}

// Each runs test in parallel on SQLite and on PostgreSQL.
func Each(t *testing.T, test func(*testing.T, DB)) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		test(t, SQLite(t))
	})
	t.Run("PostgreSQL", func(t *testing.T) { test(t, Postgres(t)) })
}

// SQLite returns a database in a temporary file.
func SQLite(t *testing.T) DB {
	dsn := "file:" + filepath.Join(t.TempDir(), "db") + "?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)"
	db, err := sql.Open("sqlite", dsn)
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, db.Close()) })
	check.OK(t, db.PingContext(t.Context())) // one connection alone switches to WAL
	return DB{db, sqlstore.SQLite, dsn}
}

// Postgres makes t parallel, and returns a database on the shared server.
func Postgres(t *testing.T) DB {
	t.Parallel()
	dsn := pgtest.Shared(t).DSN(t)
	return DB{pgtest.Open(t, dsn), sqlstore.PostgreSQL, dsn}
}

// Tx begins a transaction, which is rolled back when the test ends.
func (db DB) Tx(t *testing.T) *sql.Tx {
	t.Helper()
	tx, err := db.Begin()
	check.OK(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// Do runs a statement.
func (db DB) Do(t *testing.T, statement string) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), statement)
	check.OK(t, err)
}

// Count returns the number of rows of what follows FROM.
func (db DB) Count(t *testing.T, from string) (n int) {
	t.Helper()
	check.OK(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}
