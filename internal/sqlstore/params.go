package sqlstore

import (
	"encoding/hex"
	"strconv"
	"strings"
	"time"
)

// Params collects the arguments of a statement as its text is put together, from left to right.
type Params struct {
	table  Table
	Values []any
}

// Params begins a statement.
func (t Table) Params() *Params { return &Params{table: t} }

// Add returns the parameter for v.
func (p *Params) Add(v any) string {
	p.Values = append(p.Values, v)
	return "$" + strconv.Itoa(len(p.Values))
}

// A list is one parameter, so that a statement's text is always the same. MySQL would not use an index for that, so there
// it is part of the text.

// In returns the condition that a column has one of a few numbers.
func (p *Params) In(column string, numbers []int64) string {
	if p.table.Dialect == PostgreSQL {
		return column + ` = ANY(` + p.Add("{"+digits(numbers)+"}") + `::text::bigint[])`
	}
	return column + ` IN ` + p.numbers(numbers)
}

// NotIn returns the condition that a column has none of many numbers. None is negative.
func (p *Params) NotIn(column string, numbers []int64) string {
	return column + ` NOT IN ` + p.numbers(numbers)
}

func (p *Params) numbers(numbers []int64) string {
	switch text := digits(numbers); {
	case p.table.Dialect == PostgreSQL:
		return `(SELECT unnest(` + p.Add("{"+text+"}") + `::text::bigint[]))`
	case p.table.Dialect == SQLite:
		return `(SELECT value FROM json_each(` + p.Add("["+text+"]") + `))`
	case text == "":
		return `(-1)`
	default:
		return `(` + text + `)`
	}
}

func digits(numbers []int64) string {
	var text []byte
	for _, n := range numbers {
		text = append(strconv.AppendInt(text, n, 10), ',')
	}
	return strings.TrimSuffix(string(text), ",")
}

// NotInBytes is [Params.NotIn] for a column of bytes.
func (p *Params) NotInBytes(column string, values []string) string {
	opening, closing := p.table.Pick(`"`, `"`, `x'`), p.table.Pick(`",`, `",`, `',`)
	var all []byte
	for _, v := range values {
		all = append(hex.AppendEncode(append(all, opening...), []byte(v)), closing...)
	}
	switch text := strings.TrimSuffix(string(all), ","); {
	case p.table.Dialect == PostgreSQL:
		return column + ` NOT IN (SELECT decode(unnest(` + p.Add("{"+text+"}") + `::text::text[]), 'hex'))`
	case p.table.Dialect == SQLite:
		return `lower(hex(` + column + `)) NOT IN (SELECT value FROM json_each(` + p.Add("["+text+"]") + `))`
	case text == "":
		return `1 = 1`
	default:
		return column + ` NOT IN (` + text + `)`
	}
}

// Limit returns the clause for a limit that is a parameter. PostgreSQL's statistics lag behind a backlog. If it saw the
// limit it would expect fewer rows, and sort them all.
func (t Table) Limit(param string) string {
	return ` LIMIT ` + t.Pick(`(SELECT `+param+`::bigint)`, param, param)
}

// InsertNew returns the statement that inserts what follows INTO, and passes over rows whose key is taken.
func (t Table) InsertNew(into string) string {
	if t.Dialect == MySQL {
		return `INSERT IGNORE INTO ` + into
	}
	return `INSERT INTO ` + into + ` ON CONFLICT DO NOTHING`
}

// Time returns at as a parameter for a column of the type {time}, rounded up to a millisecond. As text it is safe from
// the time zone of a MySQL connection.
func (t Table) Time(at time.Time) any {
	if rounded := at.Add(time.Millisecond - 1); rounded.UTC().Year() < 10000 { // a fifth digit would sort before today
		at = rounded
	}
	if at = at.Truncate(time.Millisecond); t.Dialect == PostgreSQL {
		return at
	}
	return at.UTC().Format("2006-01-02 15:04:05.000")
}

// Millis returns the expression for a {time} as milliseconds since 1970, which is 0 for NULL.
func (t Table) Millis(of string) string {
	return `coalesce(` + t.Pick(`(extract(epoch FROM `+of+`) * 1000)::bigint`,
		`CAST(round((julianday(`+of+`) - 2440587.5) * 86400000) AS integer)`,
		`timestampdiff(MICROSECOND, '1970-01-01', `+of+`) DIV 1000`) + `, 0)`
}

// FromMillis returns the time of a result of [Table.Millis], which is the zero time for 0.
func FromMillis(n int64) time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.UnixMilli(n).UTC()
}

// List returns n copies of item, joined by commas, with each ? made the next parameter.
func List(item string, n int) string {
	var b strings.Builder
	next := 0
	for _, r := range strings.Repeat(", "+item, n)[2:] {
		if r == '?' {
			next++
			b.WriteString("$" + strconv.Itoa(next))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Blob returns s as a parameter for a column of bytes. It is never nil, which drivers would send as NULL.
func Blob(s string) []byte { return append([]byte{}, s...) }

// Readable returns s as a text column can hold it.
func Readable(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}
