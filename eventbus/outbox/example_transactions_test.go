package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/transport/memory"
)

// An event that is delivered twice changes the database once.
func ExampleInbox_Once() {
	dir := must(os.MkdirTemp("", "wallet"))
	defer os.RemoveAll(dir)
	db := must(sql.Open("sqlite", "file:"+filepath.Join(dir, "wallet.db")+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Service: "wallet"}))
	defer bus.Close(ctx)
	inbox := must(outbox.NewInbox(db, outbox.InboxConfig{Dialect: outbox.SQLite}))
	mustSucceed(inbox.Migrate(ctx))
	must(db.ExecContext(ctx, "CREATE TABLE deposits (cents INTEGER)"))

	deposited, results := eventbus.NewTopic[int]("money.deposited"), make(chan error, 2)
	must(deposited.Subscribe(ctx, bus, func(ctx context.Context, cents int) error {
		err := inbox.Once(ctx, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO deposits VALUES (?)", cents)
			return err
		})
		results <- err
		return err
	}))

	m := must(deposited.Message(500))
	m.ID = "deposit-1" // a duplicate has the same ID
	for range 2 {
		mustSucceed(bus.Publish(ctx, m))
		mustSucceed(<-results)
	}
	var balance int
	mustSucceed(db.QueryRowContext(ctx, "SELECT SUM(cents) FROM deposits").Scan(&balance))
	fmt.Println("balance:", balance)
	// Output: balance: 500
}

// A delayed event waits in the database, where a later transaction can cancel it by its ID.
func ExampleOutbox_Cancel() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "billing"))
	defer os.RemoveAll(dir)
	db := must(sql.Open("sqlite", "file:"+filepath.Join(dir, "billing.db")+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	box := must(outbox.New(db, outbox.Config{Dialect: outbox.SQLite, Service: "billing"}))
	mustSucceed(box.Migrate(ctx))

	// The transaction that writes the invoice also schedules its reminder.
	reminder := must(eventbus.NewTopic[string]("invoice.overdue").Message("invoice-7"))
	reminder.ID, reminder.DeliverAt = "remind-invoice-7", time.Now().AddDate(0, 0, 30)
	tx := must(db.BeginTx(ctx, nil))
	mustSucceed(box.In(tx).Publish(ctx, reminder))
	mustSucceed(tx.Commit())
	fmt.Println("delayed:", must(box.Status(ctx)).Delayed)

	// The one that records the payment cancels it.
	tx = must(db.BeginTx(ctx, nil))
	fmt.Println("cancelled:", must(box.Cancel(ctx, tx, "remind-invoice-7")))
	mustSucceed(tx.Commit())
	fmt.Println("delayed:", must(box.Status(ctx)).Delayed)
	// Output:
	// delayed: 1
	// cancelled: true
	// delayed: 0
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}
