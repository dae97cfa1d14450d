package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/transport"
)

// Serve sends the outbox's rows to bus until ctx ends, and then returns nil. Call it on every replica: they compete for a
// lease, and the one that has it sends. It sets up the lease's table if that is missing, and it runs [Outbox.Watch].
// Unless cfg has its own, it uses the Logger and the Redact policy of the bus.
//
// It works through outages of the broker and the database. It fails for a bad setting, with [ErrSchema], or once the bus
// is closed.
func (o *Outbox) Serve(ctx context.Context, bus *eventbus.Bus, cfg RelayConfig) error {
	if bus == nil {
		return errors.New("outbox: Serve needs a bus, and it is nil")
	}
	cfg.Logger = cmp.Or(cfg.Logger, inside.Of(bus).Logger)
	if cfg.Redact.Fields == nil {
		cfg.Redact = inside.Of(bus).Redact
	}
	relay, err := NewRelay(o, bus, cfg)
	if err != nil {
		return err
	}
	settings := cfg.Lease
	settings.Name = cmp.Or(settings.Name, "relay of "+o.schema.Name())
	settings.Table = cmp.Or(settings.Table, o.schema.Beside("holdfast_lease").String())
	settings.Logger = cmp.Or(settings.Logger, relay.cfg.Logger)
	lease, err := leader.NewOn(sqlstore.Wrap(o.db), settings)
	if err != nil {
		return fmt.Errorf("outbox: the setting Lease: %w", err)
	}

	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() { o.Watch(ctx, bus) })
	for pauses := pace.Backoff(); ; pace.Sleep(ctx, pauses.NextBackOff()) {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		err := o.schema.Excused(call, func() error { return lease.Migrate(call) })
		switch cancel(); {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			return lease.Run(ctx, relay.Run)
		case errors.Is(err, ErrSchema) || !errors.Is(err, transport.ErrUnavailable):
			return fmt.Errorf("outbox: set up the relay's lease: %w", err)
		}
		relay.cfg.Logger.Warn("holdfast: the outbox relay cannot use the database", "error", err)
	}
}
