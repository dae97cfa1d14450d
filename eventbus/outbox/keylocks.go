package outbox

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/transport"
)

// lockSlots bounds MySQL's table of locks. Two keys that share a slot take turns.
const lockSlots = 1 << 20

// lockKeys makes a key's seq order its commit order: the rows are numbered after the lock is taken, and the
// lock lasts until commit. SQLite has one writer at a time anyway.
func (o *Outbox) lockKeys(ctx context.Context, tx Tx, msgs []*transport.Message) error {
	if o.cfg.Dialect == SQLite || o.cfg.NoKeyLocks {
		return nil
	}
	var ids []int64
	for _, m := range msgs {
		if m.Key == "" {
			continue
		}
		id := o.schema.LockID("key " + m.Key)
		if o.cfg.Dialect == MySQL {
			id = (id ^ id>>32) & (lockSlots - 1)
		}
		ids = append(ids, id)
	}
	if len(ids) == 0 {
		return nil
	}
	slices.Sort(ids) // so that two calls cannot deadlock
	var numbers []string
	for _, id := range slices.Compact(ids) {
		numbers = append(numbers, strconv.FormatInt(id, 10))
	}
	if o.cfg.Dialect == MySQL {
		_, err := o.schema.Exec(ctx, tx, `INSERT INTO {table:_locks} (slot) VALUES (`+strings.Join(numbers, "), (")+`) ON DUPLICATE KEY UPDATE slot = slot`)
		return err
	}
	// The first release locks id, which tables of one name have in common. A share of that excludes its writers, and the
	// table's OID makes a lock that excludes only this table's.
	_, err := o.schema.Exec(ctx, tx, `
		SELECT pg_advisory_xact_lock_shared(id), pg_advisory_xact_lock(id # '{table}'::regclass::oid::bigint)
		FROM unnest($1::text::bigint[]) AS id`, "{"+strings.Join(numbers, ",")+"}")
	return err
}
