package kafka

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/pause"
)

// A pause is a record in the topic of groups, whose key is this prefix and the group, and whose value is "true" or
// "false". The space makes it a record of no group, which the first release passes over. It is a stored format.
const pausedKey = " paused "

// control is the [transport.Coordinator]. In this package a coordinator is a group's broker.
type control struct{ t *Transport }

func (c control) SetPaused(ctx context.Context, group string, paused bool) error {
	s, err := c.t.loop.Connect(ctx)
	if err != nil {
		return err
	}
	if err := s.checkChangeable(ctx, group); err != nil {
		return err
	}
	err = s.storeAll(ctx, pauseRecord(group, paused))
	if err == nil && paused {
		pause.Spread(ctx)
	}
	return err
}

func (c control) WatchPause(ctx context.Context, group string, tell func(bool)) (stop func(), err error) {
	paused, err := c.t.readPauses(ctx, nil)
	if err != nil {
		return nil, err
	}
	return c.t.pauses.Add(group, paused[group], tell), nil
}

// pauseRecords is a session's last reading of the pauses.
type pauseRecords struct {
	turn   *semaphore.Weighted // guards the rest
	last   []int64             // where the topic ended
	paused map[string]bool     // it is never changed
}

// readPauses returns every group that has a record. It fetches only if the topic has grown.
func (t *Transport) readPauses(ctx context.Context, _ []string) (map[string]bool, error) {
	s, err := t.loop.Current(ctx)
	if err != nil {
		return nil, err
	}
	p := &s.pauses
	if p.turn.Acquire(ctx, 1) != nil {
		return nil, event.Interrupted(ctx)
	}
	defer p.turn.Release(1)
	last, err := s.edges(ctx, t.names.bindings(), newest)
	if err == nil && slices.Equal(last, p.last) {
		return p.paused, nil
	}
	if p.last = nil; err != nil {
		return nil, err
	}
	records, err := s.groupRecords(ctx, "")
	if err != nil {
		return nil, err
	}
	p.last, p.paused = last, map[string]bool{}
	for _, r := range records {
		if group, paused, ok := r.pause(); ok {
			p.paused[group] = paused
		}
	}
	return p.paused, nil
}

// pause reads a record of the topic of groups, if it is about a pause.
func (r record) pause() (group string, paused, ok bool) {
	group, ok = strings.CutPrefix(string(r.key), pausedKey)
	return group, string(r.value) == "true", ok
}

func pauseRecord(group string, paused bool) record {
	return record{key: []byte(pausedKey + group), value: strconv.AppendBool(nil, paused)}
}
