//go:build wireinject

package main

import (
	"github.com/google/wire"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/transport/open"
)

// After a change here, run: go tool wire ./examples/shop

func newShop(*Database, open.Config, eventbus.Config, outbox.RelayConfig) (*Shop, func(), error) {
	panic(wire.Build(
		open.ProviderSet, eventbus.ProviderSet,
		wire.FieldsOf(new(*Database), "DB", "Dialect"),
		wire.Struct(new(outbox.Config), "Dialect"), outbox.New,
		wire.Struct(new(outbox.InboxConfig), "Dialect"), outbox.NewInbox,
		wire.Value(saga.StoreConfig{}), saga.NewStore,
		wire.Struct(new(Orders), "*"),
		wire.Struct(new(Stock), "*"),
		wire.Struct(new(Payments), "*"),
		wire.Struct(new(Shipping), "*"),
		wire.Struct(new(Checkout), "*"),
		wire.Struct(new(Shop), "*"),
	))
}
