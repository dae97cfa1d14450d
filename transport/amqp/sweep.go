package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/sweeping"
	"github.com/holdfast/holdfast/transport"
)

// sweep gives each dead letter of a reading its fate.
type sweep struct {
	*reading
	transport.Sweep
	refused error             // why some dead letter cannot be replayed; the others go on
	queues  map[string]string // where the dead letters of each queue go back to

	done    []uint64 // the tags of those that are to leave the page being settled
	copies  []outgoing
	origins []uint64 // the tag of each copy
}

func (a admin) Sweep(ctx context.Context, request transport.Sweep) error {
	r, err := a.takeTurn(ctx, request.Group)
	if err != nil {
		return err
	}
	defer r.close(ctx)
	s := &sweep{reading: r, Sweep: request, queues: map[string]string{}}
	for p := r.newest(); p != nil; p = r.newest() {
		more, err := sweeping.Run(ctx, request, func() (*sweeping.Letter, error) { return s.next(ctx, p) }, s.sendCopies)
		if err == nil && more {
			err = r.step(ctx, r.turnPage) // first, so that the queue is never without a consumer of this sweep
		}
		if err = cmp.Or(s.acknowledge(ctx, p), err); err != nil {
			return err
		}
		if p == r.newest() {
			break
		}
	}
	return s.refused
}

// next waits for the page's next dead letter.
func (s *sweep) next(ctx context.Context, p *page) (*sweeping.Letter, error) {
	letter, err := p.next(ctx)
	if letter == nil {
		return nil, err
	}
	d := s.cfg.readDead(letter.raw)
	return &sweeping.Letter{Dead: d.show(), Size: letter.size, Note: func(fate transport.Fate) error { p.changed = true; return s.note(ctx, &d, fate) }}, nil
}

func (s *sweep) note(ctx context.Context, d *deadLetter, fate transport.Fate) error {
	if fate == transport.Remove {
		s.done = append(s.done, d.raw.DeliveryTag)
		return nil
	}
	out, err := s.address(ctx, d)
	if errors.Is(err, errUncopyable) {
		s.refused = fmt.Errorf("%w: event %q stays in the dead letters: %w", transport.ErrPermanent, d.raw.MessageId, err)
		return nil
	}
	if err == nil {
		s.copies, s.origins = append(s.copies, out), append(s.origins, d.raw.DeliveryTag)
	}
	return err
}

func (s *sweep) sendCopies(ctx context.Context) (unsent error) {
	for i, err := range s.session.sendCopies(ctx, s.copies) {
		if err == nil {
			s.done = append(s.done, s.origins[i])
		} else if unsent == nil {
			unsent = fmt.Errorf("replay event %q to %q: %w", s.copies[i].MessageId, s.copies[i].key, cmp.Or(refusal(err), err))
		}
	}
	s.copies, s.origins = nil, nil
	return unsent
}

// address sends a dead letter back to its key's partition, or else to the queue that it died in.
func (s *sweep) address(ctx context.Context, d *deadLetter) (outgoing, error) {
	out := outgoing{key: s.queues[d.queue], mustRoute: true, Publishing: d.replay()}
	if !s.session.canCopy(out.Publishing) {
		return out, errUncopyable
	}
	if s.Partitions == 0 {
		var err error
		if s.Partitions, err = s.countPartitions(ctx); err != nil {
			return out, err
		}
		if err := s.leaveStream(ctx); err != nil {
			return out, err
		}
	}
	if partition := partitionOf(d.raw.Headers, s.Partitions); partition > 0 {
		out.key = s.queue(s.session, partition)
	}
	if out.key != "" {
		return out, nil
	}
	out.key = s.queue(s.session, 0)
	if s.mayRead(d.queue) {
		if _, err := s.look(ctx, d.queue); err == nil {
			out.key = d.queue
		} else if !errors.Is(err, errNoQueue) {
			return out, err
		}
	}
	if len(s.queues) < maxDeclared {
		s.queues[d.queue] = out.key
	}
	return out, nil
}

// mayRead reports whether the group may be the one that reads a queue. Somebody may have moved a dead letter
// here from another group, and an operator may not know that the group's queue has a name of its own.
func (s *sweep) mayRead(queue string) bool {
	if queue == "" || len(queue) > maxShortString {
		return false
	}
	if rest, ours := strings.CutPrefix(queue, s.cfg.Namespace+"."); ours {
		switch kind, _, _ := strings.Cut(rest, "."); kind {
		case "group", "partition", "dead", "before", "holding", "earlier":
			return queue == s.queue(s.session, 0)
		}
	}
	return s.settings.Name == "" || queue == s.settings.Name
}

func (s *session) sendCopies(ctx context.Context, copies []outgoing) []error {
	if len(copies) == 0 {
		return nil
	}
	l, err := s.copies.get(ctx)
	if err = cmp.Or(s.accepting(), err); err != nil {
		return transport.Outcomes(err, len(copies))
	}
	errs := make([]error, len(copies))
	l.send(ctx, nil, copies, errs)
	return errs
}

func (s *sweep) acknowledge(ctx context.Context, p *page) error {
	tags := s.done
	if s.done = nil; len(tags) == 0 {
		return nil
	}
	if err := s.step(ctx, func() error {
		err := p.remove(tags)
		if err == nil {
			s.total.Add(-int64(len(tags)))
		}
		return err
	}); err != nil {
		return err
	}
	if s.Done != nil {
		s.Done(len(tags))
	}
	return nil
}

// await runs a call into the client, which ignores contexts, and waits for it no longer than ctx lasts.
func await(ctx context.Context, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return event.Interrupted(ctx)
	}
}
