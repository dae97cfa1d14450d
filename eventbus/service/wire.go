package service

import (
	"context"

	"github.com/google/wire"

	"github.com/holdfast/holdfast/eventbus"
)

// ProviderSet gives google/wire a [*Service], from a [*eventbus.Bus] and a []Part that a provider of your own returns.
var ProviderSet = wire.NewSet(wire.Struct(new(Service), "Bus", "Parts"))

// Service is the arguments of [Run], as one value for an injector to return.
type Service struct {
	Bus   *eventbus.Bus
	Parts []Part
}

// Run calls [Run].
func (s *Service) Run(ctx context.Context) error { return Run(ctx, s.Bus, s.Parts...) }
