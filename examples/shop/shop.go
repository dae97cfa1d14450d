package main

import (
	"context"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/eventbus/service"
)

// Shop is one replica of the four services and the checkout. They share a process and a database only to keep the example small.
type Shop struct {
	DB     *Database
	Bus    *eventbus.Bus
	Outbox *outbox.Outbox
	Inbox  *outbox.Inbox
	Sagas  *saga.Store
	Relay  outbox.RelayConfig

	Orders   Orders
	Stock    Stock
	Payments Payments
	Shipping Shipping
	Checkout Checkout
}

// Run runs the replica, and any further parts, until ctx ends.
func (s *Shop) Run(ctx context.Context, more ...service.Part) error {
	group := func(name string) eventbus.Subscription { return eventbus.Subscription{Group: name, Concurrency: 2} }
	parts := []service.Part{
		service.Migrate(s.DB, s.Outbox, s.Inbox, s.Sagas),
		service.Subscribe(group("stock"), ReserveStock.Route(s.Stock.reserve), ReleaseStock.Route(s.Stock.release)),
		service.Subscribe(group("payments"), PaymentSubmitted.Route(s.Payments.take), Refund.Route(s.Payments.refund)),
		service.Subscribe(group("shipping"), Ship.Route(s.Shipping.ship)),
		service.Saga(s.Checkout.Saga(), s.Sagas, eventbus.Subscription{Concurrency: 4}),
		service.Relay(s.Outbox, s.Relay),
		service.Inbox(s.Inbox),
	}
	return service.Run(ctx, s.Bus, append(parts, more...)...)
}
