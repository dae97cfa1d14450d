package amqp

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
)

// The registry is one queue. A member only adds a message to it. Whoever reads it takes all that it has, under a lock,
// and puts back one message in their place. The new one is confirmed before the old ones go, so a crash loses nothing.

// maxRegistryMessages bounds the queue for an account that may add to it, but not read it.
const maxRegistryMessages = 10_000

func (c *Config) registry() string { return c.Namespace + ".registry" }

// declareRegistry takes the queue as it is if a program with another QueueType has made it. It does not ask the Topology.
func (s *session) declareRegistry(ctx context.Context, l *link) error {
	b := &builder{mode: Declare}
	b.queue(s.t.cfg.registry(), s.t.cfg.QueueType, amqp091.Table{"x-max-length": int32(maxRegistryMessages), "x-overflow": "reject-publish"})
	err := s.apply(ctx, l, b.steps)
	if refusedWith(err, amqp091.PreconditionFailed) {
		if there, _ := l.has(ctx, b.steps[0].object); there {
			return nil
		}
	}
	return err
}

// addToRegistry returns once the broker has c.
func (s *session) addToRegistry(ctx context.Context, c *catalog) error {
	p, err := c.encode()
	if err = cmp.Or(err, s.accepting()); err != nil {
		return err
	}
	p.MessageId = rand.Text()
	ctx, cancel := s.unlessBlocked(ctx)
	defer cancel()
	if err = s.copies.sendOne(ctx, outgoing{key: s.t.cfg.registry(), mustRoute: true, Publishing: p}); err != nil {
		return fmt.Errorf("write to %q: %w", s.t.cfg.registry(), cmp.Or(refusal(err), s.accepting(), err))
	}
	return nil
}

// unlessBlocked returns a context for a publish that is not worth waiting out an alarm for.
func (s *session) unlessBlocked(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := progress.WithTimeout(ctx, declareTimeout)
	go func() {
		for pace.Sleep(ctx, settledPoll) {
			if s.accepting() != nil {
				cancel()
			}
		}
	}()
	return ctx, cancel
}

// readCatalog makes no registry. Without one, the catalog is empty.
func (s *session) readCatalog(ctx context.Context) (*catalog, error) { return s.consult(ctx, nil) }

// changeCatalog stores what edit makes of the catalog. It may call edit after it has returned ctx's error.
func (s *session) changeCatalog(ctx context.Context, edit func(*catalog)) error {
	_, err := s.consult(ctx, edit)
	return err
}

func (s *session) consult(ctx context.Context, edit func(*catalog)) (*catalog, error) {
	l, err := s.consumingLink(ctx)
	if err != nil {
		return nil, err
	}
	if s.consulting.Acquire(ctx, 1) != nil { // the broker's lock does not keep a connection from itself
		return nil, event.Interrupted(ctx)
	}
	found := newCatalog()
	if err := await(ctx, func() error {
		defer s.consulting.Release(1)
		switch there, err := l.has(ctx, object{queueObject, s.t.cfg.registry()}); {
		case err != nil, !there && edit == nil:
			return err
		case !there:
			if err := s.declareRegistry(ctx, l); err != nil {
				return err
			}
		}
		return l.locked(ctx, s.t.cfg.registry()+".lock", func() error {
			return l.declare(s.ctx, func(ch *amqp091.Channel) error { return s.rewrite(ctx, ch, found, edit) })
		})
	}); err != nil {
		return nil, fmt.Errorf("the registry %q: %w", s.t.cfg.registry(), err)
	}
	return found, nil
}

// rewrite merges the registry's messages into found. It replaces them if there is an edit, if there are several, or
// before a policy's delivery limit could drop the only one.
func (s *session) rewrite(ctx context.Context, ch *amqp091.Channel, found *catalog, edit func(*catalog)) error {
	var merged []uint64
	taken, worn := 0, false
	defer func() { s.returnRegistry(ch, taken) }()
	for more := true; more && taken < maxRegistryMessages; {
		d, ok, err := ch.Get(s.t.cfg.registry(), false)
		if err != nil {
			return err
		} else if !ok {
			break
		}
		taken, more, worn = taken+1, d.MessageCount > 0, worn || count(d.Headers[returnsHeader])+count(d.Headers["x-acquired-count"]) > 0
		if d.Type != catalogType { // a later release's
			continue
		}
		if part, err := decodeCatalog(d.Body); err == nil {
			found.merge(part)
		} else {
			s.t.hub.Notice(fmt.Sprintf("a message in %q cannot be read, and is dropped: %v", s.t.cfg.registry(), err))
		}
		merged = append(merged, d.DeliveryTag)
	}
	found.settle()
	switch {
	case ctx.Err() != nil:
		return event.Interrupted(ctx)
	case edit != nil:
		edit(found)
	case len(merged) == 0, len(merged) == 1 && !worn:
		return nil
	}
	if err := s.addToRegistry(s.ctx, found); err != nil {
		if edit == nil { // the reader has what it came for
			return nil
		}
		return err
	}
	if taken > 0 && len(merged) == taken { // as one command, which closing the channel cannot cut short
		taken = 0
		return ch.Ack(merged[len(merged)-1], true)
	}
	for _, tag := range merged {
		if err := ch.Ack(tag, false); err != nil {
			return err
		}
		taken--
	}
	return nil
}

// returnRegistry gives back the n messages that ch still holds, and waits until the next reader would find them.
func (s *session) returnRegistry(ch *amqp091.Channel, n int) {
	if n == 0 || ch.Nack(0, true, true) != nil {
		return
	}
	for began := time.Now(); time.Since(began) < returnPatience; pace.Sleep(s.ctx, time.Millisecond) {
		if q, err := ch.QueueDeclarePassive(s.t.cfg.registry(), true, false, false, false, nil); err != nil || q.Messages >= n {
			return
		}
	}
}
