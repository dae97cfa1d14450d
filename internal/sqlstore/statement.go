package sqlstore

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
)

// Exec fills in a statement's marks, runs it, and returns the number of rows that it touched. On MySQL a row that an
// update leaves as it was counts or not, as the connection is set up.
func (t Table) Exec(ctx context.Context, tx Tx, statement string, args ...any) (int64, error) {
	statement, args = t.bind(t.SQL(statement), args)
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Query is [Table.Exec] for a statement that returns rows.
func (t Table) Query(ctx context.Context, q Querier, statement string, args ...any) (Rows, error) {
	statement, args = t.bind(t.SQL(statement), args)
	return q.Query(ctx, statement, args...)
}

// Each calls scan for each row of a query.
func (t Table) Each(ctx context.Context, q Querier, scan func(Rows) error, statement string, args ...any) error {
	rows, err := t.Query(ctx, q, statement, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Row is a query for one row, which its Scan runs.
type Row func(scan func(Rows) error) error

// Row returns the query for a statement that has one row at most.
func (t Table) Row(ctx context.Context, q Querier, statement string, args ...any) Row {
	return func(scan func(Rows) error) error { return t.Each(ctx, q, scan, statement, args...) }
}

// Scan returns [sql.ErrNoRows] if there is no row.
func (r Row) Scan(dest ...any) error {
	missing := sql.ErrNoRows
	if err := r(func(rows Rows) error { missing = nil; return rows.Scan(dest...) }); err != nil {
		return err
	}
	return missing
}

// bind gives MySQL, which cannot number its parameters, a ? and an argument for each use of one.
func (t Table) bind(statement string, args []any) (string, []any) {
	if t.Dialect != MySQL || len(args) == 0 {
		return statement, args
	}
	var text strings.Builder
	used := make([]any, 0, len(args))
	for {
		before, after, found := strings.Cut(statement, "$")
		if text.WriteString(before); !found {
			return text.String(), used
		}
		statement = strings.TrimLeft(after, "0123456789")
		if n, err := strconv.Atoi(after[:len(after)-len(statement)]); err != nil { // as in a JSON path
			text.WriteByte('$')
		} else {
			text.WriteByte('?')
			used = append(used, args[n-1])
		}
	}
}

// Numbers returns the first column of a query, which must be its only one.
func (t Table) Numbers(ctx context.Context, q Querier, statement string, args ...any) (numbers []int64, err error) {
	err = t.Each(ctx, q, func(rows Rows) error {
		numbers = append(numbers, 0)
		return rows.Scan(&numbers[len(numbers)-1])
	}, statement, args...)
	return numbers, err
}
