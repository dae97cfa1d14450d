package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/holdfast/holdfast/eventbus/saga"
)

const kettles, price, savings = 3, 20, 100

// A story is one customer's checkout.
type story struct {
	customer, title string
	quantity        int
	savings         int
	payWithin       time.Duration
	paysWhen        string // the stage of the checkout at which the customer pays, or "" for before the order
	leavesTill      int    // how many payments and refunds it ends with
}

var stories = []story{
	{"ada", "orders a kettle and pays", 1, savings, 30 * time.Minute, "awaiting payment", 1},
	{"ben", "pays before his order has reached the shop", 1, savings, 30 * time.Minute, "", 1},
	{"cy", "has paid for more kettles than there are", 5, savings, 30 * time.Minute, "", 2},
	{"di", "has too little money", 1, 0, 30 * time.Minute, "awaiting payment", 1},
	{"eve", "pays after her time has run out", 1, savings, 2 * time.Second, "not paid in time", 2},
}

// demonstrate plays the stories in turn. Its names end in a suffix, so that it can run again on the same database.
func demonstrate(ctx context.Context, shop *Shop, out io.Writer) error {
	run, left := "-"+strings.ToLower(rand.Text()[:6]), kettles
	if _, err := shop.DB.Write(ctx, shop.DB, `INSERT INTO shop_stock (item, available) VALUES (?, ?)`, "kettle"+run, kettles); err != nil {
		return err
	}
	for _, s := range stories {
		order := Order{ID: s.customer + run, Customer: s.customer + run, Item: "kettle" + run, Quantity: s.quantity, Total: s.quantity * price, PayWithin: s.payWithin}
		end, err := s.play(ctx, shop, order)
		if end == "shipped" {
			left -= s.quantity
		}
		if err == nil { // the last release of stock may still be on its way
			err = awaitNumber(ctx, shop.DB, left, `SELECT available FROM shop_stock WHERE item = ?`, order.Item)
		}
		if err == nil {
			err = s.tell(ctx, shop, order, end, out)
		}
		if err != nil {
			return fmt.Errorf("the checkout of %s: %w", s.customer, err)
		}
	}
	_, err := fmt.Fprintf(out, "Kettles left: %d of %d\n", left, kettles)
	return err
}

// play returns how the checkout ended, once its money has settled.
func (s story) play(ctx context.Context, shop *Shop, o Order) (end string, err error) {
	await := func(done func(saga.Info) bool) error {
		return until(ctx, func() (bool, error) {
			info, err := shop.Sagas.Find(ctx, "checkout", o.ID)
			if end = info.Stage; errors.Is(err, saga.ErrNotFound) {
				return false, nil
			}
			return done(info), err
		})
	}
	open := func() error {
		_, err := shop.DB.Write(ctx, shop.DB, `INSERT INTO shop_accounts (customer, balance) VALUES (?, ?)`, o.Customer, s.savings)
		return err
	}
	place := func() error { return shop.Orders.Place(ctx, o) }
	pay := func() error {
		return PaymentSubmitted.Publish(ctx, shop.Bus, Payment{Order: o.ID, Customer: o.Customer, Amount: o.Total})
	}
	pause := func() error { return await(func(in saga.Info) bool { return in.Stage == s.paysWhen }) }
	steps := []func() error{open, place, pause, pay}
	if s.paysWhen == "" {
		steps = []func() error{open, pay, pause, place}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return "", err
		}
	}
	if err := await(func(in saga.Info) bool { return in.Status == saga.Finished }); err != nil {
		return "", err
	}
	return end, awaitNumber(ctx, shop.DB, s.leavesTill, `SELECT count(*) FROM shop_till WHERE order_id = ?`, o.ID)
}

func (s story) tell(ctx context.Context, shop *Shop, o Order, end string, out io.Writer) error {
	history, err := shop.Sagas.History(ctx, "checkout", o.ID)
	if err != nil {
		return err
	}
	balance, err := shop.DB.Number(ctx, `SELECT balance FROM shop_accounts WHERE customer = ?`, o.Customer)
	if err != nil {
		return err
	}
	lines := []string{fmt.Sprintf("%s %s: %s, and charged %d", s.customer, s.title, end, s.savings-balance)}
	for _, e := range history {
		lines = append(lines, strings.TrimRight(fmt.Sprintf("  %-18s%s", e.Step, e.Detail), " "))
	}
	_, err = fmt.Fprint(out, strings.Join(lines, "\n"), "\n\n")
	return err
}

func awaitNumber(ctx context.Context, db *Database, want int, query, arg string) error {
	return until(ctx, func() (bool, error) {
		n, err := db.Number(ctx, query, arg)
		return n == want, err
	})
}

func until(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}
