package open

import (
	"github.com/google/wire"

	"github.com/holdfast/holdfast/internal/core/shutdown"
	"github.com/holdfast/holdfast/transport"
)

// ProviderSet gives google/wire a [transport.Transport], from a [Config].
var ProviderSet = wire.NewSet(Provide)

// Provide is [New] with a clean-up that closes the transport.
func Provide(cfg Config) (transport.Transport, func(), error) { return shutdown.Provide(New(cfg)) }
