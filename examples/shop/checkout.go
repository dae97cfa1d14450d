package main

import (
	"context"

	"github.com/holdfast/holdfast/eventbus/saga"
)

// Progress is what a checkout holds for its order, and would have to give back.
type Progress struct {
	Total   int
	Goods   *Goods
	Payment *Payment
}

type checkout = saga.Instance[Progress]

// Checkout ships an order once it has both the goods and the money, which may come in either order. If either fails, or the
// money is not there in time, it gives back what it has.
type Checkout struct{ DB *Database }

// Saga returns the checkout's definition.
func (s Checkout) Saga() saga.Saga[Progress] {
	return saga.New("checkout",
		saga.Start(OrderPlaced, Order.Ref, s.placed),
		saga.On(StockReserved, Goods.Ref, s.reserved),
		saga.On(Paid, Payment.Ref, s.paid),
		saga.On(Shipped, Goods.Ref, func(ctx context.Context, c *checkout, _ Goods) error { return s.finish(ctx, c, "shipped") }),

		saga.On(OutOfStock, Goods.Ref, func(ctx context.Context, c *checkout, _ Goods) error { return s.cancel(ctx, c, "out of stock") }),
		saga.On(Declined, Payment.Ref, s.declined),
		saga.Timer("unpaid", func(ctx context.Context, c *checkout) error { return s.cancel(ctx, c, "not paid in time") }),

		// Answers can cross with a cancellation.
		saga.Late(StockReserved, func(ctx context.Context, c *checkout, g Goods) error { return ReleaseStock.Publish(ctx, c, g) }),
		saga.Late(Paid, func(ctx context.Context, c *checkout, p Payment) error { return Refund.Publish(ctx, c, p) }),
		saga.Late(OutOfStock, ignore[Goods]),
		saga.Late(Declined, ignore[Payment]),
	)
}

func (Checkout) placed(ctx context.Context, c *checkout, o Order) error {
	c.State.Total = o.Total
	c.Enter("reserving")
	c.After("unpaid", o.PayWithin)
	return ReserveStock.Publish(ctx, c, Goods{Order: o.ID, Item: o.Item, Quantity: o.Quantity})
}

func (s Checkout) reserved(ctx context.Context, c *checkout, g Goods) error {
	c.State.Goods = &g
	c.Enter("awaiting payment")
	return s.shipIfReady(ctx, c)
}

func (s Checkout) paid(ctx context.Context, c *checkout, p Payment) error {
	if c.State.Payment != nil || p.Amount != c.State.Total { // a second payment, or a wrong one
		return Refund.Publish(ctx, c, p)
	}
	c.State.Payment = &p
	c.Cancel("unpaid")
	return s.shipIfReady(ctx, c)
}

func (s Checkout) declined(ctx context.Context, c *checkout, _ Payment) error {
	if c.State.Payment != nil { // another card has paid
		return nil
	}
	return s.cancel(ctx, c, "declined")
}

func (Checkout) shipIfReady(ctx context.Context, c *checkout) error {
	if c.State.Goods == nil || c.State.Payment == nil {
		return nil
	}
	c.Enter("shipping")
	return Ship.Publish(ctx, c, *c.State.Goods)
}

func (s Checkout) cancel(ctx context.Context, c *checkout, why string) error {
	if g := c.State.Goods; g != nil {
		if err := ReleaseStock.Publish(ctx, c, *g); err != nil {
			return err
		}
	}
	if p := c.State.Payment; p != nil {
		if err := Refund.Publish(ctx, c, *p); err != nil {
			return err
		}
	}
	return s.finish(ctx, c, why)
}

func (s Checkout) finish(ctx context.Context, c *checkout, outcome string) error {
	c.Finish(outcome)
	_, err := s.DB.Write(ctx, c.Tx(), `INSERT INTO shop_outcomes (order_id, outcome) VALUES (?, ?)`, c.ID, outcome)
	return err
}

func ignore[E any](context.Context, *checkout, E) error { return nil }
