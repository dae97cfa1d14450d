package kafka

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/driver/meeting"
	"github.com/holdfast/holdfast/transport"
)

const (
	// Notes are read at once. Retention deletes only whole segments, and some hosts allow none that is shorter.
	notesKeep, notesSegment = time.Hour, 4 * time.Hour

	notesBytes = 1 << 20 // in memory
)

// Join uses one topic for the namespace, in which a note's key is its group.
func (c control) Join(ctx context.Context, group string, receive func([]byte)) (transport.Broadcast, error) {
	return c.t.meet(ctx, meeting.Members, group, receive)
}

// Convene implements [oversee.Host], with a key that is no group's name.
func (a admin) Convene(ctx context.Context, receive func([]byte)) (transport.Broadcast, error) {
	return a.t.meet(ctx, meeting.Operators, " operators", receive)
}

func (t *Transport) meet(ctx context.Context, kind meeting.Kind, group string, receive func([]byte)) (transport.Broadcast, error) {
	return meeting.Join(ctx, t.life, &t.hub, kind, func(ctx context.Context) (meeting.Line, error) {
		s, err := t.loop.Current(ctx)
		if err != nil {
			return meeting.Line{}, err
		}
		return s.openLine(ctx, group, receive)
	})
}

func (s *session) openLine(ctx context.Context, group string, receive func([]byte)) (meeting.Line, error) {
	topic := topicSpec{name: s.t.names.rates(), partitions: 1, retention: notesKeep, segment: notesSegment}
	if err := s.provide(ctx, topic); err != nil {
		return meeting.Line{}, err
	}
	last, err := s.edges(ctx, topic.name, newest)
	if err != nil {
		return meeting.Line{}, err
	}
	if !s.enter() {
		return meeting.Line{}, context.Cause(s.ctx)
	}
	first := partition{topic.name, 0}
	open, closeIt := context.WithCancel(s.ctx)
	go func() {
		defer s.workers.Done()
		defer closeIt()
		s.listen(open, first, ends{topic.name: last}.offset(first), func(r record) {
			if string(r.key) == group {
				receive(r.value)
			}
		})
	}()
	return meeting.Line{Lost: open.Done(), Close: closeIt, Send: func(ctx context.Context, note []byte) error {
		return s.storeCopy(ctx, topic, &first.index, record{key: []byte(group), value: note})
	}}, nil
}

// listen visits p's records from an offset on. It returns when ctx ends, or the log is broken or cannot be read.
func (s *session) listen(ctx context.Context, p partition, from int64, visit func(record)) {
	at := cursor{partition: p, position: position{from, noEpoch}, checked: noEpoch, budget: newBudget(notesBytes)}
	for ctx.Err() == nil {
		got, jumped, err := at.read(ctx, s)
		if jumped != nil || err != nil {
			return
		}
		for _, r := range got.records {
			visit(r)
		}
		at.position = got.next
		at.budget.add(queued, -got.size)
	}
}
