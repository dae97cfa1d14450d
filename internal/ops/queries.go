package ops

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	queriesAtOnce = 4
	maxQueries    = 32 // whose results are kept
	queryTime     = 30 * time.Second
)

// Known is the latest result of a query of the database.
type Known[T any] struct {
	// Value is from At, which is zero if there has been no result.
	Value T
	At    time.Time

	// Err is why the last attempt failed.
	Err error

	// Asked is when the attempt that is under way began, or zero.
	Asked time.Time
}

// Trouble returns why the value is missing or out of date, or nil.
func (k Known[T]) Trouble() error {
	if waited := time.Since(k.Asked); k.Err == nil && !k.Asked.IsZero() && waited > Silence {
		return fmt.Errorf("it has not answered for %v", waited.Round(time.Second))
	}
	return k.Err
}

// queries runs each query once for all who ask, and no more than a tenth of the time.
type queries struct {
	*Desk
	turns *semaphore.Weighted

	mu    sync.Mutex
	known map[string]*query
}

type query struct {
	Known[any] // each has its own type
	done       chan struct{}
	due        time.Time
	looked     time.Time
}

// recall returns within a moment. key must tell the query from all others.
func recall[T any](ctx context.Context, s *queries, key string, rest time.Duration, fetch func(context.Context) (T, error)) Known[T] {
	s.mu.Lock()
	q := s.find(key)
	if q == nil {
		s.mu.Unlock()
		return Known[T]{Err: fmt.Errorf("%d other queries wait for it", maxQueries)}
	}
	if q.done == nil && !time.Now().Before(q.due) && s.spawn(func() { s.run(q, rest, func(ctx context.Context) (any, error) { return fetch(ctx) }) }) {
		q.done, q.Asked = make(chan struct{}), time.Now()
	}
	done := q.done
	if s.mu.Unlock(); done != nil {
		moment(ctx, done)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	value, _ := q.Value.(T)
	return Known[T]{value, q.At, q.Err, q.Asked}
}

// find returns nil if there is no room for another query.
func (s *queries) find(key string) *query {
	if s.known[key] == nil {
		if len(s.known) == maxQueries && !forgetOldest(s.known, func(q *query) (time.Time, bool) { return q.looked, q.done == nil }) {
			return nil
		}
		s.known[key] = &query{}
	}
	s.known[key].looked = time.Now()
	return s.known[key]
}

func (s *queries) run(q *query, rest time.Duration, fetch func(context.Context) (any, error)) {
	ctx, cancel := context.WithTimeout(s.life, queryTime)
	defer cancel()
	var value any
	err := s.turns.Acquire(ctx, 1)
	began := time.Now()
	if err == nil {
		value, err = fetch(ctx)
		s.turns.Release(1)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.Err, q.due = err, time.Now().Add(minPollRest); err == nil {
		q.Value, q.At, q.due = value, began, time.Now().Add(max(rest, 10*time.Since(began)))
	}
	close(q.done)
	q.done, q.Asked = nil, time.Time{}
}

// outdate has the next reader of a query run it again.
func (s *queries) outdate(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q := s.known[key]; q != nil {
		q.due = time.Time{}
	}
}
