//go:build wireinject

package main

import (
	"io"

	"github.com/google/wire"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/transport/open"
)

// After a change here, run: go tool wire ./examples/blog

func newBlog(open.Config, eventbus.Config, io.Writer) (*Blog, func(), error) {
	panic(wire.Build(
		open.ProviderSet, eventbus.ProviderSet, service.ProviderSet, subscriptions,
		wire.Struct(new(Users), "*"),
		wire.Struct(new(Posts), "*"),
		wire.Struct(new(Comments), "*"),
		wire.Struct(new(Notifications), "*"),
		wire.Struct(new(Feed), "*"),
		wire.Struct(new(Blog), "*"),
	))
}
