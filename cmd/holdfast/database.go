package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/database"
	"github.com/holdfast/holdfast/middleware/eventlog"
)

const (
	dbVariable   = "HOLDFAST_DB"
	keysVariable = "HOLDFAST_KEYS"
)

// tableFlags say where some of Holdfast's tables are.
type tableFlags struct{ db, table string }

func (f *tableFlags) addFlags(cmd *cobra.Command, whose, table string) {
	cmd.Flags().Var((*nameFlag)(&f.db), "db", "the "+whose+" `database`: a postgres:// or mysql:// URL, or an SQLite file (or set "+dbVariable+")")
	cmd.Flags().Var((*nameFlag)(&f.table), "table", "the "+whose+" `table`, if it is not "+table)
}

func (f *tableFlags) addLogFlags(cmd *cobra.Command) {
	f.addFlags(cmd, "event log's", "holdfast_events")
}

func (a *app) openTables(f tableFlags, what string, mode database.FileMode) (*sql.DB, eventlog.Dialect, error) {
	where := cmp.Or(f.db, a.getenv(dbVariable))
	if strings.TrimSpace(where) == "" {
		return nil, 0, fmt.Errorf("no %s: give --db or set %s", what, dbVariable)
	}
	return database.Open(where, mode)
}

// explainTables words the result of a check of tables.
func explainTables(what string, err error) error {
	switch {
	case errors.Is(err, eventlog.ErrSchema):
		return fmt.Errorf("found no %s to read, so check --db and --table: %w", what, err)
	case err != nil:
		return fmt.Errorf("cannot read the %s: %w", what, err)
	}
	return nil
}

// ask runs a call to the database as work.
func (a *app) ask(ctx context.Context, call func(context.Context) error) error {
	return a.work(ctx, "asking the database", func(ctx context.Context, _ *progress) error { return call(ctx) })
}

// withLog runs use, as work, on an event log that exists. It writes nothing to the database.
func (a *app) withLog(ctx context.Context, f tableFlags, keys []eventlog.Key, use func(context.Context, *progress, *eventlog.Reader) error) error {
	db, dialect, err := a.openTables(f, "event log", database.ReadOnly)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	store, err := eventlog.NewSQLStore(db, eventlog.SQLConfig{Dialect: dialect, Table: f.table})
	if err != nil {
		return err
	}
	reader, err := eventlog.NewReader(store, keys...)
	if err != nil {
		return err
	}
	return a.work(ctx, "reading the event log", func(ctx context.Context, p *progress) error {
		if err := explainTables("event log", store.Check(ctx)); err != nil {
			return err
		}
		return use(ctx, p, reader)
	})
}

// readKeys takes no key from an argument, which the process list would show.
func (a *app) readKeys(path string) ([]eventlog.Key, error) {
	source, text := keysVariable, a.getenv(keysVariable)
	if path != "" {
		content, err := readKeyFile(path)
		if err != nil {
			return nil, fmt.Errorf("--key-file takes the path of a file of keys: %w", err)
		}
		source, text = path, string(content)
	} else if text == "" {
		return nil, errors.New("no key to decrypt the original with: give --key-file or set " + keysVariable)
	}
	keys, err := eventlog.ParseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return keys, nil
}

// keyLike finds a secret of 32 bytes in base64, with or without its ID and its padding.
var keyLike = regexp.MustCompile(`(^|[^\w+/-])[\w+/-]{43}($|[=,\s"'])`)

func readKeyFile(path string) ([]byte, error) {
	content, err := readFile(path, 64<<10)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && keyLike.MatchString(path) {
		return nil, fmt.Errorf("%w (the path is not shown, since it looks like a key)", failed.Err)
	}
	return content, err
}

func readFile(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s is over the limit of %d KiB", path, limit>>10)
	}
	return content, err
}
