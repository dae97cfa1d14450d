package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/middleware/eventlog"
)

const (
	// RecordsPerPage is how many records a search returns.
	RecordsPerPage = 50

	maxTraced = 500 // records
)

// Search finds the records that have Text as their event's ID, key or correlation. With no Text it finds all.
type Search struct {
	Text     string
	Failures bool
	After    eventlog.Position
}

var failures = []eventlog.Outcome{eventlog.PublishFailed, eventlog.Dropped, eventlog.Retried, eventlog.DeadLettered, eventlog.RequestFailed}

// Records returns a page of the event log, newest first and without bodies. One more record than a page shows that there are more.
func (d *Desk) Records(ctx context.Context, s Search) Known[[]eventlog.Record] {
	return recall(ctx, &d.queries, fmt.Sprintf("records %q %t %d %d", s.Text, s.Failures, s.After.Time.UnixMicro(), s.After.Seq), minPollRest, func(ctx context.Context) ([]eventlog.Record, error) {
		q := eventlog.Query{NewestFirst: true, After: s.After, Limit: RecordsPerPage + 1}
		if s.Failures {
			q.Outcomes = failures
		}
		queries := []eventlog.Query{q}
		if s.Text != "" {
			queries = []eventlog.Query{q, q, q}
			queries[0].ID, queries[1].Key, queries[2].CorrelationID = s.Text, s.Text, s.Text
		}
		var found []eventlog.Record
		for _, q := range queries {
			for r, err := range d.Events.Records(ctx, q) {
				if err != nil {
					return nil, err
				}
				found = append(found, d.brief(r))
			}
		}
		slices.SortFunc(found, func(a, b eventlog.Record) int {
			if c := b.Time.Compare(a.Time); c != 0 {
				return c
			}
			return int(b.Seq - a.Seq)
		})
		found = slices.CompactFunc(found, func(a, b eventlog.Record) bool { return a.Seq == b.Seq })
		return found[:min(len(found), q.Limit)], nil
	})
}

func (d *Desk) brief(r eventlog.Record) eventlog.Record {
	if r.Error != "" {
		r.Error = Shorten(d.Viewer.Record(r).Error, 500)
	}
	r.Headers, r.Body = nil, ""
	return r
}

// Story is an event, and the tree of what it caused. Only Event has headers and a body. The tree has no root if the log knows
// nothing of the event.
type Story struct {
	eventlog.Trace
	Event *eventlog.Record
}

// Story returns within a moment.
func (d *Desk) Story(ctx context.Context, id string) Known[Story] {
	return recall(ctx, &d.queries, "story "+id, minPollRest, func(ctx context.Context) (s Story, err error) {
		if s.Trace, err = d.Events.Trace(ctx, id, maxTraced); errors.Is(err, eventlog.ErrNotFound) {
			return s, nil
		} else if err != nil {
			return s, err
		}
		if len(s.Root.Records) > 0 {
			s.Event = new(d.Viewer.Record(s.Root.Records[0]))
		}
		for queue := []*eventlog.Node{s.Root}; len(queue) > 0; queue = append(queue[1:], queue[0].Caused...) {
			for i, r := range queue[0].Records {
				queue[0].Records[i] = d.brief(r)
			}
		}
		return s, nil
	})
}
