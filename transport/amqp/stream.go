package amqp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// A stream keeps what has been read, and AMQP 0-9-1 keeps no reader's place in it. So a group on a stream has a position of
// its own. It also has the usual queue, for its retries and replays, which must not be added to the stream.

// offsetField is both the argument that says where to begin, and the header that says where a message is.
const offsetField = "x-stream-offset"

const (
	// A stream's last chunk is taken to be over after this much silence.
	chunkSilence = 250 * time.Millisecond

	// A stream that sends nothing is taken to be empty after the first of these, or if it says that it is not, the second.
	emptySilence, slowSilence = time.Second, 30 * time.Second
)

// recognise finds out whether g's queue is a stream, and refuses what the answer rules out.
func (g *group) recognise(ctx context.Context, s *session) error {
	stream, name := false, g.queue(s, 0)
	if g.settings.Existing {
		var err error
		if stream, err = s.isStream(ctx, name); err != nil {
			return err
		}
	}
	switch {
	case !stream && g.settings.Type == Stream:
		return fmt.Errorf("%w: the Type of Queues[%q] is %q, but %q is a classic or quorum queue", transport.ErrPermanent, g.Group, Stream, name)
	case !stream && !g.Start.IsZero():
		return fmt.Errorf("%w: Start is set, but %q is no stream, so it keeps no history; leave Start unset", transport.ErrUnsupported, name)
	case !stream:
		return nil
	case g.ReadOnly:
		return fmt.Errorf("%w: ReadOnly is set, but %q is a stream, and a group's position in it has to be written to %q", transport.ErrUnsupported, name, g.position())
	}
	g.stream, g.settings = name, Queue{Type: g.cfg.QueueType}
	return nil
}

// isStream asks for a consumer with an offset, which every other type of queue refuses before it delivers anything.
func (l *link) isStream(ctx context.Context, queue string) (bool, error) {
	err := l.declare(ctx, func(ch *amqp091.Channel) error {
		deliveries, err := consumeStream(ch, queue, "", 1, "next")
		if err == nil {
			go discard(deliveries)
		}
		return err
	})
	switch {
	case err == nil:
		return true, nil
	case refusedWith(err, amqp091.PreconditionFailed) && strings.Contains(err.Error(), "'"+offsetField+"'"):
		return false, nil
	case isMissing(err):
		reply, _ := errors.AsType[*amqp091.Error](err)
		return false, object{queueObject, queue}.check().explain(reply)
	}
	return false, fmt.Errorf("queue %q: %w", queue, err)
}

func consumeStream(ch *amqp091.Channel, stream, tag string, prefetch int, from any) (<-chan amqp091.Delivery, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return ch.Consume(stream, tag, false, false, false, false, amqp091.Table{offsetField: from})
}

// streamEnd returns the offset of the next message. AMQP cannot ask for it, so it reads the last chunk. If it stops too
// soon, the group begins a little early.
func (v *visit) streamEnd(ctx context.Context, stream string) (next int64, err error) {
	q, err := v.look(ctx, stream)
	if err != nil {
		return 0, err
	}
	var deliveries <-chan amqp091.Delivery
	ch, err := v.link.channel(ctx, func(ch *amqp091.Channel) (err error) {
		deliveries, err = consumeStream(ch, stream, "", 64, "last")
		return err
	})
	if err != nil {
		return 0, err
	}
	defer func() {
		go discard(deliveries)
		go func() { _ = ch.Close() }()
	}()
	silence := emptySilence
	if q.Messages > 0 {
		silence = slowSilence
	}
	var enough <-chan time.Time // of a stream that is never silent
	for {
		select {
		case d, open := <-deliveries:
			if !open {
				return 0, event.Unavailable(fmt.Errorf("lost the channel that read the end of %q", stream))
			}
			if _ = d.Ack(false); enough == nil {
				enough = time.After(emptySilence)
			}
			next, silence = number(d.Headers[offsetField])+1, chunkSilence
		case <-time.After(silence):
			return next, nil
		case <-enough:
			return next, nil
		case <-ctx.Done():
			return 0, event.Interrupted(ctx)
		}
	}
}

// origin returns the position that c's group would begin at if it were new.
func (c *consumer) origin(ctx context.Context, s *session) (position, error) {
	switch start := c.group.Start; {
	case start.Oldest:
		return position{}, nil
	case !start.At.IsZero():
		return position{At: max(start.At.Unix(), 0)}, nil
	}
	v := &visit{session: s, link: s.declaringLink()}
	defer v.leave()
	next, err := v.streamEnd(ctx, c.group.stream)
	return position{Next: next}, err
}
