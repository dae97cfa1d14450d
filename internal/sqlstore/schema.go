package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// ErrSchema is the error of tables that are missing, or of another version than this release uses.
var ErrSchema = errors.New("wrong schema")

const createVersions = `CREATE TABLE IF NOT EXISTS {table:_schema} (version integer PRIMARY KEY)`

// Schema is a table's history. The versions that were applied are rows of its companion "_schema".
type Schema struct {
	Table

	// Steps has the statements of version 1, version 2 and so on. A released step never changes.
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
	return append(all, s.SQL(fmt.Sprintf(`INSERT INTO {table:_schema} (version) VALUES (%d)`, version)))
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
func (s Schema) Check(ctx context.Context, db *sql.DB) error {
	var exists bool
	err := db.QueryRowContext(ctx,
		s.Pick(`SELECT to_regclass($1) IS NOT NULL`, `SELECT count(*) > 0 FROM sqlite_master WHERE name = $1`),
		s.Pick(s.quoted("_schema"), s.name+"_schema")).Scan(&exists)
	version := 0
	if err == nil && exists {
		err = db.QueryRowContext(ctx, s.versionQuery()).Scan(&version)
	}
	if err != nil {
		return fmt.Errorf("read the schema version of table %s: %w", s.quoted(""), err)
	}
	return s.compare(version)
}

func (s Schema) versionQuery() string {
	return s.SQL(`SELECT coalesce(max(version), 0) FROM {table:_schema} WHERE version > 0`)
}

func (s Schema) compare(version int) error {
	switch table, want := s.quoted(""), len(s.Steps); {
	case version == 0:
		return fmt.Errorf("%w: table %s is not set up; call Migrate, or apply the scripts from Schema", ErrSchema, table)
	case version < want:
		return fmt.Errorf("%w: table %s has version %d and needs %d; call Migrate, or apply the scripts from Schema", ErrSchema, table, version, want)
	case version > want:
		return fmt.Errorf("%w: table %s has version %d, which is newer than this release's %d; upgrade Holdfast", ErrSchema, table, version, want)
	}
	return nil
}

// Migrate applies the missing versions in one transaction. Concurrent callers take turns.
func (s Schema) Migrate(ctx context.Context, db *sql.DB) error {
	if s.Check(ctx, db) == nil {
		return nil // with no need for the right to create tables
	}
	if err := s.migrate(ctx, db); err != nil {
		return fmt.Errorf("migrate table %s: %w", s.quoted(""), err)
	}
	return nil
}

func (s Schema) migrate(ctx context.Context, db *sql.DB) error {
	// On PostgreSQL the lock comes first, since two of even CREATE IF NOT EXISTS can collide.
	opts := &sql.TxOptions{Isolation: sql.LevelReadCommitted}
	begin := []string{fmt.Sprintf(`SELECT pg_advisory_xact_lock(%d)`, s.LockID("schema")), createVersions}
	if s.Dialect == SQLite {
		// A transaction waits for the write lock only if its first statement writes.
		opts, begin = nil, []string{`DELETE FROM {table:_schema} WHERE version IS NULL`}
		if _, err := db.ExecContext(ctx, s.SQL(createVersions)); err != nil {
			return err
		}
	}
	return InTx(ctx, db, opts, func(tx *sql.Tx) error {
		for _, statement := range begin {
			if _, err := tx.ExecContext(ctx, s.SQL(statement)); err != nil {
				return err
			}
		}
		var version int
		if err := tx.QueryRowContext(ctx, s.versionQuery()).Scan(&version); err != nil {
			return err
		}
		for ; version < len(s.Steps); version++ {
			for _, statement := range s.statements(version + 1) {
				if _, err := tx.ExecContext(ctx, statement); err != nil {
					return fmt.Errorf("version %d: %w", version+1, err)
				}
			}
		}
		return s.compare(version)
	})
}
