package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// Unavailable makes err match [transport.ErrUnavailable], without that error's talk of a broker. A handler
// that returns it spends no attempt.
func Unavailable(err error) error { return &unavailableError{err} }

type unavailableError struct{ error }

func (e *unavailableError) Unwrap() []error { return []error{e.error, transport.ErrUnavailable} }

// go-sql-driver/mysql's error has no method for its number, and this package links no driver.
var mysqlError = regexp.MustCompile(`\bError (\d{4})(?: \(\w{5}\))?: `)

// codes returns the codes of the server's answers in err, which may join several: PostgreSQL's SQLSTATE, of five
// characters, or MySQL's number, of four.
func (t Table) codes(err error) (codes []string) {
	if t.Dialect == MySQL {
		for _, found := range mysqlError.FindAllStringSubmatch(err.Error(), -1) {
			codes = append(codes, found[1])
		}
		return codes
	}
	switch err := err.(type) { //nolint:errorlint // errors.As would stop at the first
	case interface{ SQLState() string }:
		return []string{err.SQLState()}
	case interface{ Unwrap() error }:
		return t.codes(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, err := range err.Unwrap() {
			codes = append(codes, t.codes(err)...)
		}
	}
	return codes
}

// refusal is a kind of answer, by its codes and by SQLite's words for it.
type refusal struct{ codes, sqlite []string }

var (
	// A deadlock, a failure to serialize, or a lock that was not granted.
	conflict = refusal{[]string{"40001", "40P01", "55P03", "1020", "1205", "1213", "3572"}, []string{"database is locked"}}

	// As after a failover.
	readOnly = refusal{[]string{"25006", "1290", "1792", "1836"}, []string{"readonly database"}}

	// The server is starting or stopping, has ended the session, or has no room for a connection or a row.
	away = refusal{[]string{
		"08000", "08001", "08003", "08004", "08006", "53100", "53300", "57P01", "57P02", "57P03",
		"1021", "1040", "1053", "1114", "1203", "1927",
	}, []string{"disk is full"}}

	denied  = refusal{codes: []string{"42501", "1044", "1142"}}
	missing = refusal{[]string{"42P01", "1146"}, []string{"no such table"}}
)

func (t Table) is(err error, kinds ...refusal) bool {
	if err == nil {
		return false
	}
	codes := t.codes(err)
	return slices.ContainsFunc(kinds, func(kind refusal) bool {
		return slices.ContainsFunc(codes, func(code string) bool { return slices.Contains(kind.codes, code) }) ||
			t.Dialect == SQLite && slices.ContainsFunc(kind.sqlite, func(words string) bool { return strings.Contains(err.Error(), words) })
	})
}

// IsConflict reports whether the database refused a statement because of another transaction.
func (t Table) IsConflict(err error) bool { return t.is(err, conflict) }

// IsTransient reports whether the database has answered that it cannot run a statement now.
func (t Table) IsTransient(err error) bool { return t.is(err, conflict, readOnly, away) }

// IsOutOfReach reports whether a statement needs a table that is missing, or a right that the account lacks.
func (t Table) IsOutOfReach(err error) bool { return t.is(err, missing, denied) }

// IsForbidden reports whether the account may not run a statement, or may not write at all.
func (t Table) IsForbidden(err error) bool { return t.is(err, denied, readOnly) }

// Excused runs statements of Holdfast's own for a handler. Their error is [Unavailable] if the database is away or they met
// another transaction, and stays as it is if they are at fault.
func (t Table) Excused(ctx context.Context, statements func() error) error {
	err := verdict.InTime(ctx, statements)
	if err == nil || errors.Is(err, transport.ErrUnavailable) {
		return err
	}
	if t.Dialect == SQLite && t.IsConflict(err) {
		return Unavailable(fmt.Errorf("%w; if that is frequent, open SQLite with a busy_timeout, WAL mode and immediate transactions", err))
	}
	if t.IsTransient(err) || t.Dialect != SQLite && len(t.codes(err)) == 0 && !isMisuse(err) {
		return Unavailable(err)
	}
	return err
}

// misuses are the drivers' own words for calls that would fail on any day.
var misuses = []string{"tx is closed", "commit unexpectedly resulted in rollback", "conn busy", "is too large"}

func isMisuse(err error) bool {
	return errors.Is(err, sql.ErrTxDone) || errors.Is(err, transport.ErrPermanent) ||
		slices.ContainsFunc(misuses, func(words string) bool { return strings.Contains(err.Error(), words) })
}
