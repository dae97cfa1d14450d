package nats

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// carry moves what is stored under the names of a group's old consumers to those of its new ones. Each message is
// deleted only after its copy is confirmed.
func (s *session) carry(ctx context.Context, p *plan) error {
	before, after := p.names()
	for _, partition := range partitionNames(before, p.Was) {
		if err := s.carryReplays(ctx, p, partition); err != nil {
			return err
		}
		if err := s.carryRetries(ctx, p, partition); err != nil {
			return fmt.Errorf("the retry records of consumer %q: %w", partition, err)
		}
	}
	if before == after {
		return nil
	}
	if err := s.carryDead(ctx, before, after); err != nil {
		return err
	}
	old := &visit{s: s, name: before}
	if paused, err := old.isPaused(ctx); err != nil || !paused {
		return err
	}
	if err := (&visit{s: s, name: after}).mark(ctx); err != nil {
		return err
	}
	return old.unmark(ctx)
}

func (s *session) carryReplays(ctx context.Context, p *plan, partition string) error {
	n := s.t.names
	_, after := p.names()
	return s.each(ctx, n.events(), n.replaySubject(partition), func(stored *jetstream.RawStreamMsg) error {
		dead := (*letter)(stored).open()
		target := partitionName(after, partitionOf(dead.Message.Key, max(p.Partitions, 1)))
		if target == partition {
			return nil
		}
		out := &natsgo.Msg{Subject: n.replaySubject(target), Header: inert(stored.Header), Data: stored.Data}
		sequence, err := s.store(ctx, out)
		if err == nil {
			var moved *jetstream.RawStreamMsg
			if moved, err = s.get(ctx, n.events(), messageQuery{From: sequence}); err == nil {
				err = s.moveRecord(ctx, n.retryPrefix(partition)+place(stored.Time, stored.Sequence), n.retryPrefix(target)+place(moved.Time, sequence))
			}
		} else if errors.Is(err, transport.ErrQuota) { // the stream may have no room until this group consumes again
			out.Subject = n.deadSubject(after)
			cloudevent.EncodeCopy(dead.Message.Topic, transport.Settlement{Cause: "its replay found the stream full during a reshape", Action: transport.DeadLetter}, out.Header.Set)
			_, err = s.store(ctx, out)
		}
		if err == nil {
			_ = s.deleteMessage(ctx, n.events(), stored.Sequence) // failing this, it goes with the keeper, or comes twice
		}
		return err
	})
}

func (s *session) carryRetries(ctx context.Context, p *plan, partition string) error {
	n := s.t.names
	records, err := s.countSubjects(ctx, n.state(), n.retryPrefix(partition)+"*")
	if err != nil {
		return err
	}
	_, after := p.names()
	return forAll(slices.Collect(maps.Keys(records)), func(subject string) error {
		place, target := strings.TrimPrefix(subject, n.retryPrefix(partition)), after
		if p.Partitions > 1 {
			var err error
			if target, err = s.partitionAt(ctx, p, place); err != nil {
				return err
			}
		}
		return s.moveRecord(ctx, subject, n.retryPrefix(target)+place)
	})
}

// partitionAt returns the new partition of the event at a place. The record of one that is gone expires in the first.
func (s *session) partitionAt(ctx context.Context, p *plan, place string) (string, error) {
	_, after := p.names()
	_, digits, _ := strings.Cut(place, "-")
	sequence, _ := strconv.ParseUint(digits, 10, 64)
	stored, err := s.get(ctx, s.t.names.events(), messageQuery{From: max(sequence, 1)})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return after, nil
	}
	if err != nil {
		return "", err
	}
	if owner, isReplay := strings.CutPrefix(stored.Subject, s.t.names.replaySubject("")); isReplay && isPartitionOf(after, owner) {
		return owner, nil
	}
	word, _, _ := strings.Cut(strings.TrimPrefix(stored.Subject, s.t.names.namespace+".k"), ".")
	slot, _ := strconv.Atoi(word) // the plain slot belongs to the first partition
	return partitionName(after, slot%p.Partitions), nil
}

// moveRecord gives a retry record another subject, if there is one.
func (s *session) moveRecord(ctx context.Context, from, to string) error {
	if from == to {
		return nil
	}
	stored, err := s.lookUp(ctx, from)
	if stored == nil {
		return err
	}
	if _, err := s.store(ctx, &natsgo.Msg{Subject: to, Data: stored.Data}); err != nil {
		return err
	}
	return s.deleteMessage(ctx, s.t.names.state(), stored.Sequence)
}

// carryDead moves one dead letter at a time. That keeps their order, needs room for only one more, and leaves at most
// one in both places if it is cut short.
func (s *session) carryDead(ctx context.Context, before, after string) error {
	stream, subject := s.t.names.dead(), s.t.names.deadSubject(after)
	last, err := s.get(ctx, stream, messageQuery{LastOn: subject})
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return fmt.Errorf("read stream %q: %w", stream, err)
	}
	return s.each(ctx, stream, s.t.names.deadSubject(before), func(stored *jetstream.RawStreamMsg) error {
		out := &natsgo.Msg{Subject: subject, Header: inert(stored.Header), Data: stored.Data}
		moved := last != nil && bytes.Equal(last.Data, out.Data) && maps.EqualFunc(last.Header, out.Header, slices.Equal)
		if last = nil; !moved {
			if _, err := s.store(ctx, out); err != nil {
				return err
			}
		}
		return s.deleteMessage(ctx, stream, stored.Sequence)
	})
}
