package eventbus

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

// copyPatience is how long a delivery waits for the broker to store its retry or dead-letter copy, unless the
// copy is still on its way over a thin link. It is then released, well inside brokers' ack timeouts, and its handler runs again.
const copyPatience = time.Minute

// settle ends d. Whatever has to wait does so on a goroutine of its own, where it holds a prefetch
// slot but not a worker.
func (c *Consumer) settle(d *transport.Delivery, o transport.Settlement) {
	switch o.Action {
	case transport.Ack:
		c.finish(d, transport.Ack)
	case transport.Release:
		c.busy.Go(func() {
			pace.Sleep(c.intake, o.Delay)
			c.finish(d, transport.Release)
		})
	case transport.Retry, transport.DeadLetter:
		c.busy.Go(func() {
			if !c.storeCopy(d, o) {
				c.finish(d, transport.Release)
			}
		})
	}
}

// finish acknowledges or releases d. If that fails the broker has d back, which is a release too.
func (c *Consumer) finish(d *transport.Delivery, action transport.Action) {
	if err := d.Settle(c.work, transport.Settlement{Action: action}); err != nil && action == transport.Ack {
		c.bus.cfg.Logger.Warn("holdfast: event was handled but not acknowledged, and will come again", c.describe(d, "error", err)...)
		action = transport.Release
	}
	c.bus.monitor.count(transport.Settlement{Action: action})
}

// storeCopy reports whether the broker stored a retry or a dead letter. If not, d is still unsettled.
func (c *Consumer) storeCopy(d *transport.Delivery, o transport.Settlement) bool {
	ctx, cancel := whileClaimed(c.work, d)
	defer cancel()
	giveUp := time.Now().Add(copyPatience)
	for pauses := pace.Backoff(); ; {
		attempt, end := progress.WithTimeout(ctx, time.Until(giveUp))
		err := d.Settle(attempt, o)
		end()
		if err == nil {
			c.bus.monitor.count(o)
			return true
		}
		if o.Action == transport.Retry && errors.Is(err, ErrUnsupported) {
			o = transport.Settlement{Action: transport.DeadLetter, Retries: d.Retries, Cause: fmt.Sprintf("%v: %s", err, o.Cause)}
			c.bus.cfg.Logger.Error("holdfast: event dead-lettered", c.describe(d, "cause", o.Cause)...)
			continue
		}
		if !pace.Sleep(c.intake, pauses.NextBackOff()) || ctx.Err() != nil || !time.Now().Before(giveUp) {
			c.bus.cfg.Logger.Warn("holdfast: retry or dead-letter copy was not stored; the event will be handled again", c.describe(d, "error", err)...)
			return false
		}
	}
}
