package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/driver/sweeping"
	"github.com/holdfast/holdfast/transport"
)

const maxRemovals = 128 // requests at once

// sweep is one pass over a group's dead letters.
type sweep struct {
	*visit
	transport.Sweep
	dead  deadLetters
	began *jetstream.StreamInfo

	replays []*letter // decided, and not yet applied
	removes []uint64
}

func (a admin) Sweep(ctx context.Context, s transport.Sweep) error {
	return a.visit(ctx, s.Group, func(ctx context.Context, v *visit) error {
		name := a.t.names.dead()
		stream, err := v.s.findStream(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("stream %q: %w", name, err)
		}
		dead := deadLetters{s: v.s, stream: stream, name: name, subject: a.t.names.deadSubject(v.name)}
		return (&sweep{visit: v, Sweep: s, dead: dead, began: stream.CachedInfo()}).run(ctx)
	})
}

func (w *sweep) run(ctx context.Context) error {
	for from, last := uint64(1), w.began.State.LastSeq; from <= last; {
		page, err := w.dead.page(ctx, from)
		if err != nil {
			return fmt.Errorf("read stream %q: %w", w.dead.name, err)
		}
		page = slices.DeleteFunc(page, func(l *letter) bool { return l.Sequence > last })
		if len(page) == 0 {
			break
		}
		if more, err := w.decide(ctx, page); err != nil || !more {
			return err
		}
		from = page[len(page)-1].Sequence + 1
	}
	return nil
}

func (w *sweep) decide(ctx context.Context, page []*letter) (more bool, err error) {
	return sweeping.Run(ctx, w.Sweep, func() (*sweeping.Letter, error) {
		if len(page) == 0 {
			return nil, nil
		}
		l := page[0]
		page = page[1:]
		return &sweeping.Letter{Dead: l.open(), Size: len(l.Data), Note: func(fate transport.Fate) error {
			if fate == transport.Replay {
				w.replays = append(w.replays, l)
			} else {
				w.removes = append(w.removes, l.Sequence)
			}
			return nil
		}}, nil
	}, w.apply)
}

// apply carries out the decisions so far. The replays that were confirmed take effect even if others fail.
func (w *sweep) apply(ctx context.Context) error {
	if w.began.Config.DenyDelete && len(w.replays)+len(w.removes) > 0 { // a replay would leave its letter, to be replayed again
		w.replays, w.removes = nil, nil
		return findings{"deny_delete is set, so dead letters cannot be replayed or purged"}.refuse(fmt.Sprintf("stream %q", w.dead.name))
	}
	confirmed, replayErr := w.replay(ctx, w.replays)
	gone := slices.Concat(w.removes, confirmed)
	w.replays, w.removes = nil, nil
	return cmp.Or(w.remove(ctx, gone), replayErr)
}

// replay returns the sequences of the letters that the group now has a copy of.
func (w *sweep) replay(ctx context.Context, letters []*letter) (confirmed []uint64, err error) {
	if len(letters) > 0 && w.plan != nil {
		return nil, w.plan.unfinished()
	}
	if len(letters) > 0 && len(w.partitions) == 0 {
		return nil, fmt.Errorf("%w: group %q has no consumer for replays, which the next member that is not ReadOnly makes", transport.ErrPermanent, w.group)
	}
	outs, used := make([]outgoing, len(letters)), map[int]bool{}
	for i, l := range letters {
		dead := l.open()
		p := partitionOf(dead.Message.Key, len(w.partitions))
		if err := w.checkRoute(p, w.partitions[p]); err != nil {
			return nil, err
		}
		used[p] = true
		outs[i] = outgoing{msg: reencode(w.s.t.names.replaySubject(w.partitions[p].Name), dead.Message, l.Header), key: dead.Message.Key}
		cloudevent.EncodeReplay(dead.Message.Topic, dead.Time, outs[i].msg.Header.Set)
		if !w.ordered { // none need wait for another
			outs[i].key = strconv.Itoa(i)
		}
	}
	w.s.send(ctx, outs)
	for p := range used {
		now, err := w.find(ctx, p)
		if err == nil {
			err = w.checkRoute(p, now)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, out := range outs {
		if out.err == nil {
			confirmed = append(confirmed, letters[i].Sequence)
		} else if err == nil {
			err = fmt.Errorf("replay: %w", out.err)
		}
	}
	return confirmed, err
}

// checkRoute fails unless a partition's consumer takes replays, and has since the sweep began. The server
// confirms a message that no consumer wants, and discards it.
func (w *sweep) checkRoute(partition int, now *jetstream.ConsumerInfo) error {
	switch name := partitionName(w.name, partition); {
	case now == nil:
		return fmt.Errorf("consumer %q is gone: %w", name, event.NoGroup(w.group))
	case !now.Created.Equal(w.partitions[partition].Created):
		return event.Unavailable(fmt.Errorf("consumer %q was deleted and made again", name))
	case !takesReplays(w.s.t.names, now):
		return fmt.Errorf("consumer %q %w: its filters lack %s, which the next member to join adds", name, errOtherSettings, w.s.t.names.replaySubject(name))
	}
	return nil
}

func (w *sweep) remove(ctx context.Context, sequences []uint64) error {
	if len(sequences) == 0 {
		return nil
	}
	stream, err := w.s.findStream(ctx, w.dead.name)
	if err == nil && !stream.CachedInfo().Created.Equal(w.began.Created) { // the sequences are now those of other letters
		err = errors.New("it was deleted and made again")
	}
	if err != nil {
		return fmt.Errorf("stream %q: %w", w.dead.name, err)
	}
	var removed atomic.Int64
	removals, going := errgroup.WithContext(ctx)
	removals.SetLimit(maxRemovals)
	for _, sequence := range sequences {
		removals.Go(func() error {
			if going.Err() != nil {
				return reason(going)
			}
			err := w.s.deleteMessage(ctx, w.dead.name, sequence)
			if err == nil {
				removed.Add(1)
			}
			return err
		})
	}
	err = removals.Wait()
	if n := int(removed.Load()); n > 0 && w.Done != nil {
		w.Done(n)
	}
	if err != nil {
		return fmt.Errorf("remove from stream %q: %w", w.dead.name, err)
	}
	return nil
}
