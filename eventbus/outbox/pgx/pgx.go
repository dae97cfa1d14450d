// Package pgx runs the outbox, the inbox, the lease, the event log and sagas on a pgx pool, with no
// database/sql: begin with [Pool]. [NewListener] wakes a relay when rows are committed, with PostgreSQL's
// LISTEN. It is a separate package so that package outbox imports no driver.
package pgx

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast/holdfast/eventbus/outbox"
)

const callTimeout, rollbackTimeout = 10 * time.Second, time.Second

// A connection that has been quiet for this long is pinged, so that one that died silently is replaced.
var quiet = 15 * time.Second

// Listener is an [outbox.Listener] made from a function that opens a connection. Listen calls it, and closes
// the connection when done. The connection must not go through a transaction pooler, where LISTEN has no
// effect.
type Listener func(ctx context.Context) (*pgx.Conn, error)

var _ outbox.Listener = Listener(nil)

// NewListener returns a listener for a URL or a keyword/value string, as pgx takes them. It does no I/O but to read
// the files that those name.
func NewListener(connString string) (Listener, error) {
	cfg, err := pgx.ParseConfig(connString)
	if err != nil { // its text may quote a password that it did not recognize
		return nil, errors.New("outbox/pgx: the connection string cannot be read; check its form, its parameters and the files that it names, " +
			"and percent-encode the password in a URL")
	}
	return func(ctx context.Context) (*pgx.Conn, error) { return pgx.ConnectConfig(ctx, cfg) }, nil
}

// Listen implements [outbox.Listener].
func (connect Listener) Listen(ctx context.Context, channel string, wake func()) error {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := connect(call)
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(closing)
	}()
	if _, err := conn.Exec(call, "LISTEN "+pgx.Identifier{channel}.Sanitize()); err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	for err == nil {
		wake()
		err = await(ctx, conn)
	}
	return err
}

// await returns nil at the next notification, or once a quiet connection has answered a ping.
func await(ctx context.Context, conn *pgx.Conn) error {
	waiting, cancel := context.WithTimeout(ctx, quiet)
	defer cancel()
	if _, err := conn.WaitForNotification(waiting); waiting.Err() == nil || ctx.Err() != nil {
		return err
	}
	call, cancel := context.WithTimeout(ctx, min(callTimeout, quiet))
	defer cancel()
	return conn.Ping(call)
}
