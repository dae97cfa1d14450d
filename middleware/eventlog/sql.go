package eventlog

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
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
)

// ErrSchema is the error of tables that are missing, or of another version than this release uses.
var ErrSchema = sqlstore.ErrSchema

// SQLConfig sets up an [SQLStore]. Dialect is required.
type SQLConfig struct {
	Dialect Dialect

	// Table is "holdfast_events" when unset. On PostgreSQL it may be "schema.table".
	Table string
}

// SQLStore is a [Store] in a table of PostgreSQL or SQLite, which several services may share.
type SQLStore struct {
	db     *sql.DB
	schema sqlstore.Schema
}

// NewSQLStore returns the store in db. It does no I/O.
func NewSQLStore(db *sql.DB, cfg SQLConfig) (*SQLStore, error) {
	table, err := sqlstore.NewTable(cfg.Dialect, cmp.Or(cfg.Table, "holdfast_events"))
	if db == nil {
		err = errors.Join(err, errors.New("the database is nil"))
	}
	if err != nil {
		return nil, fmt.Errorf("eventlog: %w", err)
	}
	return &SQLStore{db: db, schema: schema(table)}, nil
}

// seq is never reused, even after pruning. headers is a JSON object.
func schema(t sqlstore.Table) sqlstore.Schema {
	return sqlstore.Schema{Table: t, Steps: [][]string{{
		`CREATE TABLE {table} (
	seq            ` + t.Pick("bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "integer PRIMARY KEY AUTOINCREMENT") + `,
	began_at       {time} NOT NULL,
	took_us        bigint NOT NULL,
	outcome        text NOT NULL,
	error          text NOT NULL,
	service        text NOT NULL,
	group_name     text NOT NULL,
	attempt        bigint NOT NULL,
	event_id       text NOT NULL,
	topic          text NOT NULL,
	event_key      text NOT NULL,
	source         text NOT NULL,
	correlation_id text NOT NULL,
	causation_id   text NOT NULL,
	content_type   text NOT NULL,
	headers        text NOT NULL,
	body           text NOT NULL,
	cut            boolean NOT NULL,
	body_bytes     bigint NOT NULL,
	key_id         text NOT NULL,
	sealed         {bytes}
)`,
		`CREATE INDEX {index:_began} ON {table} (began_at, seq)`,
		`CREATE INDEX {index:_event} ON {table} (event_id, began_at)`,
		`CREATE INDEX {index:_key} ON {table} (event_key, began_at)`,
		`CREATE INDEX {index:_correlation} ON {table} (correlation_id, began_at)`,
		`CREATE INDEX {index:_causation} ON {table} (causation_id, began_at)`,
	}}}
}

// columns are all but the first and the last.
const columns = `began_at, took_us, outcome, error, service, group_name, attempt, event_id, topic, event_key, source,
	correlation_id, causation_id, content_type, headers, body, cut, body_bytes, key_id`

// Schema returns the SQL that sets up the table, for a migration tool. Element 0 is version 1.
func (s *SQLStore) Schema() []string { return s.schema.Scripts() }

// Migrate applies the versions of [SQLStore.Schema] that are missing. Replicas may call it at once.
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
	insert := s.schema.SQL(`INSERT INTO {table} (` + columns + `, sealed) VALUES `)
	return sqlstore.InTx(ctx, s.db, nil, func(tx *sql.Tx) error {
		for chunk := range slices.Chunk(records, perStatement) {
			var args []any
			for _, r := range chunk {
				args = append(args, s.values(r)...)
			}
			if _, err := tx.ExecContext(ctx, insert+sqlstore.List(row, len(chunk)), args...); err != nil {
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

// sqliteTime has a fixed width, so that text order is time order.
const sqliteTime = "2006-01-02 15:04:05.000000"

func (s *SQLStore) timeValue(t time.Time) any {
	if s.schema.Dialect == SQLite {
		return t.UTC().Format(sqliteTime)
	}
	return t
}

const pruneChunk = 10_000

// Prune deletes up to 10,000 records for each of the two bounds.
func (s *SQLStore) Prune(ctx context.Context, before time.Time, keep int) (more bool, err error) {
	// Services that prune one table at once must not wait for each other's rows.
	limit := fmt.Sprintf(` LIMIT %d%s)`, pruneChunk, s.schema.Pick(` FOR UPDATE SKIP LOCKED`, ``))
	const remove = `DELETE FROM {table} WHERE seq IN (SELECT seq FROM {table} WHERE `
	old, err := sqlstore.Count(ctx, s.db, s.schema.SQL(remove+`began_at < $1 ORDER BY began_at`+limit), s.timeValue(before))
	if err != nil {
		return false, err
	}
	surplus, err := sqlstore.Count(ctx, s.db,
		s.schema.SQL(remove+`seq <= (SELECT seq FROM {table} ORDER BY seq DESC LIMIT 1 OFFSET $1) ORDER BY seq`+limit), keep)
	return max(old, surplus) == pruneChunk, err
}
