package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

// This file gives the console something to show. None of it is a model to copy.

const troubles = `The shop is having a bad day:
  - The mail server was down. It is back, so those dead letters of "mail" can be replayed.
  - Mail has no template for one language. A replay of those stops by itself, and they can be purged.
  - An invoice is parked in the outbox, and holds back the next. A retry sends both.
  - The service behind "reports" has stopped, and some customers have yet to pay.
`

const ordersInOutage, orderEvery = 60, 2 * time.Second

// Mail is a confirmation of an order. The console hides its Token, as it does any field with such a name.
type Mail struct{ Order, To, Language, Token string }

var (
	sendMail = eventbus.NewTopic[Mail]("mail.send").WithKey(func(m Mail) string { return m.Order })
	invoiced = eventbus.NewTopic[Payment]("invoice.issued").WithKey(func(p Payment) string { return p.Customer })
)

func refuseFirstInvoice() eventbus.PublishMiddleware {
	var refused atomic.Bool
	return func(next eventbus.Publisher) eventbus.Publisher {
		return eventbus.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
			first := slices.IndexFunc(msgs, func(m *eventbus.Message) bool { return m.Topic == "invoice.issued" })
			if first < 0 || refused.Swap(true) {
				return next.Publish(ctx, msgs...)
			}
			others := transport.Outcomes(next.Publish(ctx, slices.Delete(slices.Clone(msgs), first, first+1)...), len(msgs)-1)
			return transport.JoinOutcomes(slices.Insert(others, first, fmt.Errorf("%w: this account may not publish invoice.issued", eventbus.ErrPermanent)))
		})
	}
}

type badDay struct {
	shop    *Shop
	suffix  string // so that it can run again on the same database
	orders  int
	mailUp  atomic.Bool
	bounced atomic.Int64
}

// beginBadDay returns once the mail server has failed the first orders, and is back.
func beginBadDay(ctx context.Context, shop *Shop) (*badDay, error) {
	d := &badDay{shop: shop, suffix: strings.ToLower(rand.Text()[:4])}
	mail := eventbus.Subscription{Group: "mail", Retry: eventbus.RetryPolicy{Retries: new(1), Delays: []time.Duration{100 * time.Millisecond}}}
	if _, err := shop.Bus.SubscribeRoutes(ctx, mail, sendMail.Route(d.mail)); err != nil {
		return nil, err
	}
	reports, err := shop.Bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: "reports"}, Shipped.Route(func(context.Context, Goods) error { return nil }))
	if err != nil {
		return nil, err
	}
	if _, err := shop.DB.Write(ctx, shop.DB, `INSERT INTO shop_stock (item, available) VALUES (?, ?)`, "kettle-"+d.suffix, 1_000_000); err != nil {
		return nil, err
	}
	if err := errors.Join(reports.Stop(ctx), d.invoice(ctx)); err != nil {
		return nil, err
	}
	for range ordersInOutage {
		if err := d.order(ctx); err != nil {
			return nil, err
		}
	}
	defer d.mailUp.Store(true)
	return d, until(ctx, func() (bool, error) { return d.bounced.Load() >= ordersInOutage, nil })
}

func (d *badDay) mail(ctx context.Context, m Mail) error {
	var err error
	switch {
	case m.Language == "cy":
		err = fmt.Errorf("no template for the language %q in order %s", m.Language, m.Order)
	case !d.mailUp.Load():
		err = fmt.Errorf("send to %s: smtp 421 service not available at mx%d.example.net", m.To, len(m.To)%3+1)
	}
	if err != nil && eventbus.DeliveryFrom(ctx).Attempt == 2 {
		d.bounced.Add(1)
	}
	return err
}

func (d *badDay) invoice(ctx context.Context) error {
	tx, err := d.shop.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, amount := range []int{price, 2 * price} {
		if err := invoiced.Publish(ctx, d.shop.Outbox.In(tx), Payment{Order: "wholesale-" + d.suffix, Customer: "hotel", Amount: amount}); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// order is one customer's. Some never pay, and some cannot.
func (d *badDay) order(ctx context.Context) error {
	d.orders++
	n, name := d.orders, stories[d.orders%len(stories)].customer
	o := Order{ID: fmt.Sprintf("%s-%04d", d.suffix, n), Item: "kettle-" + d.suffix, Quantity: 1, Total: price, PayWithin: 30 * time.Minute}
	o.Customer = name + "-" + o.ID
	balance, language := savings, "en"
	if n%13 == 0 {
		balance = 0
	}
	if n%4 == 0 {
		language = "cy"
	}
	if _, err := d.shop.DB.Write(ctx, d.shop.DB, `INSERT INTO shop_accounts (customer, balance) VALUES (?, ?)`, o.Customer, balance); err != nil {
		return err
	}
	err := errors.Join(d.shop.Orders.Place(ctx, o), sendMail.Publish(ctx, d.shop.Bus, Mail{o.ID, name + "@example.com", language, rand.Text()}))
	if err != nil || n%7 == 0 {
		return err
	}
	return PaymentSubmitted.Publish(ctx, d.shop.Bus, Payment{Order: o.ID, Customer: o.Customer, Amount: o.Total})
}

func (d *badDay) goOn(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(orderEvery):
		}
		if err := d.order(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
}
