package eventlog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// Find returns a page for a [Reader], which is what applications use. It matches a topic pattern loosely.
func (s *SQLStore) Find(ctx context.Context, q Query) ([]Record, error) {
	statement, args := s.selection(q)
	rows, err := s.schema.Query(ctx, s.db, statement, args...)
	if err != nil {
		if wrong := s.Check(ctx); errors.Is(wrong, ErrSchema) { // tell a missing table from a database that is down
			err = fmt.Errorf("%w (%w)", wrong, err)
		}
		return nil, err
	}
	defer rows.Close()
	var page []Record
	for rows.Next() {
		r, err := scan(rows)
		if err != nil {
			return nil, fmt.Errorf("record %d: %w", r.Seq, err)
		}
		page = append(page, r)
	}
	return page, rows.Err()
}

// loosely turns a topic pattern into a LIKE pattern that matches at least as much. "#" may be no word, so
// even a dot may be absent.
var loosely = strings.NewReplacer(".", "%", "#", "%", "*", "%", `\`, "_")

func (s *SQLStore) selection(q Query) (statement string, args []any) {
	param := func(value any) string {
		args = append(args, value)
		return fmt.Sprintf("$%d", len(args))
	}
	where := []string{"1 = 1"}
	for _, f := range []struct{ column, value string }{
		{"event_id", q.ID}, {"event_key", q.Key}, {"service", q.Service}, {"group_name", q.Group}, {"causation_id", q.CausationID},
	} {
		if f.value != "" {
			where = append(where, f.column+" = "+param(f.value))
		}
	}
	if q.Seq != 0 {
		where = append(where, "seq = "+param(q.Seq))
	}
	if q.CorrelationID != "" {
		where = append(where, fmt.Sprintf("(correlation_id = %[1]s OR event_id = %[1]s)", param(q.CorrelationID)))
	}
	if q.Topic != "" {
		where = append(where, "topic LIKE "+param(loosely.Replace(q.Topic)))
	}
	if len(q.Outcomes) > 0 {
		var list []string
		for _, o := range q.Outcomes {
			list = append(list, param(string(o)))
		}
		where = append(where, "outcome IN ("+strings.Join(list, ", ")+")")
	}
	if !q.Since.IsZero() {
		where = append(where, "began_at >= "+param(s.timeValue(q.Since)))
	}
	if !q.Until.IsZero() {
		where = append(where, "began_at < "+param(s.timeValue(q.Until)))
	}
	past, order, sealed := ">", "began_at, seq", "NULL"
	if q.NewestFirst {
		past, order = "<", "began_at DESC, seq DESC"
	}
	if q.After.Seq != 0 {
		const byRow = "(began_at, seq) %[1]s (%[2]s, %[3]s)"
		after := s.schema.Pick(byRow, byRow, "began_at %[1]s= %[2]s AND "+byRow) // MySQL makes no range of a row
		where = append(where, fmt.Sprintf(after, past, param(s.timeValue(q.After.Time)), param(q.After.Seq)))
	}
	if q.Originals {
		sealed = "sealed"
	}
	selected := columns
	if s.schema.Dialect == MySQL { // the driver may give a time in the connection's zone
		selected = strings.Replace(columns, "began_at", "date_format(began_at, '%Y-%m-%d %H:%i:%s.%f')", 1)
	}
	return fmt.Sprintf("SELECT seq, %s, %s FROM {table} WHERE %s ORDER BY %s LIMIT %d",
		selected, sealed, strings.Join(where, " AND "), order, cmp.Or(q.Limit, pageSize)), args
}

func scan(rows sqlstore.Rows) (r Record, err error) {
	var began any
	var took int64
	var headers string
	err = rows.Scan(&r.Seq, &began, &took, &r.Outcome, &r.Error, &r.Service, &r.Group, &r.Attempt, &r.ID, &r.Topic, &r.Key,
		&r.Source, &r.CorrelationID, &r.CausationID, &r.ContentType, &headers, &r.Body, &r.Cut, &r.BodyBytes, &r.KeyID, &r.Sealed)
	if err != nil {
		return r, err
	}
	r.Took = time.Duration(took) * time.Microsecond
	if t, ok := began.(time.Time); ok {
		r.Time = t.UTC()
	} else if r.Time, err = time.Parse(textTime, fmt.Sprintf("%s", began)); err != nil {
		return r, err
	}
	if headers != "{}" {
		err = json.Unmarshal([]byte(headers), &r.Headers)
	}
	return r, err
}
