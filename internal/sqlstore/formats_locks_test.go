package sqlstore_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
)

// Writers of two releases keep a key's events in commit order only if they take the same lock for it.
func TestAKeyHasTheLockOfVersion1(t *testing.T) {
	var sample struct {
		Table, Key     string
		Advisory, Slot int64 // on PostgreSQL and on MySQL
	}
	data, err := os.ReadFile("testdata/v1/key-lock.json")
	check.OK(t, err)
	check.OK(t, json.Unmarshal(data, &sample))
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		box, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect, Table: sample.Table})
		check.OK(t, err)
		check.OK(t, box.Migrate(t.Context()))
		tx := db.Tx(t)
		check.OK(t, box.In(tx).Publish(t.Context(), &transport.Message{Topic: "order.placed", Key: sample.Key}))
		if db.Dialect == outbox.PostgreSQL {
			held := fmt.Sprintf("pg_locks WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = %d", sample.Advisory)
			check.Equal(t, "the sample's lock is held", db.Count(t, held) > 0, true)
		}
		check.OK(t, tx.Commit())
		if db.Dialect == outbox.MySQL {
			check.Equal(t, "rows of the sample's slot", db.Count(t, fmt.Sprintf("%s_locks WHERE slot = %d", sample.Table, sample.Slot)), 1)
		}
	})
}
