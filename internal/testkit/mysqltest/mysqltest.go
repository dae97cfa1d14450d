// Package mysqltest runs private MariaDB or MySQL servers for tests, on loopback only. It registers the database/sql
// driver "mysql".
//
// HOLDFAST_TEST_MYSQL names the program mariadbd or mysqld; scripts/test arranges it. Without the variable, a test that
// asks for a server is skipped, or fails if HOLDFAST_TEST_NO_SKIP is 1.
package mysqltest

import (
	"database/sql"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

const programVar = "HOLDFAST_TEST_MYSQL"

var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// StopShared stops the shared server, if a test has started it.
func StopShared() error {
	if shared.server == nil {
		return nil
	}
	return shared.server.box.Close()
}

// Shared returns the test binary's common server, which starts on first use. A test that kills a server should Start its own.
func Shared(tb testing.TB) *Server {
	tb.Helper()
	program := programOrSkip(tb)
	shared.once.Do(func() { shared.server, shared.err = newServer(program) })
	check.OK(tb, shared.err)
	return shared.server
}

// Start returns a new server that accepts logins. It is removed when the test ends.
func Start(tb testing.TB) *Server {
	tb.Helper()
	s, err := newServer(programOrSkip(tb))
	check.OK(tb, err)
	tb.Cleanup(func() { check.OK(tb, s.box.Close()) })
	return s
}

// DSN creates an empty database, and returns the driver's name for it. The account has no right beyond the tests' databases.
func (s *Server) DSN(tb testing.TB) string {
	tb.Helper()
	name := fmt.Sprintf("test%d", s.databases.Add(1))
	check.OK(tb, s.exec("CREATE DATABASE "+name))
	return s.dsn(name)
}

// URL returns dsn as the command takes it.
func URL(tb testing.TB, dsn string) string {
	tb.Helper()
	cfg, err := mysql.ParseDSN(dsn)
	check.OK(tb, err)
	return fmt.Sprintf("mysql://%s:%s@%s/%s", cfg.User, cfg.Passwd, cfg.Addr, cfg.DBName)
}

// Open returns a pool for dsn that is closed when the test ends.
func Open(tb testing.TB, dsn string) *sql.DB {
	tb.Helper()
	db, err := open(dsn)
	check.OK(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

func open(dsn string) (*sql.DB, error) {
	cfg, err := mysql.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	cfg.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Kill crashes the server: its connections break, and the next start recovers from the log.
func (s *Server) Kill(testing.TB) { s.process.Kill() }

// Restart kills the server if it is running, and returns once it accepts logins again, with the same address and data.
func (s *Server) Restart(tb testing.TB) {
	tb.Helper()
	s.Kill(tb)
	check.OK(tb, s.boot())
}

func programOrSkip(tb testing.TB) string {
	tb.Helper()
	if program := os.Getenv(programVar); program != "" {
		return program
	}
	const reason = "needs MariaDB or MySQL, and " + programVar + " is unset: run scripts/test"
	if os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
	return ""
}
