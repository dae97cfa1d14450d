package sqlstore

import (
	"database/sql"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/transport"
)

// Unavailable makes err match [transport.ErrUnavailable], without that error's talk of a broker. A handler
// that returns it spends no attempt.
func Unavailable(err error) error { return &unavailableError{err} }

type unavailableError struct{ error }

func (e *unavailableError) Unwrap() []error { return []error{e.error, transport.ErrUnavailable} }

// go-sql-driver/mysql's error has no method for its codes, and this package links no driver.
var mysqlError = regexp.MustCompile(`\bError (\d{4})(?: \((\w{5})\))?: `)

// codes returns the SQLSTATE in a server's answer, and MySQL's number for it. Both are empty for any other error.
func (d Dialect) codes(err error) (state, number string) {
	var answer interface{ SQLState() string }
	if errors.As(err, &answer) {
		return answer.SQLState(), ""
	}
	if found := mysqlError.FindStringSubmatch(err.Error()); d == MySQL && found != nil {
		return found[2], found[1]
	}
	return "", ""
}

// IsConflict reports whether the database refused a statement because of another transaction: for a deadlock, a failure
// to serialize, or a lock that it waited too long for. The transaction can be run again.
func (d Dialect) IsConflict(err error) bool {
	if err == nil {
		return false
	}
	if d == SQLite {
		return strings.Contains(err.Error(), "database is locked")
	}
	state, number := d.codes(err)
	return slices.Contains([]string{"40001", "40P01", "55P03"}, state) || slices.Contains([]string{"1020", "1205"}, number)
}

// IsDenied reports whether the account lacks a right for a statement.
func (d Dialect) IsDenied(err error) bool {
	if err == nil {
		return false
	}
	state, number := d.codes(err)
	return state == "42501" || slices.Contains([]string{"1044", "1142"}, number)
}

// isTransient reports whether the server said that it cannot work now: it is in conflict, stopping, out of some resource,
// or read-only after a failover.
func (d Dialect) isTransient(err error) bool {
	state, number := d.codes(err)
	return d.IsConflict(err) || strings.HasPrefix(state, "08") || strings.HasPrefix(state, "53") || strings.HasPrefix(state, "57P") ||
		state == "25006" || slices.Contains([]string{"1290", "1836", "1927"}, number)
}

// Excuse makes the error of one of Holdfast's own statements [Unavailable], unless the database has answered that the
// statement is at fault.
func (d Dialect) Excuse(err error) error {
	if err == nil || errors.Is(err, transport.ErrUnavailable) {
		return err
	}
	state, number := d.codes(err)
	if unanswered := d != SQLite && state == "" && number == "" && !errors.Is(err, sql.ErrTxDone); unanswered || d.isTransient(err) {
		return Unavailable(err)
	}
	return err
}
