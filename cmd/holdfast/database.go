package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/spf13/cobra"
	_ "modernc.org/sqlite" // registers "sqlite"

	"github.com/holdfast/holdfast/middleware/eventlog"
)

const (
	dbVariable   = "HOLDFAST_DB"
	keysVariable = "HOLDFAST_KEYS"
)

// logFlags say where the event log is.
type logFlags struct{ db, table string }

func (f *logFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var((*nameFlag)(&f.db), "db", "the event log's `database`: a postgres:// URL or an SQLite file (or set "+dbVariable+")")
	cmd.Flags().Var((*nameFlag)(&f.table), "table", "the event log's `table`, if it is not holdfast_events")
}

// withLog runs use, as work, on an event log that exists. It writes nothing to the database.
func (a *app) withLog(ctx context.Context, f logFlags, keys []eventlog.Key, use func(context.Context, *progress, *eventlog.Reader) error) error {
	db, dialect, err := openDatabase(cmp.Or(f.db, a.getenv(dbVariable)), readOnly)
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
		switch err := store.Check(ctx); {
		case errors.Is(err, eventlog.ErrSchema):
			return fmt.Errorf("found no event log to read, so check --db and --table: %w", err)
		case err != nil:
			return fmt.Errorf("cannot read the event log: %w", err)
		}
		return use(ctx, p, reader)
	})
}

// fileMode is how an SQLite file is opened. Neither makes one.
type fileMode string

const (
	readOnly  fileMode = "ro"
	readWrite fileMode = "rw"
)

func openDatabase(where string, mode fileMode) (db *sql.DB, dialect eventlog.Dialect, err error) {
	where = strings.TrimSpace(where)
	scheme, rest, isURL := strings.Cut(where, "://")
	switch scheme = strings.ToLower(scheme); {
	case where == "":
		err = errors.New("no event log: give --db or set " + dbVariable)
	case !isURL:
		db, err = openSQLite(where, mode)
		dialect = eventlog.SQLite
	case scheme == "postgres" || scheme == "postgresql":
		db, err = openPostgres(rest)
		dialect = eventlog.PostgreSQL
	default:
		err = errors.New("the database must be a postgres:// URL, or the plain path of an SQLite file")
	}
	return db, dialect, err
}

// openPostgres takes what follows the scheme. Its errors quote none of it: in a malformed URL, any part may be
// the password.
func openPostgres(rest string) (*sql.DB, error) {
	if login := rest[:max(strings.LastIndex(rest, "@"), 0)]; strings.ContainsAny(login, "@/?#") {
		return nil, errors.New("it is unclear where the password in the database's URL ends; write any @ / ? or # in a value as %40 %2F %3F or %23")
	}
	cfg, err := pgx.ParseConfig("postgres://" + rest)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("the database's URL names a file that cannot be read: %w", file)
	}
	if err != nil {
		return nil, errors.New("the database's URL is not valid; check its port and parameters, and percent-encode its password")
	}
	return stdlib.OpenDB(*cfg), nil
}

func openSQLite(path string, mode fileMode) (*sql.DB, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, fmt.Errorf("the database is neither a postgres:// URL nor an SQLite file: %w", err)
	}
	// As a URI, so that a ? # or % in the path is part of the name.
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "mode=" + string(mode) + "&_pragma=busy_timeout(5000)"}
	return sql.Open("sqlite", uri.String())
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
	const limit = 64 << 10
	file, err := os.Open(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && keyLike.MatchString(path) {
		return nil, fmt.Errorf("%w (the path is not shown, since it looks like a key)", failed.Err)
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s is over the limit of %d KiB", path, limit>>10)
	}
	return content, err
}
