package kafka

import (
	"cmp"
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/driver/sweeping"
	"github.com/holdfast/holdfast/transport"
)

// sweep is one pass over a group's dead letters. It keeps no session, so that one may end while Decide
// takes its time.
type sweep struct {
	transport.Sweep
	t     *Transport
	order order
	logs  []*deadLog

	decided []*decision // not yet applied
}

type decision struct {
	log    *deadLog
	offset int64
	replay *outgoing // nil for a removal
	lane   string    // the letter's laneHeader
	err    error     // why the replay was not confirmed
}

func (a admin) Sweep(ctx context.Context, asked transport.Sweep) error {
	s, err := a.t.loop.Connect(ctx)
	if err != nil {
		return err
	}
	g, err := s.findAnyGroup(ctx, asked.Group)
	if err != nil || g.readOnly { // it has no dead letters
		return err
	}
	w := &sweep{Sweep: asked, t: a.t, order: g.order}
	if w.logs, err = s.readDeadLogs(ctx, asked.Group); err != nil {
		return err
	}
	_, err = sweeping.Run(ctx, asked, func() (*sweeping.Letter, error) { return w.next(ctx) }, w.apply)
	return err
}

// next takes the oldest letter of any partition. An administrator may have made more than one.
func (w *sweep) next(ctx context.Context) (*sweeping.Letter, error) {
	var log *deadLog
	for _, other := range w.logs {
		if err := other.fill(ctx, w.t); err != nil {
			return nil, err
		}
		if len(other.fetched) > 0 && (log == nil || other.fetched[0].time.Before(log.fetched[0].time)) {
			log = other
		}
	}
	if log == nil {
		return nil, nil
	}
	r := log.fetched[0]
	log.fetched = log.fetched[1:]
	dead := log.open(r)
	id, topic, at := dead.Message.ID, dead.Message.Topic, dead.Message.Time // Decide may change them
	return &sweeping.Letter{Dead: dead, Size: r.size(), Note: func(fate transport.Fate) error {
		d := &decision{log: log, offset: r.offset, lane: r.header(laneHeader)}
		if w.decided = append(w.decided, d); fate == transport.Replay {
			replay := r.copyFor(id, at)
			cloudevent.EncodeReplay(topic, dead.Time, replay.add)
			d.replay = &outgoing{encoded: replay.encode(), to: topicSpec{name: w.t.names.replay(w.Group)}, outcome: &d.err}
		}
		return nil
	}}, nil
}

// apply carries out the decisions so far. The replays that were confirmed take effect even if others fail.
func (w *sweep) apply(ctx context.Context) error {
	decided := w.decided
	if w.decided = nil; len(decided) == 0 {
		return nil
	}
	s, err := w.t.loop.Connect(ctx)
	if err != nil {
		return err
	}
	if err := w.replay(ctx, s, decided); err != nil {
		return err
	}
	var failure error
	gone := map[*deadLog][]int64{}
	for _, d := range decided {
		if failure = cmp.Or(failure, d.err); d.err == nil {
			gone[d.log] = append(gone[d.log], d.offset)
		}
	}
	for log, offsets := range gone {
		if err := log.remove(ctx, s, offsets); err != nil {
			return err
		}
		if w.Done != nil {
			w.Done(len(offsets))
		}
	}
	return failure
}

// replay gives each of the decided replays its outcome, or fails before it has sent any.
func (w *sweep) replay(ctx context.Context, s *session, decided []*decision) error {
	var all []*outgoing
	var lanes layout
	for _, d := range decided {
		if d.replay == nil {
			continue
		}
		if all == nil {
			var err error
			if lanes, err = w.lanes(ctx, s); err != nil {
				return err
			}
		}
		var index, count int32
		if _, err := fmt.Sscanf(d.lane, laneFormat, &index, &count); err != nil || int(count) != len(lanes.indexes) || index < 0 || index >= count {
			index = lanes.partitionOf(d.replay.key()) // partitions were added, which moved the key
		}
		d.replay.index = &index
		all = append(all, d.replay)
	}
	s.send(ctx, all)
	return nil
}

// lanes returns the layout of the replay topic, with only the partitions that the group reads.
func (w *sweep) lanes(ctx context.Context, s *session) (layout, error) {
	name := w.t.names.replay(w.Group)
	exists, err := s.exists(ctx, name)
	if err != nil {
		return layout{}, err
	}
	if !exists {
		return layout{}, aboutTopic(name, fmt.Errorf("%w: it does not exist; the group's next Subscribe makes it, unless NoCreateTopics is set", transport.ErrPermanent))
	}
	l, err := s.layout(ctx, name)
	if err != nil {
		return l, aboutTopic(name, err)
	}
	if err := w.order.checkRetryTopic(name, int32(len(l.indexes))); err != nil {
		return l, err
	}
	if w.order.Partitions > 0 {
		l.indexes = l.indexes[:w.order.Partitions]
	}
	return l, nil
}
