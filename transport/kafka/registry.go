package kafka

import (
	"bytes"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/event"
)

const (
	maxRegistryBytes = 16 << 20 // of a larger topic only one group is kept, and each caller reads it all

	// A copy is made afresh after this long, well before compaction could take a tombstone that it has not seen.
	registryExpiry = 10 * time.Minute

	// For this long after a fetch, a topic that ends where it did is taken for the same one.
	registryTrust = time.Second
)

// registry is a session's copy of the topic of groups. Its groups share one reading of it, and each later
// one fetches only what is new.
type registry struct {
	turn *semaphore.Weighted // guards the rest

	checked time.Time // when the last reading began
	err     error     // of that reading
	copied  *registryCopy
}

type registryCopy struct {
	began, fetched time.Time
	last           []int64 // where the topic ended then
	groups         map[string][]record
	size           int
	newest         []record // by partition; they tell this topic from a later one of its name
}

// groupRecords returns all the records that the topic of groups has for one at this moment, in order. Those whose
// keys begin with a space are of the group "". It creates the topic if it is missing.
func (s *session) groupRecords(ctx context.Context, group string) ([]record, error) {
	return s.groupRecordsSince(ctx, group, time.Now())
}

// groupRecordsSince takes any reading that began after since.
func (s *session) groupRecordsSince(ctx context.Context, group string, since time.Time) ([]record, error) {
	reg := &s.registry
	if reg.turn.Acquire(ctx, 1) != nil {
		return nil, event.Interrupted(ctx)
	}
	defer reg.turn.Release(1)
	if !reg.checked.After(since) {
		began := time.Now()
		err := reg.read(ctx, s, group)
		if err != nil && ctx.Err() != nil {
			return nil, err // it is this caller's alone
		}
		reg.checked, reg.err = began, err
	}
	if reg.err != nil {
		return nil, reg.err
	}
	records := reg.copied.groups[group]
	if reg.copied.size > maxRegistryBytes {
		reg.copied, reg.checked = nil, time.Time{}
	}
	return records, nil
}

// read leaves no copy if it fails.
func (reg *registry) read(ctx context.Context, s *session, group string) error {
	c, topic := reg.copied, s.t.bindingsTopic()
	reg.copied, reg.checked = nil, time.Time{}
	if err := s.provide(ctx, topic); err != nil {
		return err
	}
	last, err := s.edges(ctx, topic.name, newest)
	if err != nil {
		return err
	}
	if c != nil && time.Since(c.fetched) < registryTrust && slices.Equal(c.last, last) {
		reg.copied = c
		return nil
	}
	if c != nil && time.Since(c.began) < registryExpiry && len(c.newest) == len(last) {
		switch same, err := c.extend(ctx, s, group, last); {
		case err != nil:
			return err
		case same:
			reg.copied = c
			return nil
		}
	}
	c = &registryCopy{began: time.Now(), groups: map[string][]record{}, newest: make([]record, len(last))}
	if _, err = c.extend(ctx, s, group, last); err == nil {
		reg.copied = c
	}
	return err
}

// extend reads each partition on from its newest known record, and gives up if that is no longer there.
func (c *registryCopy) extend(ctx context.Context, s *session, group string, last []int64) (same bool, err error) {
	c.fetched, c.last = time.Now(), last
	for i, end := range last {
		known := c.newest[i]
		unproven := known.key != nil
		for at := known.offset; at < end; {
			var records []record
			if records, at, err = s.advance(ctx, partition{s.t.names.bindings(), int32(i)}, at); err != nil {
				return false, err
			}
			for _, r := range records {
				if !unproven {
					c.add(i, r, group)
				} else if unproven = false; r.offset != known.offset || !r.time.Equal(known.time) || !bytes.Equal(r.key, known.key) {
					return false, nil
				}
			}
		}
		if unproven {
			return false, nil
		}
	}
	return true, nil
}

func (c *registryCopy) add(index int, r record, wanted string) {
	if r.key == nil {
		return
	}
	c.newest[index] = r
	group, _, _ := bytes.Cut(r.key, []byte(" "))
	if c.size += r.size(); c.size <= maxRegistryBytes || string(group) == wanted {
		c.groups[string(group)] = append(c.groups[string(group)], r)
	}
}
