package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/bits"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

const markerHeader = cloudevent.OwnPrefix + "marker"

// marker says that some dead letters are removed. It is a stored format: the JSON value of a record that
// follows them in their own partition, so retention deletes it only after them. Its key is its own, so
// compaction never does.
type marker struct {
	Floor   int64      `json:"floor"`   // all below this offset are removed
	Removed [][2]int64 `json:"removed"` // and so are these runs, each from its first offset to its last
}

func (m marker) record() record {
	value, _ := json.Marshal(m) // numbers always encode
	r := record{key: []byte(markerHeader + "/" + event.NewID()), value: value}
	r.add(markerHeader, "removed")
	return r
}

// asMarker never takes an event for a marker, whatever its publisher sent: each dead letter has a topic.
func asMarker(r record) (m marker, ok bool) {
	ok = r.header(markerHeader) != "" && cloudevent.DecodeCopy(r.allHeaders).Topic == "" && json.Unmarshal(r.value, &m) == nil
	return m, ok
}

// offsets is a set, with a bit for each offset.
type offsets map[int64]uint64

func (o offsets) add(offset int64)      { o[offset/64] |= 1 << (offset % 64) }
func (o offsets) has(offset int64) bool { return o[offset/64]&(1<<(offset%64)) != 0 }

func (o offsets) remove(offset int64) {
	if o[offset/64] &^= 1 << (offset % 64); o[offset/64] == 0 {
		delete(o, offset/64)
	}
}

func (o offsets) count() (n int64) {
	for _, word := range o {
		n += int64(bits.OnesCount64(word))
	}
	return n
}

// next returns the first offset in the set from one on, or end.
func (o offsets) next(from, end int64) int64 {
	for from < end && !o.has(from) {
		from++
	}
	return min(from, end)
}

// deadLog is a partition of a group's dead-letter topic, as it was at one time.
type deadLog struct {
	partition
	floor, end int64 // the dead letters are from floor on, and before end
	live       offsets
	newest     record // without its contents; it tells this topic from a later one of its name

	// A sweep uses these.
	at      int64    // the offset to fetch
	fetched []record // live, and not yet decided
}

func (s *session) readDeadLogs(ctx context.Context, group string) ([]*deadLog, error) {
	topic := s.t.names.dead(group)
	if exists, err := s.exists(ctx, topic); !exists || err != nil {
		return nil, err
	}
	first, last, err := s.span(ctx, topic)
	if err != nil {
		return nil, err
	}
	logs := make([]*deadLog, len(first))
	for i := range logs {
		logs[i] = &deadLog{partition: partition{topic, int32(i)}, floor: first[i], end: last[i], live: offsets{}}
		if err := logs[i].read(ctx, s); err != nil {
			return nil, err
		}
	}
	return logs, nil
}

// read finds the letters that no marker removes. It goes back from the end in growing steps, so that it
// learns the floor early and leaves the history below it unread.
func (log *deadLog) read(ctx context.Context, s *session) error {
	removed := offsets{}
	for to, step := log.end, int64(1); to > log.floor; step *= 8 {
		from := max(to-step, log.floor)
		for at := from; at < to; at = max(at, log.floor) {
			records, next, err := s.advance(ctx, log.partition, at)
			if err != nil {
				return err
			}
			for _, r := range records {
				if r.offset < to {
					log.note(r, removed)
				}
			}
			at = next
		}
		to = from
	}
	for word := range log.live {
		log.live[word] &^= removed[word]
		for offset := word * 64; offset < min(word*64+64, log.floor); offset++ {
			log.live.remove(offset)
		}
	}
	return nil
}

// note lets a marker reach only what is before it.
func (log *deadLog) note(r record, removed offsets) {
	if r.offset >= log.newest.offset {
		log.newest = record{offset: r.offset, time: r.time}
	}
	m, ok := asMarker(r)
	if !ok {
		log.live.add(r.offset)
		return
	}
	log.floor = max(log.floor, min(m.Floor, r.offset))
	for _, run := range m.Removed {
		for offset := max(run[0], log.floor); offset <= min(run[1], r.offset); offset++ {
			removed.add(offset)
		}
	}
}

// fill fetches until it has a letter, or there is none left.
func (log *deadLog) fill(ctx context.Context, t *Transport) error {
	for len(log.fetched) == 0 {
		if log.at = log.live.next(max(log.at, log.floor), log.end); log.at == log.end {
			return nil
		}
		s, err := t.loop.Connect(ctx)
		if err != nil {
			return err
		}
		var records []record
		if records, log.at, err = s.advance(ctx, log.partition, log.at); err != nil {
			return err
		}
		for _, r := range records {
			if log.live.has(r.offset) {
				log.fetched = append(log.fetched, r)
			}
		}
	}
	return nil
}

// remove stores a marker for the letters at some offsets, in rising order. After an error log is of no
// more use.
func (log *deadLog) remove(ctx context.Context, s *session, gone []int64) error {
	records, _, err := s.advance(ctx, log.partition, log.newest.offset)
	if err != nil {
		return err
	}
	if len(records) > 0 && records[0].offset == log.newest.offset && !records[0].time.Equal(log.newest.time) {
		return aboutTopic(log.topic, event.Unavailable(errors.New("it was deleted and made again"))) // the offsets are now other letters'
	}
	var m marker
	for _, offset := range gone {
		log.live.remove(offset)
		if last := len(m.Removed) - 1; last >= 0 && m.Removed[last][1] == offset-1 {
			m.Removed[last][1] = offset
		} else {
			m.Removed = append(m.Removed, [2]int64{offset, offset})
		}
	}
	log.floor = log.live.next(log.floor, log.end)
	m.Floor = log.floor
	r := m.record()
	s.send(ctx, []*outgoing{{encoded: r.encode(), to: topicSpec{name: log.topic}, index: &log.index, outcome: &err}})
	return err
}

// open decodes a dead letter, and shares no memory with it.
func (log *deadLog) open(r record) transport.Dead {
	c := cloudevent.DecodeCopy(r.allHeaders)
	m := r.decode(cmp.Or(c.Topic, cloudEvents.Type(r.allHeaders), log.topic), log.partition)
	return transport.Dead{Message: m, Cause: c.Cause, Attempts: c.Attempts, Time: cmp.Or(c.DeadAt, r.time)}
}
