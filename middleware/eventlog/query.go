package eventlog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Query selects the records that pass all of its filters. The zero value is every record, oldest first.
type Query struct {
	Seq            int64
	ID, Key        string
	Service, Group string
	CausationID    string

	// CorrelationID also finds the flow's first event, which has that ID and no CorrelationID.
	CorrelationID string

	// Topic is a pattern, as in a subscription.
	Topic string

	// Outcomes, if there are any, are the ones wanted.
	Outcomes []Outcome

	// Since is the earliest Time wanted, and Until is the end of the range, which is not included.
	Since, Until time.Time

	NewestFirst bool

	// After, unless it is zero, is the last record of the page before.
	After Position

	// Limit is the most records wanted; 0 is all.
	Limit int

	// Originals asks for [Record.Sealed].
	Originals bool
}

// complete checks q, and spells its filters as records are spelled.
func (q Query) complete() (Query, error) {
	var errs []error
	for _, name := range []*string{&q.ID, &q.Key, &q.Service, &q.Group, &q.CausationID, &q.CorrelationID} {
		*name = fitName(*name)
	}
	if q.Topic != "" {
		errs = append(errs, transport.ValidatePattern(q.Topic))
	}
	asked := q.Outcomes
	q.Outcomes = nil
	for _, o := range asked {
		o = Outcome(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(string(o))), "_", "-"))
		if !slices.Contains(outcomes, o) {
			return q, fmt.Errorf("there is no outcome %.40q; there are %v", o, outcomes)
		}
		if !slices.Contains(q.Outcomes, o) {
			q.Outcomes = append(q.Outcomes, o)
		}
	}
	if q.Limit < 0 || q.Seq < 0 {
		errs = append(errs, fmt.Errorf("the Limit is %d and Seq is %d; neither can be negative", q.Limit, q.Seq))
	}
	if !q.Until.IsZero() && q.Until.Before(q.Since) {
		errs = append(errs, fmt.Errorf("the range ends at %v, before it starts at %v", q.Until, q.Since))
	}
	for _, t := range []*time.Time{&q.Since, &q.Until, &q.After.Time} {
		if *t = t.UTC().Truncate(time.Microsecond); t.Year() < 1 || t.Year() > 9999 {
			errs = append(errs, fmt.Errorf("a time is in the year %d; it must be from 1 to 9999", t.Year()))
		}
	}
	return q, errors.Join(errs...)
}

func (q Query) matches(r Record) bool {
	return wanted(q.Seq, r.Seq) && wanted(q.ID, r.ID) && wanted(q.Key, r.Key) && wanted(q.Service, r.Service) &&
		wanted(q.Group, r.Group) && wanted(q.CausationID, r.CausationID) &&
		wanted(q.CorrelationID, cmp.Or(r.CorrelationID, r.ID)) &&
		(q.Topic == "" || transport.Match(q.Topic, r.Topic)) &&
		(len(q.Outcomes) == 0 || slices.Contains(q.Outcomes, r.Outcome)) &&
		!r.Time.Before(q.Since) && (q.Until.IsZero() || r.Time.Before(q.Until))
}

func wanted[T comparable](filter, value T) bool {
	var unset T
	return filter == unset || filter == value
}

// follows reports whether r comes after q.After in q's order.
func (q Query) follows(r Record) bool {
	order := cmp.Or(r.Time.Compare(q.After.Time), cmp.Compare(r.Seq, q.After.Seq))
	return q.After.Seq == 0 || order != 0 && order < 0 == q.NewestFirst
}
