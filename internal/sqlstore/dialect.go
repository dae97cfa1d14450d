// Package sqlstore holds what the outbox, the lease, the event log and sagas share: SQL dialects, table names, schema
// versions and transactions. It links no driver.
//
// Statements number their parameters $1, $2 and so on in order of first use, which drivers for PostgreSQL and SQLite
// accept. [Table.Exec] and [Table.Query] rewrite them for MySQL.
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
	MySQL // and MariaDB
)

// Table is a checked table name. The names of its indexes and companions are made by adding suffixes.
type Table struct {
	Dialect
	schema, name string
}

// Pick returns the text for t's dialect.
func (t Table) Pick(postgres, sqlite, mysql string) string {
	return [...]string{PostgreSQL: postgres, SQLite: sqlite, MySQL: mysql}[t.Dialect]
}

// A name leaves room for a suffix within PostgreSQL's 63 bytes.
var tableName = regexp.MustCompile(`^(?:([a-z_][a-z0-9_]{0,62})\.)?([a-z_][a-z0-9_]{0,47})$`)

// NewTable checks the settings Dialect and Table.
func NewTable(d Dialect, name string) (Table, error) {
	if d < PostgreSQL || d > MySQL {
		return Table{}, fmt.Errorf("the setting Dialect is %d; it must be PostgreSQL, SQLite or MySQL", d)
	}
	parts := tableName.FindStringSubmatch(name)
	if parts == nil || d == SQLite && (parts[1] != "" || strings.HasPrefix(name, "sqlite_")) {
		return Table{}, fmt.Errorf("the setting Table is %q; it must be up to 48 of a-z, 0-9 and _, not starting with a digit%s", name,
			Table{Dialect: d}.Pick(`, after an optional "schema."`, ` or "sqlite_"`, `, after an optional "database."`))
	}
	return Table{d, parts[1], parts[2]}, nil
}

// Name returns the table's name with no schema. It has only a-z, 0-9 and _.
func (t Table) Name() string { return t.name }

// Beside returns the table of that name in t's schema. It is for new tables, which have versions of their own.
func (t Table) Beside(name string) Table { return Table{t.Dialect, t.schema, name} }

// String returns the name as the setting Table has it.
func (t Table) String() string { return strings.TrimPrefix(t.schema+"."+t.name, ".") }

func (t Table) quote(name string) string {
	mark := t.Pick(`"`, `"`, "`")
	return mark + name + mark
}

func (t Table) quoted(suffix string) string {
	if t.schema == "" {
		return t.quote(t.name + suffix)
	}
	return t.quote(t.schema) + "." + t.quote(t.name+suffix)
}

// SQL fills in the marks of a statement, which has no other braces:
//
//	{table} {table:_x}   the table, or its companion with that suffix
//	{index:_x}           the name of an index
//	{now} {now+$1}       the database's time, and that time plus a parameter in milliseconds
//	{time} {bytes}       column types; on MySQL a time is in UTC
//	{name:255} {text:255} the type of a column of up to so many bytes, or bytes of text, which can be indexed
//	{serial}             the type of a primary key that counts up
//	{options}            what follows the columns of a new table
func (t Table) SQL(statement string) string {
	var text strings.Builder
	for {
		before, after, found := strings.Cut(statement, "{")
		if text.WriteString(before); !found {
			return text.String()
		}
		mark, rest, _ := strings.Cut(after, "}")
		text.WriteString(t.fill(mark))
		statement = rest
	}
}

func (t Table) fill(mark string) string {
	const sqliteNow = `strftime('%Y-%m-%d %H:%M:%f', 'now'`
	if later, ok := strings.CutPrefix(mark, "now+"); ok {
		return t.Pick(`statement_timestamp() + `+later+`::bigint * interval '1 millisecond'`,
			sqliteNow+`, (`+later+` / 1000.0) || ' seconds')`, `(utc_timestamp(6) + INTERVAL `+later+` * 1000 MICROSECOND)`)
	}
	switch kind, arg, _ := strings.Cut(mark, ":"); kind {
	case "table":
		return t.quoted(arg)
	case "index":
		return t.quote(t.name + arg)
	case "now":
		return t.Pick(`statement_timestamp()`, sqliteNow+`)`, `utc_timestamp(6)`)
	case "time":
		return t.Pick("timestamptz", "text", "datetime(6)")
	case "bytes":
		return t.Pick("bytea", "blob", "longblob")
	case "name":
		return t.Pick("bytea", "blob", "varbinary("+arg+")")
	case "text": // MySQL's collations ignore spaces at the end
		return t.Pick("text", "text", "varbinary("+arg+")")
	case "serial":
		return t.Pick("bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "integer PRIMARY KEY AUTOINCREMENT", "bigint AUTO_INCREMENT PRIMARY KEY")
	case "options":
		return t.Pick("", "", " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin")
	}
	panic("sqlstore: unknown mark " + mark)
}

// LockID returns the number of a PostgreSQL advisory lock on something in t. All replicas must agree on
// it, so it cannot change between releases.
func (t Table) LockID(what string) int64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(t.name + "\x00" + what))
	return int64(h.Sum64())
}
