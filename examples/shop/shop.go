package main

import (
	"context"
	"sync"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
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

// Open sets up the tables and subscribes. It comes before Serve, since a new group misses what was sent before it existed.
func (s *Shop) Open(ctx context.Context) error {
	for _, migrate := range []func(context.Context) error{s.DB.Migrate, s.Inbox.Migrate, s.Sagas.Migrate} {
		if err := migrate(ctx); err != nil {
			return err
		}
	}
	for group, routes := range map[string][]eventbus.Route{
		"stock":    {ReserveStock.Route(s.Stock.reserve), ReleaseStock.Route(s.Stock.release)},
		"payments": {PaymentSubmitted.Route(s.Payments.take), Refund.Route(s.Payments.refund)},
		"shipping": {Ship.Route(s.Shipping.ship)},
	} {
		if _, err := s.Bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: group, Concurrency: 2}, routes...); err != nil {
			return err
		}
	}
	_, err := s.Checkout.Saga().Subscribe(ctx, s.Bus, s.Sagas, eventbus.Subscription{Concurrency: 4})
	return err
}

// Serve sends the outbox's events, timers among them, until ctx ends.
func (s *Shop) Serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var pruning sync.WaitGroup
	defer pruning.Wait()
	defer stop()
	pruning.Go(func() { s.Inbox.KeepPruned(ctx) })
	return s.Outbox.Serve(ctx, s.Bus, s.Relay)
}
