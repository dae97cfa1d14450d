package buffer

import (
	"context"
	"time"

	"github.com/google/wire"

	"github.com/holdfast/holdfast/transport"
)

const cleanUpTimeout = 30 * time.Second

// ProviderSet gives google/wire a [*Buffer] and a [transport.Publisher], from a [Config] and a broker's
// own set. It is for a program that publishes without a bus: a bus has a buffer already.
var ProviderSet = wire.NewSet(Provide, wire.Bind(new(transport.Publisher), new(*Buffer)))

// Provide is [New] in front of a transport, and makes the buffer that transport's only observer. The clean-up
// closes the buffer within 30 seconds and logs a failure to do so cleanly. It leaves t open.
func Provide(t transport.Transport, cfg Config) (*Buffer, func(), error) {
	b, err := New(t, cfg)
	if err != nil {
		return nil, nil, err
	}
	t.Observe(transport.Observer{Status: b.Notify, StillUnavailable: b.Notify})
	return b, func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
		defer cancel()
		if err := b.Close(ctx); err != nil {
			b.cfg.Logger.Error("holdfast: close failed", "error", err)
		}
	}, nil
}
