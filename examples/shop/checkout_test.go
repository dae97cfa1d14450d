package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus/saga/sagatest"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

func TestInEveryOrderGoodsAndMoneyAreEitherShippedForOrGivenBack(t *testing.T) {
	lite := sqltest.SQLite(t)
	db := &Database{lite.DB, lite.Dialect}
	check.OK(t, db.Migrate(t.Context()))
	sagatest.EveryOrder(t, Checkout{db}.Saga(), sagatest.Config{DB: db.DB}, []sagatest.Input{
		sagatest.Event(OrderPlaced, Order{ID: "7", PayWithin: 30 * time.Minute}),
		sagatest.Event(StockReserved, Goods{Order: "7"}),
		sagatest.Event(Paid, Payment{Order: "7"}),
		sagatest.Advance(30 * time.Minute),
	}, func(r *sagatest.Run[Progress]) error {
		shipped, released, refunded := len(sagatest.Published(r, Ship)), len(sagatest.Published(r, ReleaseStock)), len(sagatest.Published(r, Refund))
		if shipped+released != 1 || released != refunded {
			return fmt.Errorf("%d shipped, %d released and %d refunded", shipped, released, refunded)
		}
		return nil
	})
}

func TestAWrongPaymentIsRefundedAndASecondCardsFailureCancelsNothing(t *testing.T) {
	r := sagatest.New(t, Checkout{}.Saga(), sagatest.Config{})
	r.Send(sagatest.Event(OrderPlaced, Order{ID: "7", Total: 20, PayWithin: time.Hour}), sagatest.Event(Paid, Payment{Order: "7", Amount: 1}),
		sagatest.Event(Paid, Payment{Order: "7", Amount: 20}), sagatest.Event(Declined, Payment{Order: "7", Amount: 20}),
		sagatest.Event(StockReserved, Goods{Order: "7"}))
	check.List(t, "refunds", sagatest.Published(r, Refund), Payment{Order: "7", Amount: 1})
	check.Equal(t, "the stage", r.Instance("7").Stage, "shipping")
}
