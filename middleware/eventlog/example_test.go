package eventlog_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport/memory"
)

// The log records each publish and each attempt, with secrets hidden, and a Reader finds them by key.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "events"))
	defer os.RemoveAll(dir)
	db := must(sql.Open("sqlite", "file:"+filepath.Join(dir, "events.db")+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	store := must(eventlog.NewSQLStore(db, eventlog.SQLConfig{Dialect: eventlog.SQLite}))
	mustSucceed(store.Migrate(ctx))
	log := must(eventlog.New(store, eventlog.Config{}))
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Service: "accounts", Watchers: []eventbus.Watcher{log}}))

	type Signup struct{ Name, Password string }
	signedUp := eventbus.NewTopic[Signup]("user.signed-up").WithKey(func(s Signup) string { return s.Name })
	handled := make(chan struct{})
	must(signedUp.Subscribe(ctx, bus, func(context.Context, Signup) error {
		close(handled)
		return nil
	}))
	mustSucceed(signedUp.Publish(ctx, bus, Signup{Name: "ada", Password: "correct horse"}))
	<-handled
	mustSucceed(bus.Close(ctx))
	mustSucceed(log.Close(ctx)) // after the bus, so that it writes the last records

	for record, err := range must(eventlog.NewReader(store)).Records(ctx, eventlog.Query{Key: "ada"}) {
		mustSucceed(err)
		fmt.Println(record.Outcome, record.Topic, record.Body)
	}
	// Unordered output:
	// published user.signed-up {"Name":"ada","Password":"[redacted]"}
	// handled user.signed-up {"Name":"ada","Password":"[redacted]"}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}
