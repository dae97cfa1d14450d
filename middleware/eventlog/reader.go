package eventlog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// ErrNotFound is returned when tracing or resending an event that has no record in the log.
var ErrNotFound = errors.New("eventlog: no such event")

// A page of originals is short because each can be as large as an event.
const pageSize, originalsPageSize = 256, 8

// Reader looks into a store, and needs no running [Log]. It is safe for concurrent use.
type Reader struct {
	store Store
	keys  []Key
}

// NewReader returns a reader of store. Only Original and Resend need keys. It does no I/O.
func NewReader(store Store, keys ...Key) (*Reader, error) {
	if err := errors.Join(needStore(store), checkKeys(keys)); err != nil {
		return nil, fmt.Errorf("eventlog: %w", err)
	}
	return &Reader{store: store, keys: slices.Clone(keys)}, nil
}

// Records yields what q selects, and ends after an error. It reads a page at a time, and holds no
// transaction or connection while the loop's body runs.
func (rd *Reader) Records(ctx context.Context, q Query) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := rd.each(ctx, q, func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, err)
		}
	}
}

func (rd *Reader) each(ctx context.Context, q Query, visit func(Record) (more bool)) error {
	q, err := q.complete()
	if err != nil {
		return fmt.Errorf("eventlog: bad query: %w", err)
	}
	limit, found := q.Limit, 0
	if q.Limit = pageSize; q.Originals {
		q.Limit = originalsPageSize
	}
	for ctx.Err() == nil {
		page, err := rd.store.Find(ctx, q)
		if err != nil {
			return fmt.Errorf("eventlog: read the store: %w", redacted(err))
		}
		for _, r := range page {
			if r.Seq <= 0 || !q.follows(r) { // paging would never end
				return fmt.Errorf("eventlog: the store returned record %d out of order, or with no Seq", r.Seq)
			}
			if q.After = r.Position(); !q.matches(r) {
				continue
			}
			if found++; !visit(r) || found == limit {
				return nil
			}
		}
		if len(page) < q.Limit {
			return nil
		}
	}
	return fmt.Errorf("eventlog: read the store: %w", ctx.Err())
}
