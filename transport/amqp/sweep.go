package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// copyBytes is how much a sweep gathers to replay before it waits for the broker's confirms.
const copyBytes = 8 << 20

// sweep gives each dead letter of a reading its fate.
type sweep struct {
	*reading
	transport.Sweep
	stopped bool              // Decide wants no more
	refused error             // why some dead letter cannot be replayed; the others go on
	queues  map[string]string // where the dead letters of each queue go back to

	done    []uint64 // the tags of those that are to leave the page being settled
	copies  []outgoing
	origins []uint64 // the tag of each copy
	copied  int      // their bytes
}

func (a admin) Sweep(ctx context.Context, request transport.Sweep) error {
	r, err := a.takeTurn(ctx, request.Group)
	if err != nil {
		return err
	}
	defer r.close(ctx)
	s := &sweep{reading: r, Sweep: request, queues: map[string]string{}}
	for p := r.newest(); p != nil; p = r.newest() {
		err := s.settle(ctx, p)
		if err == nil && !s.stopped {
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

// settle decides the fates of a page's dead letters as they arrive, and sends the replays.
func (s *sweep) settle(ctx context.Context, p *page) error {
	for !s.stopped {
		letter, err := p.next(ctx)
		if letter == nil {
			return cmp.Or(err, s.sendCopies(ctx))
		}
		if err := s.decide(ctx, letter); err != nil {
			return err
		}
	}
	return s.sendCopies(ctx)
}

func (s *sweep) decide(ctx context.Context, letter *parcel) error {
	d := s.cfg.readDead(letter.raw)
	fate, more := s.Decide(d.show())
	switch s.stopped = !more; fate {
	case transport.Remove:
		s.done = append(s.done, d.raw.DeliveryTag)
	case transport.Replay:
		out, err := s.address(ctx, &d)
		if errors.Is(err, errUncopyable) {
			s.refused = fmt.Errorf("%w: event %q stays in the dead letters: %w", transport.ErrPermanent, d.raw.MessageId, err)
			return nil
		} else if err != nil {
			return err
		}
		s.copies, s.origins = append(s.copies, out), append(s.origins, d.raw.DeliveryTag)
		if s.copied += letter.size; s.copied >= copyBytes {
			return s.sendCopies(ctx)
		}
	}
	return nil
}

func (s *sweep) sendCopies(ctx context.Context) (unsent error) {
	for i, err := range s.send(ctx, s.copies) {
		if err == nil {
			s.done = append(s.done, s.origins[i])
		} else if unsent == nil {
			unsent = fmt.Errorf("replay event %q to %q: %w", s.copies[i].MessageId, s.copies[i].key, err)
		}
	}
	s.copies, s.origins, s.copied = nil, nil, 0
	return unsent
}

// address sends a dead letter back to the queue that it died in, which is its partition in an ordered group.
func (s *sweep) address(ctx context.Context, d *deadLetter) (outgoing, error) {
	out := outgoing{key: s.queues[d.queue], mustRoute: true, Publishing: d.replay()}
	if !s.session.canCopy(out.Publishing) {
		return out, errUncopyable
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
		switch kind, owner, _ := strings.Cut(rest, "."); kind {
		case "partition":
			_, owner, _ = strings.Cut(owner, ".")
			return owner == s.Group
		case "group", "dead":
			return queue == s.queue(s.session, 0)
		}
	}
	return s.settings.Name == "" || queue == s.settings.Name
}

func (s *sweep) send(ctx context.Context, copies []outgoing) []error {
	if len(copies) == 0 {
		return nil
	}
	l, err := s.session.copies.get(ctx)
	if err = cmp.Or(s.session.accepting(), err); err != nil {
		return transport.Outcomes(err, len(copies))
	}
	errs := make([]error, len(copies))
	l.send(ctx, copies, errs)
	return errs
}

func (s *sweep) acknowledge(ctx context.Context, p *page) error {
	tags := s.done
	if s.done = nil; len(tags) == 0 {
		return nil
	}
	if err := s.step(ctx, func() error { return p.remove(tags) }); err != nil {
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
