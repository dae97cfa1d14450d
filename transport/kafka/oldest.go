package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/transport"
)

// Kafka dates an offset only by sending its batch.
const (
	datingBytes = 16 << 10
	datedAtOnce = 4 // partitions
)

var _ oversee.Dater = admin{}

// Oldest is the earliest timestamp among the first uncommitted records of the group's partitions. That is the sender's
// clock, unless the topic has LogAppendTime. A retry and a replay are new records, and have the time of the copy.
func (a admin) Oldest(ctx context.Context, group string) (none time.Time, _ error) {
	s, err := a.t.loop.Connect(ctx)
	if err != nil {
		return none, err
	}
	lags, err := s.readableLags(ctx, group)
	if err != nil {
		return none, err
	}
	times := make([]time.Time, len(lags))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(datedAtOnce)
	for i, l := range lags {
		reads.Go(func() (err error) {
			times[i], err = s.date(ctx, l)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return none, err
	}
	if times = slices.DeleteFunc(times, time.Time.IsZero); len(times) == 0 {
		return none, nil
	}
	return slices.MinFunc(times, time.Time.Compare), nil
}

// readableLags ends each of a group's lags before any open transaction, which a fetch would wait for.
func (s *session) readableLags(ctx context.Context, group string) ([]lag, error) {
	g, err := s.findAnyGroup(ctx, group)
	if err != nil {
		return nil, err
	}
	present, err := s.attendance(ctx, g.id(s.t.names))
	if err != nil {
		return nil, aboutGroup(group, err)
	}
	commits, err := s.commitsOf(ctx, g.id(s.t.names))
	if err != nil {
		return nil, aboutGroup(group, err)
	}
	lags, err := s.lags(ctx, g, commits, present)
	if err != nil || len(lags) == 0 {
		return nil, err
	}
	var topics []string
	for _, l := range lags {
		topics = append(topics, l.topic)
	}
	slices.Sort(topics)
	readable, err := s.edgesOf(ctx, slices.Compact(topics), stable)
	if err != nil {
		return nil, err
	}
	for i, l := range lags {
		lags[i].to = min(l.to, readable.offset(l.partition))
	}
	return lags, nil
}

// date returns the time of a lag's first record. It is zero if there are only markers and aborted records.
func (s *session) date(ctx context.Context, l lag) (none time.Time, err error) {
	for l.from < l.to {
		var records []record
		switch records, l.from, err = s.advanceBy(ctx, l.partition, l.from, datingBytes); {
		case err != nil:
			return none, err
		case len(records) == 0 || records[0].offset >= l.to:
		case records[0].time.IsZero():
			return none, fmt.Errorf("%w: offset %d of %v has no timestamp", transport.ErrUnsupported, records[0].offset, l.partition)
		default:
			return records[0].time, nil
		}
	}
	return none, nil
}
