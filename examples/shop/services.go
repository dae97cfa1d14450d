package main

import (
	"context"
	"database/sql"

	"github.com/holdfast/holdfast/eventbus/outbox"
)

// Each service changes its tables and publishes in one transaction. The inbox keeps a duplicate from doing so again.

// Orders takes customers' orders.
type Orders struct {
	DB     *Database
	Outbox *outbox.Outbox
}

// Place stores an order, which starts its checkout.
func (s Orders) Place(ctx context.Context, o Order) error {
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := s.DB.Write(ctx, tx, `INSERT INTO shop_orders (id, total) VALUES (?, ?)`, o.ID, o.Total); err != nil {
		return err
	}
	if err := OrderPlaced.Publish(ctx, s.Outbox.In(tx), o); err != nil {
		return err
	}
	return tx.Commit()
}

// Stock keeps count of the items.
type Stock struct {
	DB     *Database
	Outbox *outbox.Outbox
	Inbox  *outbox.Inbox
}

func (s Stock) reserve(ctx context.Context, g Goods) error {
	return s.Inbox.Once(ctx, func(tx *sql.Tx) error {
		enough, err := s.DB.Write(ctx, tx, `UPDATE shop_stock SET available = available - ? WHERE item = ? AND available >= ?`, g.Quantity, g.Item, g.Quantity)
		switch {
		case err != nil:
			return err
		case !enough:
			return OutOfStock.Publish(ctx, s.Outbox.In(tx), g)
		}
		return StockReserved.Publish(ctx, s.Outbox.In(tx), g)
	})
}

func (s Stock) release(ctx context.Context, g Goods) error {
	return s.Inbox.Once(ctx, func(tx *sql.Tx) error {
		_, err := s.DB.Write(ctx, tx, `UPDATE shop_stock SET available = available + ? WHERE item = ?`, g.Quantity, g.Item)
		return err
	})
}

// Payments moves money between customers' accounts and the shop's till.
type Payments struct {
	DB     *Database
	Outbox *outbox.Outbox
	Inbox  *outbox.Inbox
}

func (s Payments) take(ctx context.Context, p Payment) error {
	return s.Inbox.Once(ctx, func(tx *sql.Tx) error {
		covered, err := s.move(ctx, tx, p, p.Amount)
		switch {
		case err != nil:
			return err
		case !covered:
			return Declined.Publish(ctx, s.Outbox.In(tx), p)
		}
		return Paid.Publish(ctx, s.Outbox.In(tx), p)
	})
}

func (s Payments) refund(ctx context.Context, p Payment) error {
	return s.Inbox.Once(ctx, func(tx *sql.Tx) error {
		_, err := s.move(ctx, tx, p, -p.Amount)
		return err
	})
}

// move reports whether the account covered the amount. The till has a row either way.
func (s Payments) move(ctx context.Context, tx *sql.Tx, p Payment, amount int) (bool, error) {
	covered, err := s.DB.Write(ctx, tx, `UPDATE shop_accounts SET balance = balance - ? WHERE customer = ? AND balance >= ?`, amount, p.Customer, amount)
	if err != nil {
		return false, err
	}
	if !covered {
		amount = 0
	}
	_, err = s.DB.Write(ctx, tx, `INSERT INTO shop_till (order_id, amount) VALUES (?, ?)`, p.Order, amount)
	return covered, err
}

// Shipping sends the parcels.
type Shipping struct {
	DB     *Database
	Outbox *outbox.Outbox
	Inbox  *outbox.Inbox
}

func (s Shipping) ship(ctx context.Context, g Goods) error {
	return s.Inbox.Once(ctx, func(tx *sql.Tx) error {
		if _, err := s.DB.Write(ctx, tx, `INSERT INTO shop_parcels (order_id, item, quantity) VALUES (?, ?, ?)`, g.Order, g.Item, g.Quantity); err != nil {
			return err
		}
		return Shipped.Publish(ctx, s.Outbox.In(tx), g)
	})
}
