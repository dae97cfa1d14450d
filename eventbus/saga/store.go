package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/google/wire"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/sqlstore/delayed"
)

// ErrSchema means that tables are missing, or have another version than this release uses.
var ErrSchema = sqlstore.ErrSchema

// ProviderSet gives google/wire a [*Store], from a [context.Context], an [*outbox.Outbox] and a [StoreConfig].
var ProviderSet = wire.NewSet(ProvideStore)

// ProvideStore is [NewStore] and [Store.Check].
func ProvideStore(ctx context.Context, box *outbox.Outbox, cfg StoreConfig) (*Store, error) {
	s, err := NewStore(box, cfg)
	if err == nil {
		err = s.Check(ctx)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// StoreConfig sets up a [Store]. The zero value is the default.
type StoreConfig struct {
	// Table is "holdfast_saga" when unset. On PostgreSQL and MySQL it may be "schema.table".
	Table string

	// Logger is [slog.Default] when unset.
	Logger *slog.Logger
}

// Store holds the instances of any number of sagas, and their histories. It is safe for concurrent use.
type Store struct {
	storeInside

	box    *outbox.Outbox
	parts  delayed.Outbox
	schema sqlstore.Schema
	log    *slog.Logger
}

// NewStore returns the store in an outbox's database. Steps publish through that outbox, and it keeps their timers.
// NewStore does no I/O.
func NewStore(box *outbox.Outbox, cfg StoreConfig) (*Store, error) {
	if box == nil {
		return nil, errors.New("saga: the outbox is nil")
	}
	parts := inside.Of(box)
	table, err := sqlstore.NewTable(parts.DB.Dialect(), cmp.Or(cfg.Table, "holdfast_saga"))
	if err != nil {
		return nil, fmt.Errorf("saga: %w", err)
	}
	s := &Store{box: box, parts: parts, schema: schema(table), log: cmp.Or(cfg.Logger, slog.Default())}
	s.storeInside = inside.Keep(storeParts{Outbox: box, Count: s.count, List: s.listExactly, ListInState: s.listInState})
	return s, nil
}

// timers is a JSON object. closed_at is when an instance finished, or when the last event that waits for its start is due;
// pruning goes by it. The history's key is what keeps an event from being applied twice.
func schema(t sqlstore.Table) sqlstore.Schema {
	return sqlstore.Schema{Table: t, Steps: [][]string{slices.Concat(t.Create("", `
	saga       {text:64} NOT NULL,
	id         {text:255} NOT NULL,
	status     {text:16} NOT NULL,
	stage      {text:255} NOT NULL,
	version    integer NOT NULL,
	state      `+t.Pick("text", "text", "longblob")+` NOT NULL,
	timers     `+t.Pick("text", "text", "longblob")+` NOT NULL,
	early      integer NOT NULL,
	entries    bigint NOT NULL,
	created_at {time} NOT NULL,
	updated_at {time} NOT NULL,
	closed_at  {time},
	PRIMARY KEY (saga, id)`,
		sqlstore.Index{Suffix: "_closed", Columns: "saga, closed_at", Where: "closed_at IS NOT NULL"},
	), t.Create("_history", `
	saga       {text:64} NOT NULL,
	id         {text:255} NOT NULL,
	event_id   {name:1024} NOT NULL,
	step       {text:300} NOT NULL,
	entry      bigint NOT NULL,
	handled_at {time} NOT NULL,
	outcome    text NOT NULL,
	stage      text NOT NULL,
	detail     text NOT NULL,
	PRIMARY KEY (saga, id, event_id, step)`,
	))}}
}

// Schema returns the SQL that sets up the store's own tables, for a migration tool. Element 0 is version 1. Sagas also need
// the tables of [outbox.Outbox.Schema] and [outbox.Outbox.DelaySchema].
func (s *Store) Schema() []string { return s.schema.Scripts() }

// Migrate applies what is missing of the store's tables and its outbox's. Replicas may call it at the same
// time.
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.box.Migrate(ctx); err != nil {
		return err
	}
	return s.schema.Migrate(ctx, s.parts.DB)
}

// Check returns [ErrSchema] unless the store's tables and its outbox's have this release's versions.
func (s *Store) Check(ctx context.Context) error {
	if err := s.schema.Check(ctx, s.parts.DB); err != nil {
		return err
	}
	if err := s.box.Check(ctx); err != nil {
		return err
	}
	return s.parts.Delayed.Need(ctx, s.parts.DB)
}
