package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/transport"
)

// The server dates a message only by sending all of it, and searches by one filter at a time.
const (
	maxFiltersDated = 1024 // in one call
	datedAtOnce     = 4
)

var _ oversee.Dater = admin{}

// Oldest dates the first message that a consumer's filters match after its acknowledged ones. A retry keeps its time, and
// a replay has that of the replay.
func (a admin) Oldest(ctx context.Context, group string) (time.Time, error) {
	var oldest time.Time
	if err := a.visit(ctx, group, func(ctx context.Context, v *visit) error {
		floors, err := v.floors(ctx)
		if err == nil {
			oldest, err = v.oldestAbove(ctx, floors)
		}
		return err
	}); err != nil {
		return time.Time{}, err
	}
	return oldest, nil
}

// floor is the first message of a stream that a consumer may still need. Nothing in its backlog is older.
type floor struct {
	stream   string
	filters  []string
	sequence uint64
	time     time.Time
	wanted   bool // the filters match it
}

// floors returns that of each consumer with a backlog, oldest first.
func (v *visit) floors(ctx context.Context) (floors []floor, err error) {
	for _, info := range v.consumers() {
		from := info.AckFloor.Stream + 1
		if info.NumAckPending == 0 {
			if from = info.Delivered.Stream + 1; info.NumPending == 0 {
				continue
			}
		}
		first, err := v.s.next(ctx, info.Stream, ">", from)
		if err != nil {
			return nil, err
		}
		if first != nil {
			filters := subjectsOf(info.Config)
			floors = append(floors, floor{info.Stream, filters, first.Sequence, first.Time, overlapsAny(filters, []string{first.Subject})})
		}
	}
	slices.SortFunc(floors, func(a, b floor) int { return a.time.Compare(b.time) })
	return floors, nil
}

// oldestAbove searches only above the floors that are older than what it has found.
func (v *visit) oldestAbove(ctx context.Context, floors []floor) (oldest time.Time, err error) {
	if i := slices.IndexFunc(floors, func(f floor) bool { return f.wanted }); i >= 0 {
		oldest = floors[i].time
	}
	searched := 0
	for _, f := range floors {
		if !oldest.IsZero() && !f.time.Before(oldest) {
			break
		}
		if searched += len(f.filters); searched > maxFiltersDated {
			return time.Time{}, fmt.Errorf("%w: group %q has more than %d filters to search for its oldest event", transport.ErrUnsupported, v.group, maxFiltersDated)
		}
		times := make([]time.Time, len(f.filters))
		searches, ctx := errgroup.WithContext(ctx)
		searches.SetLimit(datedAtOnce)
		for i, filter := range f.filters {
			searches.Go(func() error {
				first, err := v.s.next(ctx, f.stream, filter, f.sequence)
				if first != nil {
					times[i] = first.Time
				}
				return err
			})
		}
		if err := searches.Wait(); err != nil {
			return time.Time{}, err
		}
		if times = slices.DeleteFunc(append(times, oldest), time.Time.IsZero); len(times) > 0 {
			oldest = slices.MinFunc(times, time.Time.Compare)
		}
	}
	return oldest, nil
}

// next returns the first message on filter from a sequence on, or nil.
func (s *session) next(ctx context.Context, stream, filter string, from uint64) (*jetstream.RawStreamMsg, error) {
	stored, err := s.get(ctx, stream, messageQuery{From: from, NextOn: filter})
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, fmt.Errorf("stream %q: %w", stream, err)
	}
	return stored, nil
}
