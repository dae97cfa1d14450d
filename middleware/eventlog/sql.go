package eventlog

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// Dialect is a kind of database.
type Dialect = sqlstore.Dialect

// The dialects.
const (
	PostgreSQL = sqlstore.PostgreSQL
	SQLite     = sqlstore.SQLite
	MySQL      = sqlstore.MySQL // and MariaDB
)

// Database is a driver's own pool of connections, for a program that does not use database/sql. Package outbox/pgx makes one.
// It has no fields or methods of its own to use, and its zero value is refused.
type Database = sqlstore.Opaque

// ErrSchema means that tables are missing, or have another version than this release uses.
var ErrSchema = sqlstore.ErrSchema

// SQLConfig sets up an [SQLStore]. Dialect is required with a [*sql.DB].
type SQLConfig struct {
	Dialect Dialect

	// Table is "holdfast_events" when unset. On PostgreSQL and MySQL it may be "schema.table".
	Table string
}

// SQLStore is a [Store] in a table of PostgreSQL, MySQL, MariaDB or SQLite, which several services may share.
type SQLStore struct {
	db     sqlstore.Database
	schema sqlstore.Schema
}

// NewSQLStore returns the store in db. It does no I/O.
func NewSQLStore(db *sql.DB, cfg SQLConfig) (*SQLStore, error) {
	return NewSQLStoreOn(sqlstore.Wrap(sqlstore.Standard(db, cfg.Dialect)), cfg)
}

// NewSQLStoreOn is [NewSQLStore] for a driver's own pool.
func NewSQLStoreOn(pool Database, cfg SQLConfig) (*SQLStore, error) {
	db := sqlstore.Unwrap(pool)
	table, err := sqlstore.Locate(db, cfg.Dialect, cmp.Or(cfg.Table, "holdfast_events"))
	if err != nil {
		return nil, fmt.Errorf("eventlog: %w", err)
	}
	return &SQLStore{db: db, schema: schema(table)}, nil
}

// seq is never reused, even after pruning. headers is a JSON object.
func schema(t sqlstore.Table) sqlstore.Schema {
	long := t.Pick("text", "text", "longtext")
	return sqlstore.Schema{Table: t, Steps: [][]string{t.Create("", `
	seq            {serial},
	began_at       {time} NOT NULL,
	took_us        bigint NOT NULL,
	outcome        text NOT NULL,
	error          text NOT NULL,
	service        text NOT NULL,
	group_name     text NOT NULL,
	attempt        bigint NOT NULL,
	event_id       {text:2048} NOT NULL,
	topic          text NOT NULL,
	event_key      {text:2048} NOT NULL,
	source         text NOT NULL,
	correlation_id {text:2048} NOT NULL,
	causation_id   {text:2048} NOT NULL,
	content_type   text NOT NULL,
	headers        `+long+` NOT NULL,
	body           `+long+` NOT NULL,
	cut            boolean NOT NULL,
	body_bytes     bigint NOT NULL,
	key_id         text NOT NULL,
	sealed         {bytes}`,
		sqlstore.Index{Suffix: "_began", Columns: "began_at, seq"},
		sqlstore.Index{Suffix: "_event", Columns: "event_id, began_at"},
		sqlstore.Index{Suffix: "_key", Columns: "event_key, began_at"},
		sqlstore.Index{Suffix: "_correlation", Columns: "correlation_id, began_at"},
		sqlstore.Index{Suffix: "_causation", Columns: "causation_id, began_at"},
	)}}
}

// columns are all but the first and the last.
const columns = `began_at, took_us, outcome, error, service, group_name, attempt, event_id, topic, event_key, source,
	correlation_id, causation_id, content_type, headers, body, cut, body_bytes, key_id`

// Schema returns the SQL that sets up the table, for a migration tool. Element 0 is version 1.
func (s *SQLStore) Schema() []string { return s.schema.Scripts() }

// Migrate applies the versions of [SQLStore.Schema] that are missing. Replicas may call it at the same time.
func (s *SQLStore) Migrate(ctx context.Context) error { return s.schema.Migrate(ctx, s.db) }

// Check returns [ErrSchema] unless the table has this release's version. Call it or Migrate at start-up.
func (s *SQLStore) Check(ctx context.Context) error { return s.schema.Check(ctx, s.db) }

// Append stores records in one transaction.
func (s *SQLStore) Append(ctx context.Context, records []Record) error {
	perStatement := maxBatch
	if s.schema.Dialect == SQLite {
		perStatement = 8 // there is no round trip to save, and a driver may search for each parameter
	}
	row := "(?" + strings.Repeat(", ?", strings.Count(columns, ",")+1) + ")"
	const insert = `INSERT INTO {table} (` + columns + `, sealed) VALUES `
	return sqlstore.InTx(ctx, s.db, sql.LevelDefault, func(tx sqlstore.OpenTx) error {
		for chunk := range slices.Chunk(records, perStatement) {
			var args []any
			for _, r := range chunk {
				args = append(args, s.values(r)...)
			}
			if _, err := s.schema.Exec(ctx, tx, insert+sqlstore.List(row, len(chunk)), args...); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *SQLStore) values(r Record) []any {
	headers := []byte("{}")
	if len(r.Headers) > 0 {
		headers, _ = json.Marshal(r.Headers) // a map of strings always encodes
	}
	values := []any{
		s.timeValue(r.Time), r.Took.Microseconds(), string(r.Outcome), r.Error, r.Service, r.Group, r.Attempt, r.ID, r.Topic, r.Key,
		r.Source, r.CorrelationID, r.CausationID, r.ContentType, string(headers), r.Body, r.Cut, r.BodyBytes, r.KeyID, r.Sealed,
	}
	for i, value := range values {
		if text, ok := value.(string); ok { // a Log's records fit already, but a caller's own may not
			values[i], _ = fit(text, math.MaxInt)
		}
	}
	return values
}

// textTime has a fixed width, so that on SQLite text order is time order. On MySQL it is safe from the connection's time zone.
const textTime = "2006-01-02 15:04:05.000000"

func (s *SQLStore) timeValue(t time.Time) any {
	if s.schema.Dialect != PostgreSQL {
		return t.UTC().Format(textTime)
	}
	return t
}

const pruneChunk = 10_000

// Prune deletes up to 10,000 records for each of the two bounds.
func (s *SQLStore) Prune(ctx context.Context, before time.Time, keep int) (more bool, err error) {
	old, err := s.remove(ctx, `began_at < $1`, "began_at", s.timeValue(before))
	if err != nil {
		return false, err
	}
	last, err := s.schema.Numbers(ctx, s.db, `SELECT seq FROM {table} ORDER BY seq DESC LIMIT 1 OFFSET $1`, keep)
	var surplus int64
	if len(last) > 0 && err == nil {
		surplus, err = s.remove(ctx, `seq <= $1`, "seq", last[0])
	}
	return max(old, surplus) == pruneChunk, err
}

// remove deletes the first records that match. Services that prune one table at once do not wait for each other's rows.
func (s *SQLStore) remove(ctx context.Context, where, order string, arg any) (int64, error) {
	return s.schema.Prune(ctx, s.db, "seq", where, fmt.Sprint(`ORDER BY `, order, ` LIMIT `, pruneChunk, s.schema.Pick(` FOR UPDATE SKIP LOCKED`, ``, ``)), arg)
}
