package eventbus

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/lineage"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	defaultRequestTimeout = 30 * time.Second
	maxRequests           = 100_000 // waiting at once on one bus

	// errorHeader marks a reply as an error, and holds its text.
	errorHeader = "x-error"
)

var errNoReplies = fmt.Errorf("%w: this transport has no request/reply", ErrUnsupported)

// RemoteError is the error that a request's handler returned, as text.
type RemoteError struct {
	Topic string // of the request
	Text  string
}

// Error gives the topic and the text.
func (e *RemoteError) Error() string {
	return fmt.Sprintf("the handler of %s failed: %s", e.Topic, e.Text)
}

// Request sends m and waits for the first reply, until ctx ends or for 30 seconds if it has no deadline. The
// deadline travels with the request. A handler's error comes back as a [*RemoteError].
//
// A request passes through the publish middleware but is never buffered or sent again: during an outage it
// fails at once. [Function.Request] is the typed form.
func (b *Bus) Request(ctx context.Context, m *Message) (*Message, error) {
	if b.can.Replies == nil {
		return nil, errNoReplies
	}
	if err := m.Validate(); err != nil {
		return nil, err
	}
	ctx, cancel := withDefaultTimeout(ctx, defaultRequestTimeout)
	defer cancel()
	inbox, err := b.requests.inbox(ctx)
	if err != nil {
		return nil, event.NotSent(err)
	}
	m = newRequest(ctx, m, inbox.Address)
	replies, forget, err := b.requests.expect(m.CorrelationID)
	if err != nil {
		return nil, err
	}
	defer forget()
	if err := b.Publish(context.WithValue(ctx, requestKey{}, m.ReplyTo), m); err != nil {
		return nil, err
	}
	return b.awaitReply(ctx, m.Topic, inbox, replies)
}

func (b *Bus) awaitReply(ctx context.Context, topic string, inbox transport.ReplyBox, replies <-chan *Message) (*Message, error) {
	var stopping <-chan struct{}
	if d := DeliveryFrom(ctx); d.Group != "" || d.Ephemeral { // Close waits for this caller
		stopping = b.functions.stopping
	}
	for {
		select {
		case reply := <-replies:
			if text, failed := reply.Headers[errorHeader]; failed {
				return nil, &RemoteError{Topic: topic, Text: text}
			}
			return b.unpackReply(ctx, topic, reply)
		case <-stopping:
			if stopping = nil; matchRoute(b.functions.routes, topic).answers {
				return nil, fmt.Errorf("no reply to %s: the bus that serves it is %w", topic, ErrClosed)
			}
		case <-inbox.Open.Done():
			return nil, fmt.Errorf("no reply to %s: %w", topic, event.Unavailable(context.Cause(inbox.Open)))
		case <-ctx.Done():
			return nil, fmt.Errorf("no reply to %s: %w", topic, ctx.Err())
		}
	}
}

func (b *Bus) unpackReply(ctx context.Context, topic string, reply *Message) (*Message, error) {
	plain, err := packing.Unpack(ctx, b.cfg.Payload, reply)
	if err != nil {
		return nil, fmt.Errorf("unpack the reply to %s: %w", topic, err)
	}
	if packing.IsPrivate(plain) {
		concealMessage(ctx, plain)
	}
	return plain, nil
}

func newRequest(ctx context.Context, m *Message, replyTo string) *Message {
	m = m.Clone()
	if lineage.Inherit(m, DeliveryFrom(ctx).Message); m.CorrelationID != "" {
		if m.Headers == nil {
			m.Headers = map[string]string{}
		}
		m.Headers[lineage.FlowHeader] = m.CorrelationID
	}
	m.CorrelationID, m.ReplyTo = event.NewID(), replyTo
	if deadline, _ := ctx.Deadline(); m.ExpiresAt.IsZero() || deadline.Before(m.ExpiresAt) {
		m.ExpiresAt = deadline
	}
	return m
}

type requestKey struct{}

// bypassForRequests sends a request straight to the transport. In the buffer it could outlive its caller.
func bypassForRequests(t transport.Publisher) middleware.Publish {
	return func(buffered transport.Publisher) transport.Publisher {
		return transport.PublisherFunc(func(ctx context.Context, msgs ...*Message) error {
			replyTo, _ := ctx.Value(requestKey{}).(string)
			if replyTo == "" {
				return buffered.Publish(ctx, msgs...)
			}
			errs := make([]error, len(msgs))
			for i, m := range msgs { // middleware may have added events
				switch {
				case m.ReplyTo != replyTo:
					errs[i] = buffered.Publish(ctx, m)
				case ctx.Err() != nil:
					errs[i] = event.NotSent(ctx.Err())
				default:
					errs[i] = verdict.Excused(ctx, t.Publish(ctx, m))
				}
			}
			return transport.JoinOutcomes(errs)
		})
	}
}

// requests matches replies to the requests that wait for them.
type requests struct {
	replies transport.Replies

	opening *semaphore.Weighted
	current transport.ReplyBox // guarded by opening

	mu      sync.Mutex
	waiting map[string]chan<- *Message // by correlation ID
}

func (r *requests) inbox(ctx context.Context) (transport.ReplyBox, error) {
	if r.opening.Acquire(ctx, 1) != nil {
		return transport.ReplyBox{}, ctx.Err()
	}
	defer r.opening.Release(1)
	if r.current.Open == nil || r.current.Open.Err() != nil {
		inbox, err := r.replies.Listen(ctx, r.receive)
		if err != nil {
			return inbox, err
		}
		r.current = inbox
	}
	return r.current, nil
}

func (r *requests) expect(id string) (reply <-chan *Message, forget func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) >= maxRequests {
		return nil, nil, event.NotSent(fmt.Errorf("%w: %d requests are waiting already; make fewer at a time", ErrQuota, maxRequests))
	}
	replies := make(chan *Message, 1)
	r.waiting[id] = replies
	return replies, func() { r.take(id) }, nil
}

func (r *requests) take(id string) chan<- *Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiter := r.waiting[id]
	delete(r.waiting, id)
	return waiter
}

// receive drops a reply that is late, or is not the first.
func (r *requests) receive(reply *Message) {
	if waiter := r.take(reply.CorrelationID); waiter != nil {
		waiter <- reply
	}
}
