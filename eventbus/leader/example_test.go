package leader_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast/holdfast/eventbus/leader"
)

// One replica runs the job at a time, and another takes over when it stops.
func ExampleStart() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "reports"))
	defer os.RemoveAll(dir)
	db := must(sql.Open("sqlite", "file:"+filepath.Join(dir, "reports.db")+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()

	leaders := make(chan string, 2)
	startReplica := func(name string) (stop func()) {
		lease := must(leader.New(db, leader.Config{
			Dialect: leader.SQLite, Name: "nightly-report", Holder: name,
			Poll: 10 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
		}))
		mustSucceed(lease.Migrate(ctx))
		_, stop, err := leader.Start(ctx, lease, []leader.Job{func(ctx context.Context, term *leader.Term) error {
			leaders <- fmt.Sprint(name, " leads in term ", term.Token())
			<-ctx.Done() // a real job works until then
			return nil
		}})
		mustSucceed(err)
		return stop
	}

	stopFirst := startReplica("replica-1")
	fmt.Println(<-leaders)
	stopSecond := startReplica("replica-2") // it waits for the lease
	defer stopSecond()
	stopFirst()
	fmt.Println(<-leaders)
	// Output:
	// replica-1 leads in term 1
	// replica-2 leads in term 2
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
