package kafka

import (
	"context"
	"fmt"
	"sync/atomic"

	kafkago "github.com/segmentio/kafka-go"
)

// cursor reads on through a partition, and notices when the log is no longer the one that it has read.
type cursor struct {
	partition
	position
	checked int32 // the epoch of the leader whose log is known to lead up to the position

	budget *budget
	bytes  int     // to ask for in a fetch
	rest   batches // of the last fetch; no more than maxPartitionBytes
	restAt int64

	deletions *atomic.Int32 // of the topic; nil unless it is one of the group's own
	seen      int32
}

// jump is a break in a partition's log. Reading goes on from another position.
type jump struct {
	to  position
	why error
}

// read waits for what follows the position, or finds a jump. It moves c for neither. What it returns
// counts as queued in the budget.
func (c *cursor) read(ctx context.Context, s *session) (got fetched, j *jump, err error) {
	defer func() {
		if err != nil {
			s.doubtLayout(c.topic)
		}
	}()
	if !c.rest.empty() && c.restAt == c.offset {
		got, err = c.unpack(ctx)
		return got, nil, err
	}
	at, err := s.leader(ctx, c.partition)
	if err != nil {
		return got, nil, err
	}
	if c.deletions != nil && c.deletions.Load() != c.seen { // the new log may already be longer than the old
		c.seen = c.deletions.Load()
		return got, &jump{position{0, noEpoch}, fmt.Errorf("%v was deleted and made again, and is read from its start", c.partition)}, nil
	}
	if c.epoch != noEpoch && c.epoch != at.epoch && c.checked != at.epoch {
		if j, err = c.checkLog(ctx, s, at); j != nil || err != nil {
			return got, j, err
		}
	}
	c.checked = at.epoch
	switch c.rest, err = s.fetcher(at.addr).fetch(ctx, wish{place{c.partition, c.offset, at.epoch}, c.bytes}, c.budget); {
	case err == nil:
		defer c.budget.add(packed, -len(c.rest.data))
		got, err = c.unpack(ctx)
	case hasCode(err, kafkago.OffsetOutOfRange):
		j, err = c.outOfRange(ctx, s, at)
	}
	return got, j, err
}

func (c *cursor) unpack(ctx context.Context) (fetched, error) {
	got, err := c.budget.unpack(ctx, &c.rest, c.offset)
	if c.restAt = got.next.offset; err != nil || c.rest.empty() {
		c.rest = batches{}
	}
	return got, err
}

// checkLog asks a new leader whether it has all that was read. After an unclean election it may have other
// records at the same offsets.
func (c *cursor) checkLog(ctx context.Context, s *session, at leader) (*jump, error) {
	if c.epoch > at.epoch { // the leader is stale, or the topic was deleted and made again
		first, _, err := c.confirmedSpan(ctx, s, at)
		if err != nil {
			return nil, err
		}
		return &jump{position{first, noEpoch}, fmt.Errorf("%v was replaced by a newer log, and is read from its start", c.partition)}, nil
	}
	end, err := s.endOfEpoch(ctx, c.partition, at, c.epoch)
	if err != nil || end.offset < 0 || end.offset >= c.offset {
		return nil, err
	}
	return &jump{end, fmt.Errorf("the new leader of %v has lost offsets %d to %d, as after an unclean election; reading continues from %[2]d",
		c.partition, end.offset, c.offset-1)}, nil
}

// outOfRange never jumps to the newest offset, which could skip events.
func (c *cursor) outOfRange(ctx context.Context, s *session, at leader) (*jump, error) {
	switch first, last, err := c.confirmedSpan(ctx, s, at); {
	case c.offset < first: // no leader would have them
		return &jump{position{first, noEpoch}, fmt.Errorf("offsets %d to %d of %v were deleted before they were read", c.offset, first-1, c.partition)}, nil
	case err != nil:
		return nil, err
	case c.offset > last:
		return &jump{position{first, noEpoch}, fmt.Errorf("%v ends before offset %d, and is read again from its start", c.partition, c.offset)}, nil
	}
	return nil, refusal(int16(kafkago.OffsetOutOfRange), "")
}

// confirmedSpan returns where the partition begins and ends. It fails if a broker knows of a later leader,
// and gives an error beside the offsets if one that did not answer might.
func (c *cursor) confirmedSpan(ctx context.Context, s *session, at leader) (first, last int64, err error) {
	l := s.canvass(ctx, c.topic)[c.topic]
	if l.err != nil {
		return 0, 0, l.err
	}
	if now, _ := l.leader(c.index); now != at {
		return 0, 0, refusal(int16(kafkago.NotLeaderForPartition), "")
	}
	starts, finishes, err := s.span(ctx, c.topic)
	if err == nil && l.partial {
		err = refusal(int16(kafkago.BrokerNotAvailable), "its leader's log is behind what was read, and another broker may know why")
	}
	return ends{c.topic: starts}.offset(c.partition), ends{c.topic: finishes}.offset(c.partition), err
}
