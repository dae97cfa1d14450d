package outbox_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

// probed is a database that notes when it is asked to use the table of delayed events.
type probed struct {
	sqlstore.Database
	at *check.Record[time.Time]
}

func (db probed) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if strings.Contains(query, "holdfast_outbox_delayed") {
		db.at.Add(time.Now())
	}
	return db.Database.ExecContext(ctx, query, args...)
}

func TestARelaySeldomProbesForAMissingTableOfDelayedEventsAndStillFindsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, probes := sqltest.SQLite(t), new(check.Record[time.Time])
		box, err := outbox.NewOn(sqlstore.Wrap(probed{sqlstore.Unwrap(db.On), probes}), outbox.Config{})
		check.OK(t, err)
		db.Do(t, box.Schema()[0])
		r, lease := &rig{Outbox: box, t: t, db: db}, newLease(t, db)
		check.OK(t, lease.Migrate(t.Context()))
		relay, err := outbox.NewRelay(box, r, outbox.RelayConfig{Poll: time.Minute, Logger: quiet})
		check.OK(t, err)
		_, stop, err := leader.Start(t.Context(), lease, []leader.Job{relay.Run})
		check.OK(t, err)
		defer stop()

		<-time.After(5 * time.Minute) // on the fake clock
		synctest.Wait()
		at := probes.All()
		if len(at) < 30 || len(at) > 45 {
			t.Errorf("there were %d probes in five minutes; want 30 to 45", len(at))
		}
		for i := 1; i < len(at); i++ {
			if gap := at[i].Sub(at[i-1]); gap > 10*time.Second {
				t.Errorf("there was no probe for %v", gap)
			}
		}

		db.Do(t, box.DelaySchema()[0])
		<-time.After(10 * time.Second)
		synctest.Wait()
		check.Equal(t, "heartbeats", db.Count(t, "holdfast_outbox_relay"), 1)
	})
}
