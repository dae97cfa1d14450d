package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// Listener receives PostgreSQL's notifications, which database/sql cannot.
type Listener interface {
	// Listen calls wake once it is listening on the channel, and then for each notification. It returns when ctx
	// ends or its connection is lost, and is then called again. wake does not block.
	Listen(ctx context.Context, channel string, wake func()) error
}

// Transactions that notify commit one at a time, since each holds a lock of the whole server until its commit is on
// disk. So of those that store events within one such interval and are open together, only the first notifies. The
// relay's second look finds the rows of the others.
const notifyInterval = 5 * time.Millisecond

// notifying returns an INSERT that also notifies, in the same round trip. A transaction that has notified takes no
// more locks, or a long one would fill the server's lock table.
func (o *Outbox) notifying(insert string) string {
	return fmt.Sprintf(`WITH stored AS (%s) SELECT pg_notify('%s', ''), set_config('holdfast.notified_%[2]s', 'on', true)
		WHERE CASE WHEN current_setting('holdfast.notified_%[2]s', true) = 'on' THEN false
			ELSE pg_try_advisory_xact_lock(%d # (extract(epoch FROM statement_timestamp()) * %d)::bigint) END`,
		insert, o.channel(), uint64(o.schema.LockID("notify"))>>1, time.Second/notifyInterval)
}

// channel is the table's name with no schema. Tables of one name wake each other's relays, which does no harm.
func (o *Outbox) channel() string { return o.schema.Name() }

func (r *Relay) listen(ctx context.Context, woken chan<- struct{}) {
	var warned time.Time
	for pauses := pace.Backoff(); ; {
		began := time.Now()
		err := r.cfg.Listener.Listen(ctx, r.box.channel(), func() { pace.Signal(woken) })
		if ctx.Err() != nil {
			return
		}
		if time.Since(warned) > time.Minute {
			warned = time.Now()
			r.cfg.Logger.Warn("holdfast: the outbox relay cannot listen for commits, and polls until it can", "error", err)
		}
		if time.Since(began) > time.Minute {
			pauses.Reset()
		}
		pace.Sleep(ctx, pauses.NextBackOff())
	}
}
