package outbox

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/transport"
)

// keySlots bounds MySQL's table of locks. Two keys that share a slot take turns.
const keySlots = 1 << 20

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
			id = (id ^ id>>32) & (keySlots - 1)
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
		return o.lockSlots(ctx, tx, numbers...)
	}
	// The first release locks id, which tables of one name have in common. A share of that excludes its writers, and the
	// table's OID makes a lock that excludes only this table's. So that the server's lock table holds as many keys as it did,
	// a transaction that is past its first thousand takes id alone whenever it is free.
	_, err := o.schema.Exec(ctx, tx, `
		SELECT pg_advisory_xact_lock_shared(id), pg_advisory_xact_lock(id # '{table}'::regclass::oid::bigint)
		FROM unnest($1::text::bigint[]) AS id
		WHERE CASE WHEN (SELECT set_config('holdfast.keys', (concat('0', current_setting('holdfast.keys', true))::bigint + $2::bigint)::text, true)::bigint) > 1000
			THEN NOT pg_try_advisory_xact_lock(id) ELSE true END`, "{"+strings.Join(numbers, ",")+"}", len(numbers))
	return err
}

// lockCancelling has MySQL transactions that cancel take turns. Under REPEATABLE READ each locks a gap of an index, and two
// that then store a delayed event in it would deadlock, whatever their keys.
func (o *Outbox) lockCancelling(ctx context.Context, tx Tx) error {
	if o.cfg.Dialect != MySQL || o.cfg.NoKeyLocks {
		return nil
	}
	return o.lockSlots(ctx, tx, "-1")
}

func (o *Outbox) lockSlots(ctx context.Context, tx Tx, slots ...string) error {
	_, err := o.schema.Exec(ctx, tx, `INSERT INTO {table:_locks} (slot) VALUES (`+strings.Join(slots, "), (")+`) ON DUPLICATE KEY UPDATE slot = slot`)
	return err
}
