package saga_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/transport/memory"
)

func Example() {
	type Signup struct{ User, Email string }
	type State struct{ Email string }
	user := func(s Signup) string { return s.User }
	signedUp, confirmed := eventbus.NewTopic[Signup]("user.signed-up"), eventbus.NewTopic[Signup]("user.confirmed")
	lapsed := eventbus.NewTopic[string]("user.lapsed")

	confirmation := saga.New("confirmation",
		saga.Start(signedUp, user, func(_ context.Context, c *saga.Instance[State], s Signup) error {
			c.State.Email = s.Email
			c.After("unconfirmed", 50*time.Millisecond)
			return nil
		}),
		saga.On(confirmed, user, func(_ context.Context, c *saga.Instance[State], _ Signup) error {
			c.Finish("confirmed")
			return nil
		}),
		saga.Timer("unconfirmed", func(ctx context.Context, c *saga.Instance[State]) error {
			c.Finish("lapsed")
			return lapsed.Publish(ctx, c, c.State.Email)
		}),
	)

	ctx, silent := context.Background(), slog.New(slog.DiscardHandler)
	dir := must(os.MkdirTemp("", "signup"))
	defer os.RemoveAll(dir)
	db := must(sql.Open("sqlite", "file:"+filepath.Join(dir, "db")+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Service: "signup", Logger: silent}))
	defer bus.Close(ctx)
	box := must(outbox.New(db, outbox.Config{Dialect: outbox.SQLite}))
	store := must(saga.NewStore(box, saga.StoreConfig{}))
	if err := store.Migrate(ctx); err != nil {
		panic(err)
	}
	must(confirmation.Subscribe(ctx, bus, store, eventbus.Subscription{}))

	serving, stop := context.WithCancel(ctx)
	defer stop()
	must(lapsed.Subscribe(ctx, bus, func(_ context.Context, email string) error {
		fmt.Println(email, "never confirmed")
		stop()
		return nil
	}))
	if err := signedUp.Publish(ctx, bus, Signup{User: "ada", Email: "ada@example.com"}); err != nil {
		panic(err)
	}
	if err := box.Serve(serving, bus, outbox.RelayConfig{Logger: silent}); err != nil {
		panic(err)
	}
	// Output: ada@example.com never confirmed
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
