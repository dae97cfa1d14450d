package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/driver/halt"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxBatchBytes = 512 << 10 // for one partition: half of what a broker takes by default
	maxRoundBytes = 4 << 20
)

// outgoing is a record on its way.
type outgoing struct {
	encoded
	to      topicSpec
	index   *int32 // of its partition; nil to go by its key
	outcome *error
	step    *window.Step
	done    bool
	alone   bool  // it was in a batch that was refused for one of its records
	apart   bool  // it was refused together with the records of other calls
	unknown bool  // some attempt may have been stored
	stored  bool  // one was
	last    error // of the attempt before
}

// sending is the state of one call. It goes in rounds, each with one partition for a key. A partition's
// batches are stored whole and in order, so no record can overtake an earlier one of its key.
type sending struct {
	s       *session
	stopped halt.Keys
	known   map[string]layout // by Kafka topic; one that is denied stays so, or an ACL in mid-call would let later records ahead
	moves   int               // rounds in a row that met a moving leader
	moved   bool              // this round did

	events bool      // they are subject to holds
	look   *holdLook // that this round goes by
	era    int       // of the look before its layouts
	held   bool      // it has left some for a hold
}

// send gives each of pending its outcome.
func (s *session) send(ctx context.Context, pending []*outgoing) {
	(&sending{s: s}).run(ctx, nil, pending)
}

// run is send for a call that may be part of a window.
func (c *sending) run(ctx context.Context, call *window.Call, pending []*outgoing) {
	s := c.s
	c.known = map[string]layout{}
	pauses := pace.Backoff()
	for len(pending) > 0 {
		c.moved, c.held = false, false
		batches := c.plan(ctx, pending)
		s.produce(ctx, call, batches)
		for _, b := range batches {
			c.conclude(ctx, b)
		}
		pending = slices.DeleteFunc(pending, func(o *outgoing) bool { return o.done })
		if len(pending) > 0 {
			call.Written()
			call.Report()
		}
		if c.held && len(batches) == 0 {
			c.awaitLook(ctx)
		}
		if !c.moved {
			c.moves = 0
			pauses.Reset()
			continue
		}
		c.moves++
		waiting, release := s.bound(ctx)
		pace.Sleep(waiting, pauses.NextBackOff())
		release()
	}
}

// plan picks the next round's batches.
func (c *sending) plan(ctx context.Context, pending []*outgoing) (batches []*batch) {
	layouts := c.layouts(ctx, pending)
	if c.events && c.heedHolds(ctx) {
		layouts = c.layouts(ctx, pending)
	}
	filling := map[partition]*batch{}
	byKey := make(map[string]*batch, min(len(pending), 1024)) // nil once a record of the key has been left for a later round
	total := 0
	for _, o := range pending {
		key := o.key()
		if err := c.stopped.Err(string(key)); err != nil {
			c.finish(o, err)
			continue
		}
		earlier, seen := byKey[string(key)]
		if seen && earlier == nil {
			continue
		}
		l := layouts[o.to.name]
		p := partition{topic: cmp.Or(l.alias, o.to.name)}
		if c.events && c.look.holds(p.topic) {
			if cause := cmp.Or(context.Cause(c.s.ctx), ctx.Err()); cause != nil {
				c.finish(o, aboutTopic(p.topic, errHeld(cause)))
			} else {
				byKey[string(key)], c.held = nil, true
			}
			continue
		}
		if o.index != nil {
			p.index = *o.index
		} else if l.err == nil {
			p.index = l.partitionOf(key)
		}
		if seen && earlier.partition != p {
			byKey[string(key)] = nil
			continue
		}
		b, size := filling[p], o.size()
		if b == nil || o.alone || b.records[0].alone || b.size+size > maxBatchBytes {
			b = newBatch(p, l)
			filling[p], batches = b, append(batches, b)
		}
		b.records, b.size, byKey[string(key)] = append(b.records, o), b.size+size, b
		if total += size; total >= maxRoundBytes {
			break
		}
	}
	return batches
}

// layouts has one for the topic of each record that may yet be sent, with any error in it.
func (c *sending) layouts(ctx context.Context, pending []*outgoing) map[string]layout {
	var specs []topicSpec
	for _, o := range pending {
		if _, known := c.known[o.to.name]; !known && c.stopped.Err(string(o.key())) == nil {
			c.known[o.to.name], specs = layout{}, append(specs, o.to)
		}
	}
	if specs != nil {
		maps.Copy(c.known, c.s.ensureAll(ctx, specs...))
	}
	return c.known
}

func newBatch(p partition, l layout) *batch {
	at, err := l.leader(p.index)
	return &batch{partition: p, leader: at.addr, err: cmp.Or(l.err, err)}
}

// conclude gives a batch's records their outcome, or leaves them for the next round.
func (c *sending) conclude(ctx context.Context, b *batch) {
	if errors.Is(b.err, window.ErrAgain) {
		for _, o := range b.records {
			c.finish(o, b.err)
		}
		return
	}
	again := errors.Is(b.err, errAgain)
	split := len(b.records) > 1 && hasCode(b.err, kafkago.MessageSizeTooLarge, kafkago.RecordListTooLarge, kafkago.InvalidRecord)
	moved := (moving(b.err) || outOfSequence(b.err)) && c.moves < maxMoves
	if c.moved = c.moved || moved; b.err != nil && !again && ctx.Err() == nil {
		if c.s.doubtLayout(b.topic); !errors.Is(c.known[b.asked()].err, event.ErrDenied) {
			delete(c.known, b.asked())
		}
		if !split && !moved {
			c.complain(b)
		}
	}
	for _, o := range b.records {
		switch {
		case o.stored || b.err == nil:
			c.finish(o, nil)
		case split:
			o.alone = true
		case moved:
			o.last = b.err
		case again:
		case o.last != nil && ctx.Err() != nil:
			c.finish(o, aboutTopic(b.topic, fmt.Errorf("%w [last error: %s]", b.err, o.last.Error())))
		default:
			c.finish(o, aboutTopic(b.topic, b.err))
		}
	}
}

// complain tells the observer of a failure that is a topic's and not one event's. The buffer hides it from
// callers by holding their events.
func (c *sending) complain(b *batch) {
	denied := errors.Is(b.err, event.ErrDenied)
	if denied {
		c.known[b.asked()] = layout{err: b.err, alias: b.topic}
	}
	if denied || errors.Is(b.err, transport.ErrUnavailable) && !is[outageError](b.err) && !is[loginError](b.err) {
		c.s.t.complaints.make(fmt.Errorf("publish to %w", aboutTopic(b.topic, b.err)))
	}
}

func (c *sending) finish(o *outgoing, err error) {
	if err != nil && !errors.Is(err, transport.ErrPermanent) {
		c.stopped.Stop(string(o.key()), err)
	}
	switch {
	case err == nil:
		o.step.Confirm()
	case !o.unknown:
		err = event.NotSent(err)
	case !transport.MayHaveArrived(err):
		err = event.AfterUnknown(err)
	}
	*o.outcome, o.done = err, true
}
