package outbox

import "github.com/holdfast/holdfast/internal/sqlstore"

// The relay sends what is in record; event_id and topic are there for operators. done_at is set in the
// states sent, expired and discarded. seq is never reused, even after pruning.
func outboxSchema(t sqlstore.Table) sqlstore.Schema {
	return sqlstore.Schema{Table: t, Steps: [][]string{{
		`CREATE TABLE {table} (
	seq        ` + t.Pick("bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "integer PRIMARY KEY AUTOINCREMENT") + `,
	event_id   text NOT NULL,
	topic      text NOT NULL,
	event_key  {bytes} NOT NULL,
	record     {bytes} NOT NULL,
	created_at {time} NOT NULL DEFAULT ({now}),
	state      text NOT NULL DEFAULT 'pending',
	attempts   integer NOT NULL DEFAULT 0,
	last_error text NOT NULL DEFAULT '',
	retry_at   {time},
	done_at    {time}
)`,
		`CREATE INDEX {index:_unsent} ON {table} (seq) WHERE done_at IS NULL`,
		`CREATE INDEX {index:_failed} ON {table} (event_key, seq) WHERE done_at IS NULL AND attempts > 0`,
		`CREATE INDEX {index:_done} ON {table} (done_at) WHERE done_at IS NOT NULL`,
	}}}
}

func inboxSchema(t sqlstore.Table) sqlstore.Schema {
	return sqlstore.Schema{Table: t, Steps: [][]string{{
		`CREATE TABLE {table} (
	group_name text NOT NULL,
	event_id   {bytes} NOT NULL,
	handled_at {time} NOT NULL DEFAULT ({now}),
	PRIMARY KEY (group_name, event_id)
)`,
		`CREATE INDEX {index:_handled} ON {table} (handled_at)`,
		`CREATE TABLE {table:_versions} (
	group_name text NOT NULL,
	event_key  {bytes} NOT NULL,
	version    bigint NOT NULL,
	PRIMARY KEY (group_name, event_key)
)`,
	}}}
}
