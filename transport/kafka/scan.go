package kafka

import (
	"context"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/progress"
)

// A fetch below the end is empty while a new leader catches up, a transaction is open, or a quota is spent.
const advanceTimeout = 30 * time.Second

// scan visits every record that a topic holds now.
func (s *session) scan(ctx context.Context, topic string, visit func(record)) error {
	first, last, err := s.span(ctx, topic)
	if err != nil {
		return err
	}
	for i := range first {
		for at := first[i]; at < last[i]; {
			var records []record
			if records, at, err = s.advance(ctx, partition{topic, int32(i)}, at); err != nil {
				return err
			}
			for _, r := range records {
				visit(r)
			}
		}
	}
	return nil
}

// advance fetches from an offset that is known to be stored. It always gets further or fails, and passes
// over what retention has deleted meanwhile.
func (s *session) advance(ctx context.Context, p partition, from int64) (records []record, next int64, err error) {
	return s.advanceBy(ctx, p, from, partitionBytes)
}

// advanceBy is advance that asks for so many bytes, or one batch that is larger.
func (s *session) advanceBy(ctx context.Context, p partition, from int64, bytes int) (records []record, next int64, err error) {
	limited, cancel := progress.WithTimeout(ctx, advanceTimeout)
	defer cancel()
	var got fetched
	err = follow(limited, func() error {
		at, err := s.leader(limited, p)
		var raw batches
		if err == nil {
			raw, err = s.fetcher(at.addr).fetch(limited, wish{place{p, from, at.epoch}, bytes}, nil)
		}
		if err == nil {
			got, err = raw.unpack(from, maxInflatedBytes)
		}
		if err != nil {
			s.doubtLayout(p.topic)
		}
		return err
	})
	switch {
	case hasCode(err, kafkago.OffsetOutOfRange):
		starts, edgeErr := s.edges(ctx, p.topic, oldest)
		if first := (ends{p.topic: starts}).offset(p); edgeErr != nil || first > from {
			return nil, first, edgeErr
		}
	case err != nil && limited.Err() != nil && ctx.Err() == nil:
		return nil, from, event.Unavailable(fmt.Errorf("%v gives nothing from offset %d; a transaction may be open there, or a quota may be used up", p, from))
	}
	return got.records, got.next.offset, aboutTopic(p.topic, err)
}
