// Package pgtest runs private PostgreSQL servers for tests, on loopback only. It registers the
// database/sql driver "pgx".
//
// HOLDFAST_TEST_POSTGRES names the directory of initdb and postgres; scripts/test arranges it. Without
// the variable, a test that asks for a server is skipped, or fails if HOLDFAST_TEST_NO_SKIP is 1.
package pgtest

import (
	"database/sql"
	"fmt"
	"os"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver
)

const binVar = "HOLDFAST_TEST_POSTGRES"

var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// Main runs the tests, stops the shared server, and returns the exit code. It leaves no goroutine, so a
// leak check can follow it.
func Main(m *testing.M) int {
	code := m.Run()
	if shared.server != nil {
		if err := shared.server.remove(); err != nil {
			fmt.Fprintln(os.Stderr, "pgtest:", err)
			return 1
		}
	}
	return code
}

// Shared returns the test binary's common server, which starts on first use. A test that kills a server
// should Start its own.
func Shared(tb testing.TB) *Server {
	tb.Helper()
	bin := binOrSkip(tb)
	shared.once.Do(func() { shared.server, shared.err = newServer(bin) })
	check(tb, shared.err)
	return shared.server
}

// Start returns a new server that accepts logins. It is removed when the test ends.
func Start(tb testing.TB) *Server {
	tb.Helper()
	s, err := newServer(binOrSkip(tb))
	check(tb, err)
	tb.Cleanup(func() { check(tb, s.remove()) })
	return s
}

// StartDurable is [Start] for a server that waits for the disk at each commit, as one in production does.
func StartDurable(tb testing.TB) *Server {
	tb.Helper()
	s := Start(tb)
	s.durable = true
	s.Restart(tb)
	return s
}

// DSN creates an empty database and returns its URL. The database goes when the server does.
func (s *Server) DSN(tb testing.TB) string {
	tb.Helper()
	name := fmt.Sprintf("test%d", s.databases.Add(1))
	check(tb, s.exec("CREATE DATABASE "+name))
	return s.url(name)
}

// Open returns a pool for dsn that is closed when the test ends.
func Open(tb testing.TB, dsn string) *sql.DB {
	tb.Helper()
	db, err := sql.Open("pgx", dsn)
	check(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

// Kill crashes the server: its connections break, and the next start recovers from the log.
func (s *Server) Kill(tb testing.TB) {
	tb.Helper()
	check(tb, s.kill())
}

// Restart kills the server if it is running, and returns once it accepts logins again, with the same
// address and data.
func (s *Server) Restart(tb testing.TB) {
	tb.Helper()
	check(tb, s.kill())
	check(tb, s.boot())
}

func binOrSkip(tb testing.TB) string {
	tb.Helper()
	if dir := os.Getenv(binVar); dir != "" {
		return dir
	}
	const reason = "needs PostgreSQL, and " + binVar + " is unset: run scripts/test"
	if os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
	return ""
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("pgtest: %v", err)
	}
}

// Tests has [Main] as its Run, for a leak check that runs the tests itself.
type Tests struct{ M *testing.M }

// Run calls [Main].
func (t Tests) Run() int { return Main(t.M) }
