// Package sqlstore holds what the outbox and the lease share: SQL dialects, table names, schema versions
// and transactions. It links no driver.
//
// Statements number their parameters $1, $2 and so on in order of first use, which drivers for both
// databases accept.
package sqlstore

import (
	"fmt"
	"hash/fnv"
	"regexp"
	"strings"
)

// Dialect is a kind of database.
type Dialect int

// The dialects.
const (
	PostgreSQL Dialect = iota + 1
	SQLite
)

// Table is a checked table name. The names of its indexes and companions are made by adding suffixes.
type Table struct {
	Dialect
	schema, name string
}

// Pick returns the text for t's dialect.
func (t Table) Pick(postgres, sqlite string) string {
	if t.Dialect == PostgreSQL {
		return postgres
	}
	return sqlite
}

// A name leaves room for a suffix within PostgreSQL's 63 bytes.
var tableName = regexp.MustCompile(`^(?:([a-z_][a-z0-9_]{0,62})\.)?([a-z_][a-z0-9_]{0,47})$`)

// NewTable checks the settings Dialect and Table.
func NewTable(d Dialect, name string) (Table, error) {
	if d != PostgreSQL && d != SQLite {
		return Table{}, fmt.Errorf("the setting Dialect is %d; it must be PostgreSQL or SQLite", d)
	}
	parts := tableName.FindStringSubmatch(name)
	if parts == nil || d == SQLite && (parts[1] != "" || strings.HasPrefix(name, "sqlite_")) {
		return Table{}, fmt.Errorf("the setting Table is %q; it must be up to 48 of a-z, 0-9 and _, %s", name,
			Table{Dialect: d}.Pick(`not starting with a digit, after an optional "schema."`, `not starting with a digit or "sqlite_"`))
	}
	return Table{d, parts[1], parts[2]}, nil
}

// Name returns the table's name with no schema. It has only a-z, 0-9 and _.
func (t Table) Name() string { return t.name }

func (t Table) quoted(suffix string) string {
	if t.schema == "" {
		return `"` + t.name + suffix + `"`
	}
	return `"` + t.schema + `"."` + t.name + suffix + `"`
}

var mark = regexp.MustCompile(`\{(\w+)([^}]*)\}`)

// SQL fills in the marks of a statement:
//
//	{table} {table:_x}   the table, or its companion with that suffix
//	{index:_x}           the name of an index
//	{now} {now+$1}       the database's time, and that time plus a parameter in milliseconds
//	{time} {bytes}       column types
func (t Table) SQL(statement string) string {
	const sqliteNow = `strftime('%Y-%m-%d %H:%M:%f', 'now'`
	return mark.ReplaceAllStringFunc(statement, func(found string) string {
		parts := mark.FindStringSubmatch(found)
		switch kind, arg := parts[1], strings.TrimLeft(parts[2], ":+"); {
		case kind == "table":
			return t.quoted(arg)
		case kind == "index":
			return `"` + t.name + arg + `"`
		case kind == "now" && arg == "":
			return t.Pick(`statement_timestamp()`, sqliteNow+`)`)
		case kind == "now":
			return t.Pick(`statement_timestamp() + `+arg+`::bigint * interval '1 millisecond'`,
				sqliteNow+`, (`+arg+` / 1000.0) || ' seconds')`)
		case kind == "time":
			return t.Pick("timestamptz", "text")
		case kind == "bytes":
			return t.Pick("bytea", "blob")
		}
		panic("sqlstore: unknown mark " + found)
	})
}

// LockID returns the number of a PostgreSQL advisory lock on something in t. All replicas must agree on
// it, so it cannot change between releases.
func (t Table) LockID(what string) int64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(t.name + "\x00" + what))
	return int64(h.Sum64())
}

// List returns n copies of item, joined by commas, with each ? made the next parameter.
func List(item string, n int) string {
	var b strings.Builder
	next := 0
	for _, r := range strings.Repeat(", "+item, n)[2:] {
		if r == '?' {
			next++
			fmt.Fprintf(&b, "$%d", next)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
