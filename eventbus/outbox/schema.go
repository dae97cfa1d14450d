package outbox

import (
	"slices"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// The relay sends what is in record; event_id and topic are there for operators. done_at is set in the
// states sent, expired and discarded. seq is never reused, even after pruning.
func outboxSchema(t sqlstore.Table) sqlstore.Schema {
	if t.Dialect == MySQL {
		return mysqlOutboxSchema(t)
	}
	return sqlstore.Schema{Table: t, Steps: [][]string{t.Create("", `
	seq        {serial},
	event_id   text NOT NULL,
	topic      text NOT NULL,
	event_key  {bytes} NOT NULL,
	record     {bytes} NOT NULL,
	created_at {time} NOT NULL DEFAULT ({now}),
	state      text NOT NULL DEFAULT 'pending',
	attempts   integer NOT NULL DEFAULT 0,
	last_error text NOT NULL DEFAULT '',
	retry_at   {time},
	done_at    {time}`,
		sqlstore.Index{Suffix: "_unsent", Columns: "seq", Where: "done_at IS NULL"},
		sqlstore.Index{Suffix: "_failed", Columns: "event_key, seq", Where: "done_at IS NULL AND attempts > 0"},
		sqlstore.Index{Suffix: "_done", Columns: "done_at", Where: "done_at IS NOT NULL"},
	)}}
}

// MySQL has no partial index, so failed_key stands in for one. Nor has it a named lock that ends with the transaction, so
// writers lock the rows of "_locks".
func mysqlOutboxSchema(t sqlstore.Table) sqlstore.Schema {
	return sqlstore.Schema{Table: t, Steps: [][]string{slices.Concat(t.Create("", `
	seq        {serial},
	event_id   text NOT NULL,
	topic      text NOT NULL,
	event_key  {name:1024} NOT NULL,
	record     {bytes} NOT NULL,
	created_at {time} NOT NULL DEFAULT ({now}),
	state      varchar(16) NOT NULL DEFAULT 'pending',
	attempts   integer NOT NULL DEFAULT 0,
	last_error text NOT NULL DEFAULT (''),
	retry_at   {time},
	done_at    {time},
	failed_key {name:1024} AS (CASE WHEN done_at IS NULL AND attempts > 0 THEN event_key END) STORED`,
		sqlstore.Index{Suffix: "_failed", Columns: "failed_key, seq"},
		sqlstore.Index{Suffix: "_done", Columns: "done_at, seq"},
	), t.Create("_locks", `
	slot integer PRIMARY KEY`,
	))}}
}

// These parts of queries use each database's indexes. Their table is o, or f for a failed row.

func unsent(t sqlstore.Table) string {
	return ` FROM {table} o` + t.Pick(``, ``, ` FORCE INDEX ({index:_done})`) + ` WHERE o.done_at IS NULL`
}

const oldestFirst = ` ORDER BY o.seq`

func failed(t sqlstore.Table) string {
	const partial = ` WHERE f.done_at IS NULL AND f.attempts > 0`
	return ` FROM {table} f` + t.Pick(partial, partial, ` FORCE INDEX ({index:_failed}) WHERE f.failed_key IS NOT NULL`)
}

func inboxSchema(t sqlstore.Table) sqlstore.Schema {
	return sqlstore.Schema{Table: t, Steps: [][]string{slices.Concat(t.Create("", `
	group_name {text:1024} NOT NULL,
	event_id   {name:1024} NOT NULL,
	handled_at {time} NOT NULL DEFAULT ({now}),
	PRIMARY KEY (group_name, event_id)`,
		sqlstore.Index{Suffix: "_handled", Columns: "handled_at"},
	), t.Create("_versions", `
	group_name {text:1024} NOT NULL,
	event_key  {name:1024} NOT NULL,
	version    bigint NOT NULL,
	PRIMARY KEY (group_name, event_key)`,
	))}}
}
