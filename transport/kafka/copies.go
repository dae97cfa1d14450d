package kafka

import (
	"context"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/core/event"
)

// copier sends the retries and dead letters that wait for one topic together, where a request for each
// would hold a whole group to the pace of round trips. The prefetch bounds those that wait.
type copier struct {
	mu      sync.Mutex
	waiting map[string][]*pendingCopy // has an entry while the topic has a sender
}

type pendingCopy struct {
	outgoing
	err  error
	sent chan struct{}
}

// storeCopy sends r to a partition, or to its key's if index is nil. If ctx ends first, r may still arrive.
func (s *session) storeCopy(ctx context.Context, to topicSpec, index *int32, r record) error {
	p, q := &pendingCopy{sent: make(chan struct{})}, &s.copier
	p.outgoing = outgoing{encoded: r.encode(), to: to, index: index, outcome: &p.err}
	if ctx.Err() != nil {
		return event.NotSent(event.Interrupted(ctx))
	}
	if !s.enter() {
		return event.NotSent(context.Cause(s.ctx))
	}
	q.mu.Lock()
	queue, running := q.waiting[to.name]
	q.waiting[to.name] = append(queue, p)
	if !running {
		s.workers.Go(func() { s.sendCopies(to.name) })
	}
	q.mu.Unlock()
	s.workers.Done()

	s.followProducing(ctx)
	select {
	case <-p.sent:
		return p.err
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiting[to.name], p); i >= 0 {
		q.waiting[to.name] = slices.Delete(q.waiting[to.name], i, i+1)
	}
	return event.Interrupted(ctx)
}

func (s *session) sendCopies(topic string) {
	for taken := s.copier.take(topic); len(taken) > 0; taken = s.copier.take(topic) {
		all := make([]*outgoing, len(taken))
		for i, p := range taken {
			all[i] = &p.outgoing
		}
		s.send(s.ctx, all)
		for _, p := range taken {
			close(p.sent)
		}
	}
}

// take returns all that wait for a topic. If there are none, its sender must stop.
func (q *copier) take(topic string) []*pendingCopy {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.waiting[topic]
	if q.waiting[topic] = nil; len(taken) == 0 {
		delete(q.waiting, topic)
	}
	return taken
}
