package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// ErrSchema is the error of tables that are missing, or of another version than this release uses.
var ErrSchema = errors.New("wrong schema")

// NotSetUpError is the [ErrSchema] of a table that has no version. To a reader, that only means that the feature is not in use.
type NotSetUpError struct {
	Table   string // in quotes
	dialect Dialect
}

func (e NotSetUpError) Error() string {
	text := fmt.Sprintf("%v: table %s is not set up; call Migrate, or apply the scripts from Schema", ErrSchema, e.Table)
	if e.dialect == SQLite {
		text += `; if you have, check the database's path, since an empty one or ":memory:" gives each connection a database of its own`
	}
	return text
}

func (NotSetUpError) Unwrap() error { return ErrSchema }

const (
	createVersions = `CREATE TABLE IF NOT EXISTS {table:_schema} (version integer PRIMARY KEY){options}`
	lastVersion    = `SELECT coalesce(max(version), 0) FROM {table:_schema} WHERE version > 0`
)

// Schema is a table's history. The versions that were applied are rows of its companion "_schema".
type Schema struct {
	Table

	// Steps has the statements of version 1, version 2 and so on. A released step never changes.
	//
	// MySQL commits each change of a table by itself. So there each statement must be one that can be repeated, by a
	// replica that runs at the same time or after a crash: CREATE TABLE IF NOT EXISTS, with the indexes inside it.
	Steps [][]string
}

func (s Schema) statements(version int) []string {
	var all []string
	if version == 1 {
		all = append(all, s.SQL(createVersions))
	}
	for _, statement := range s.Steps[version-1] {
		all = append(all, s.SQL(statement))
	}
	insert := s.Pick("INSERT", "INSERT", "INSERT IGNORE")
	return append(all, s.SQL(fmt.Sprintf(`%s INTO {table:_schema} (version) VALUES (%d)`, insert, version)))
}

// Index is an index of a new table. Where makes it partial, except on MySQL.
type Index struct{ Suffix, Columns, Where string }

// Create returns the statements that make a table, or its companion with the given suffix, and its indexes.
func (t Table) Create(suffix, columns string, indexes ...Index) []string {
	create := []string{t.Pick("CREATE TABLE", "CREATE TABLE", "CREATE TABLE IF NOT EXISTS") + " {table:" + suffix + "} (" + columns}
	var after []string
	for _, index := range indexes {
		name := "{index:" + suffix + index.Suffix + "}"
		if t.Dialect == MySQL {
			create = append(create, "INDEX "+name+" ("+index.Columns+")")
			continue
		}
		statement := "CREATE INDEX " + name + " ON {table:" + suffix + "} (" + index.Columns + ")"
		if index.Where != "" {
			statement += " WHERE " + index.Where
		}
		after = append(after, statement)
	}
	return append([]string{strings.Join(create, ",\n\t") + "\n){options}"}, after...)
}

// Scripts returns one script for each version, from version 1.
func (s Schema) Scripts() []string {
	scripts := make([]string, len(s.Steps))
	for i := range scripts {
		for _, statement := range s.statements(i + 1) {
			scripts[i] += statement + ";\n"
		}
	}
	return scripts
}

// Check returns [ErrSchema] unless the database has the last version.
func (s Schema) Check(ctx context.Context, db Querier) error {
	version, err := s.Version(ctx, db)
	if err != nil {
		return err
	}
	return s.compare(version)
}

// CheckOptional is [Schema.Check] for tables that need not be there, or be open to the account.
func (s Schema) CheckOptional(ctx context.Context, db Querier) error {
	switch version, err := s.Version(ctx, db); {
	case err != nil && !s.IsOutOfReach(err):
		return err
	case version > 0:
		return s.compare(version)
	}
	return nil
}

// Version returns the database's version, which is 0 if the tables are not set up.
func (s Schema) Version(ctx context.Context, db Querier) (version int, err error) {
	var tables int
	find := s.Pick(`SELECT count(to_regclass($1))`, `SELECT count(*) FROM sqlite_master WHERE name = $1`,
		`SELECT count(*) FROM information_schema.tables WHERE table_name = $1 AND table_schema = coalesce(nullif('`+s.schema+`', ''), database())`)
	err = s.Row(ctx, db, find, s.Pick(s.quoted("_schema"), s.name+"_schema", s.name+"_schema")).Scan(&tables)
	if err == nil && tables > 0 {
		err = s.Row(ctx, db, lastVersion).Scan(&version)
	}
	if err != nil {
		return 0, fmt.Errorf("read the schema version of table %s: %w", s.quoted(""), err)
	}
	return version, nil
}

func (s Schema) compare(version int) error {
	switch table, want := s.quoted(""), len(s.Steps); {
	case version == 0:
		return NotSetUpError{Table: table, dialect: s.Dialect}
	case version < want:
		return fmt.Errorf("%w: table %s has version %d and needs %d; call Migrate, or apply the scripts from Schema", ErrSchema, table, version, want)
	case version > want:
		return fmt.Errorf("%w: table %s has version %d, which is newer than this release's %d; upgrade Holdfast", ErrSchema, table, version, want)
	}
	return nil
}

// Migrate applies the missing versions in one transaction. Concurrent callers take turns.
func (s Schema) Migrate(ctx context.Context, db Database) error {
	if s.Check(ctx, db) == nil {
		return nil // with no need for the right to create tables
	}
	if err := s.migrate(ctx, db); err != nil {
		return fmt.Errorf("migrate table %s: %w", s.quoted(""), err)
	}
	return nil
}

func (s Schema) migrate(ctx context.Context, db Database) error {
	if s.Dialect != PostgreSQL {
		if _, err := s.Exec(ctx, db, createVersions); err != nil {
			return err
		}
	}
	if s.Dialect == MySQL {
		return s.apply(ctx, db)
	}
	// On PostgreSQL the lock comes first, since two of even CREATE IF NOT EXISTS can collide.
	begin := []string{fmt.Sprintf(`SELECT pg_advisory_xact_lock(%d)`, s.LockID("schema")), createVersions}
	if s.Dialect == SQLite { // a transaction waits for the write lock only if its first statement writes
		begin = []string{`DELETE FROM {table:_schema} WHERE version IS NULL`}
	}
	return InTx(ctx, db, sql.LevelReadCommitted, func(tx OpenTx) error {
		for _, statement := range begin {
			if _, err := s.Exec(ctx, tx, statement); err != nil {
				return err
			}
		}
		return s.apply(ctx, tx)
	})
}

func (s Schema) apply(ctx context.Context, db Querier) error {
	var version int
	if err := s.Row(ctx, db, lastVersion).Scan(&version); err != nil {
		return err
	}
	for ; version < len(s.Steps); version++ {
		for _, statement := range s.statements(version + 1) {
			if _, err := db.ExecContext(ctx, statement); err != nil {
				return fmt.Errorf("version %d: %w", version+1, err)
			}
		}
	}
	return s.compare(version)
}
