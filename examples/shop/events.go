package main

import (
	"time"

	"github.com/holdfast/holdfast/eventbus"
)

// Order is what a customer wants.
type Order struct {
	ID, Customer string
	Item         string
	Quantity     int
	Total        int
	PayWithin    time.Duration
}

// Goods are the items of an order.
type Goods struct {
	Order    string
	Item     string
	Quantity int
}

// Payment is money for an order.
type Payment struct {
	Order, Customer string
	Amount          int
}

// Ref returns the order's ID, by which the checkout finds its instance.
func (o Order) Ref() string { return o.ID }

// Ref is like [Order.Ref].
func (g Goods) Ref() string { return g.Order }

// Ref is like [Order.Ref].
func (p Payment) Ref() string { return p.Order }

// What has happened.
var (
	OrderPlaced      = eventbus.NewTopic[Order]("order.placed").WithKey(Order.Ref)
	StockReserved    = eventbus.NewTopic[Goods]("stock.reserved").WithKey(Goods.Ref)
	OutOfStock       = eventbus.NewTopic[Goods]("stock.lacking").WithKey(Goods.Ref)
	PaymentSubmitted = eventbus.NewTopic[Payment]("payment.submitted").WithKey(Payment.Ref)
	Paid             = eventbus.NewTopic[Payment]("payment.taken").WithKey(Payment.Ref)
	Declined         = eventbus.NewTopic[Payment]("payment.declined").WithKey(Payment.Ref)
	Shipped          = eventbus.NewTopic[Goods]("shipping.shipped").WithKey(Goods.Ref)
)

// What the checkout asks for.
var (
	ReserveStock = eventbus.NewTopic[Goods]("stock.reserve").WithKey(Goods.Ref)
	ReleaseStock = eventbus.NewTopic[Goods]("stock.release").WithKey(Goods.Ref)
	Refund       = eventbus.NewTopic[Payment]("payment.refund").WithKey(Payment.Ref)
	Ship         = eventbus.NewTopic[Goods]("shipping.ship").WithKey(Goods.Ref)
)
