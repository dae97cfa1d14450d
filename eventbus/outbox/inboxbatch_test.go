package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

var numbers = eventbus.NewTopic[int]("n")

// load sends ns, each with its value as ID and version, through a batch handler.
func load(t *testing.T, ordered bool, h func(context.Context, []int) error, rounds ...[]int) *bustest.Bus {
	bus := bustest.New(t, bustest.Config{})
	_, err := bus.SubscribeRoutes(t.Context(), eventbus.Subscription{Group: "g", Ordered: ordered}, numbers.BatchRoute(eventbus.Batch{Size: 100, Wait: time.Minute}, h))
	check.OK(t, err)
	for _, ns := range rounds {
		for _, n := range ns {
			id := strconv.Itoa(n)
			check.OK(t, bus.Publish(t.Context(), &eventbus.Message{Topic: "n", ID: id, Key: "k", Version: int64(n), Body: []byte(id)}))
		}
		bus.Wait()
	}
	return bus
}

func TestABatchThatMeetsAnOutageBlamesNoEvent(t *testing.T) {
	sqltest.EachOwnServer(t, func(t *testing.T, db sqltest.DB) {
		in, _ := newInbox(t, db)
		var result error
		calls := 0
		load(t, false, func(ctx context.Context, _ []int) error {
			result = onceBatch(ctx, db, in, func(tx outbox.Tx, _ []int) error {
				calls++
				db.Server.Restart(t)
				_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES (1)")
				return eventbus.BatchResult([]error{err, nil})
			})
			return nil
		}, []int{1, 2})
		check.Is(t, result, eventbus.ErrUnavailable)
		check.Equal(t, "transactions", calls, 1)
		_, perEvent := batch.Split(result, 2)
		check.Equal(t, "whether the events have outcomes of their own", perEvent, false)
	})
}

func TestABatchTakesEffectOnceForEachEventAndInOrder(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		in, _ := newInbox(t, db)
		var committed []int
		bus := load(t, true, func(ctx context.Context, ns []int) error {
			var inserted []int
			err := onceBatch(ctx, db, in, func(tx outbox.Tx, fresh []int) error {
				errs := make([]error, len(ns))
				inserted = nil
				for _, i := range fresh {
					_, errs[i] = tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO effects VALUES (%d)", ns[i]))
					switch inserted = append(inserted, ns[i]); {
					case ns[i] == 5:
						errs[i] = eventbus.Permanent(errors.New("bad"))
					case ns[i] == 7 && eventbus.BatchDelivery(ctx, i).Attempt == 1:
						errs[i] = errors.New("not yet")
					}
				}
				return eventbus.BatchResult(errs)
			})
			committed = append(committed, slices.DeleteFunc(inserted, func(n int) bool { return db.Count(t, fmt.Sprint("effects WHERE n = ", n)) == 0 })...)
			return err
		}, []int{1, 2, 2, 3}, []int{1, 2}, []int{3, 4, 5, 6, 7, 8, 9})

		check.List(t, "effects", committed, 1, 2, 3, 4, 6, 7, 8, 9)
		check.Equal(t, "rows", db.Count(t, "effects"), 8)
		check.List(t, "dead letters", bustest.DeadLettered(bus, numbers), 5)
		last, err := in.Last(t.Context(), "g", "k")
		check.OK(t, err)
		check.Equal(t, "the version", last, 9)
	})
}

func TestTheInboxNamesTheFormThatAHandlerShouldCall(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		in, _ := newInbox(t, db)
		bus := load(t, false, func(ctx context.Context, _ []int) error { return in.Once(ctx, func(*sql.Tx) error { return nil }) }, []int{1})
		check.Contains(t, bus.DeadLetters("n")[0].Cause, "OnceBatch")
		check.Names(t, in.OnceBatch(t.Context(), nil), "Once or Record")
	})
}

func TestAHandlerThatOverrunsBeforeItCallsTheInboxSpendsAnAttempt(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		in, _ := newInbox(t, db)
		bus := bustest.New(t, bustest.Config{})
		_, err := bus.SubscribeRoutes(t.Context(), eventbus.Subscription{Timeout: time.Millisecond}, numbers.Route(func(ctx context.Context, _ int) error {
			<-ctx.Done()
			return in.Once(ctx, func(*sql.Tx) error { return nil })
		}))
		check.OK(t, err)
		check.OK(t, numbers.Publish(t.Context(), bus, 1))
		bus.Wait()
		check.List(t, "dead letters", bustest.DeadLettered(bus, numbers), 1)
	})
}
