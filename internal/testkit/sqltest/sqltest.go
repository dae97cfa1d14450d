// Package sqltest runs a test on each kind of database.
package sqltest

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "modernc.org/sqlite" // registers "sqlite"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/outbox/pgx"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/mysqltest"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
)

// Tests runs a package's tests, and then stops the shared servers. A leak check can run it.
type Tests struct{ M *testing.M }

// Run returns the exit code.
func (t Tests) Run() int {
	code := pgtest.Main(t.M)
	if err := mysqltest.StopShared(); err != nil {
		fmt.Fprintln(os.Stderr, "mysqltest:", err)
		return 1
	}
	return code
}

// DB is one test's own empty database.
type DB struct {
	*sql.DB
	Dialect sqlstore.Dialect
	DSN     string

	// On is what the product is given. It is Pool if that is set.
	On   sqlstore.Opaque
	Pool *pgxpool.Pool

	// Server is nil for SQLite.
	Server Server
}

// Server is a database's server.
type Server interface {
	Addr() string
	Kill(testing.TB)
	Restart(testing.TB)
}

// Each runs test in parallel on SQLite and as [EachServer] does.
func Each(t *testing.T, test func(*testing.T, DB)) {
	EachServer(t, test)
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		test(t, SQLite(t))
	})
}

// EachServer runs test in parallel on PostgreSQL through database/sql and through a pgx pool, and on MariaDB or MySQL.
func EachServer(t *testing.T, test func(*testing.T, DB)) {
	t.Parallel()
	t.Run("PostgreSQL", func(t *testing.T) { test(t, Postgres(t)) })
	t.Run("pgx", func(t *testing.T) { test(t, Postgres(t).Native(t)) })
	t.Run("MySQL", func(t *testing.T) { test(t, MySQL(t)) })
}

// EachOwnServer is [EachServer] with servers that test may kill.
func EachOwnServer(t *testing.T, test func(*testing.T, DB)) {
	t.Parallel()
	t.Run("PostgreSQL", func(t *testing.T) { t.Parallel(); test(t, onPostgres(t, pgtest.Start(t))) })
	t.Run("pgx", func(t *testing.T) { t.Parallel(); test(t, onPostgres(t, pgtest.Start(t)).Native(t)) })
	t.Run("MySQL", func(t *testing.T) { t.Parallel(); test(t, onMySQL(t, mysqltest.Start(t))) })
}

// SQLite returns a database in a temporary file.
func SQLite(t *testing.T) DB {
	dsn := "file:" + filepath.Join(t.TempDir(), "db") + "?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)"
	db, err := sql.Open("sqlite", dsn)
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, db.Close()) })
	check.OK(t, db.PingContext(t.Context())) // one connection alone switches to WAL
	return DB{DB: db, Dialect: sqlstore.SQLite, DSN: dsn, On: sqlstore.Wrap(sqlstore.Standard(db, sqlstore.SQLite))}
}

// Postgres makes t parallel, and returns a database on the shared server.
func Postgres(t *testing.T) DB {
	t.Parallel()
	return onPostgres(t, pgtest.Shared(t))
}

// MySQL is [Postgres] for MariaDB or MySQL.
func MySQL(t *testing.T) DB {
	t.Parallel()
	return onMySQL(t, mysqltest.Shared(t))
}

func onPostgres(t *testing.T, s *pgtest.Server) DB {
	return DB{Dialect: sqlstore.PostgreSQL, Server: s}.Reopen(t, s.DSN(t))
}

func onMySQL(t *testing.T, s *mysqltest.Server) DB {
	return DB{Dialect: sqlstore.MySQL, Server: s}.Reopen(t, s.DSN(t))
}

// Reopen returns a database on db's server by another DSN, such as one through a proxy.
func (db DB) Reopen(t *testing.T, dsn string) DB {
	open := pgtest.Open
	if db.Dialect == sqlstore.MySQL {
		open = mysqltest.Open
	}
	db.DSN, db.DB = dsn, open(t, dsn)
	if db.On = sqlstore.Wrap(sqlstore.Standard(db.DB, db.Dialect)); db.Pool != nil {
		return db.Native(t)
	}
	return db
}

// Native returns a PostgreSQL database with a pgx pool for the product.
func (db DB) Native(t *testing.T) DB {
	cfg, err := pgxpool.ParseConfig(db.DSN)
	check.OK(t, err)
	cfg.MaxConns = 16
	db.Pool, err = pgxpool.NewWithConfig(context.Background(), cfg)
	check.OK(t, err)
	t.Cleanup(db.Pool.Close)
	db.On = pgx.Pool(db.Pool)
	return db
}

// Tx is a transaction of the kind that the database's users have.
type Tx interface {
	outbox.Tx
	Commit() error
	Rollback() error
}

type nativeTx struct {
	outbox.Tx
	commit, rollback func(context.Context) error
}

func (tx nativeTx) Commit() error   { return tx.commit(context.Background()) }
func (tx nativeTx) Rollback() error { return tx.rollback(context.Background()) }

// Tx begins a transaction, which is rolled back when the test ends.
func (db DB) Tx(t *testing.T) (tx Tx) {
	t.Helper()
	if db.Pool != nil {
		native, err := db.Pool.Begin(t.Context())
		check.OK(t, err)
		tx = nativeTx{outbox.Pgx(native), native.Commit, native.Rollback}
	} else {
		standard, err := db.Begin()
		check.OK(t, err)
		tx = standard
	}
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// Do runs statements, each of which ends its line.
func (db DB) Do(t *testing.T, script string) {
	t.Helper()
	for statement := range strings.SplitSeq(strings.TrimSpace(script), ";\n") {
		_, err := db.ExecContext(t.Context(), statement)
		check.OK(t, err)
	}
}

// Count returns the number of rows of what follows FROM.
func (db DB) Count(t *testing.T, from string) (n int) {
	t.Helper()
	check.OK(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

// AwaitLockWait returns once a statement in the database waits for a lock. It must start with prefix.
func (db DB) AwaitLockWait(t *testing.T, prefix string) {
	t.Helper()
	from := "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND ltrim(query, E' \\t\\n') LIKE '" + prefix + "%'"
	if db.Dialect == sqlstore.MySQL { // without a privilege, a wait shows only in the statement's age
		from = "information_schema.processlist WHERE db = database() AND time > 1 AND info LIKE '" + prefix + "%'"
	}
	check.Eventually(t, "a statement waits for a lock", func() bool { return db.Count(t, from) > 0 })
}
