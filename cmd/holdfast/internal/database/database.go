// Package database opens the SQL database that a URL or a path names, for the command. It links every driver.
package database

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // registers "sqlite"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// FileMode is how an SQLite file is opened.
type FileMode string

// The modes. Neither makes a file.
const (
	ReadOnly  FileMode = "mode=ro&_pragma=busy_timeout(5000)"
	ReadWrite FileMode = "mode=rw&_pragma=busy_timeout(5000)"
)

// Open does not connect. Its errors quote nothing of a URL: in a malformed one, any part may be the password.
func Open(where string, mode FileMode) (db *sql.DB, dialect sqlstore.Dialect, err error) {
	where = strings.TrimSpace(where)
	scheme, rest, isURL := strings.Cut(where, "://")
	login := rest[:max(strings.LastIndex(rest, "@"), 0)]
	switch scheme = strings.ToLower(scheme); {
	case !isURL && strings.Contains(where, "@tcp("):
		err = errors.New("the database looks like a DSN of MySQL's driver; put mysql:// before it")
	case !isURL:
		db, err = openSQLite(where, mode)
		dialect = sqlstore.SQLite
	case !slices.Contains([]string{"postgres", "postgresql", "mysql", "mariadb"}, scheme):
		err = errors.New("the database must be a postgres:// or mysql:// URL, or the plain path of an SQLite file")
	case strings.ContainsAny(login, "@/?#"):
		err = errors.New("it is unclear where the password in the database's URL ends; write any @ / ? or # in a value as %40 %2F %3F or %23")
	case strings.HasPrefix(scheme, "postgres"):
		db, err = openPostgres(rest)
		dialect = sqlstore.PostgreSQL
	default:
		db, err = openMySQL(rest)
		dialect = sqlstore.MySQL
	}
	return db, dialect, err
}

var errBadURL = errors.New("the database's URL is not valid; check its port and parameters, and percent-encode its password")

func openPostgres(rest string) (*sql.DB, error) {
	cfg, err := pgx.ParseConfig("postgres://" + rest)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("the database's URL names a file that cannot be read: %w", file)
	}
	if err != nil {
		return nil, errBadURL
	}
	return stdlib.OpenDB(*cfg), nil
}

// driverAddress is a host as the driver's own DSN has it, which migration tools keep in their URLs.
var driverAddress = regexp.MustCompile(`(^|@)tcp\(([^)]*)\)`)

func openMySQL(rest string) (*sql.DB, error) {
	u, err := url.Parse("mysql://" + driverAddress.ReplaceAllString(rest, "$1$2"))
	if err != nil {
		return nil, errBadURL
	}
	host := u.Host
	if strings.HasSuffix(host, "]") { // the driver would bracket it again when it adds the port
		host = u.Hostname()
	}
	cfg, err := mysql.ParseDSN("tcp(" + host + ")/" + strings.TrimPrefix(u.EscapedPath(), "/") + "?" + u.RawQuery)
	switch {
	case err != nil:
		return nil, errBadURL
	case cfg.DBName == "":
		return nil, errors.New("the database's URL names no database; end it with /NAME")
	case len(cfg.Params) > 0: // the driver would log in first, without the TLS that such a parameter may ask for
		return nil, fmt.Errorf("the database's URL has the unknown parameter %q; for TLS, write tls=true", slices.Sorted(maps.Keys(cfg.Params))[0])
	}
	cfg.Passwd, _ = u.User.Password()
	cfg.User, cfg.Logger = u.User.Username(), &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, errBadURL
	}
	return sql.OpenDB(connector), nil
}

func openSQLite(path string, mode FileMode) (*sql.DB, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, fmt.Errorf("the database is neither a postgres:// or mysql:// URL nor an SQLite file: %w", err)
	}
	// As a URI, so that a ? # or % in the path is part of the name.
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: string(mode)}
	return sql.Open("sqlite", uri.String())
}
