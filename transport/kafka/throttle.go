package kafka

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// throttles holds the pauses that brokers have asked for. A broker answers a client that is over its
// quota at once, names a pause, and reads nothing from that connection until it is over. Requests wait
// here meanwhile, where a caller that gives up knows that they were not sent.
type throttles struct {
	mu    sync.Mutex
	until map[quota]time.Time
}

// quota is one kind of request to one broker. Heartbeats must not wait for the pause that a fetch earned.
type quota struct {
	addr string
	api  protocol.ApiKey
}

// note returns when the pause in an answer ends, or zero if it has none.
func (t *throttles) note(addr string, answer protocol.Message) time.Time {
	var pause int32
	switch a := answer.(type) {
	case *produce.Response:
		pause = a.ThrottleTimeMs
	case *fetchAnswer:
		pause = a.ThrottleTimeMs
	case *createtopics.Response:
		pause = a.ThrottleTimeMs
	}
	if pause <= 0 {
		return time.Time{}
	}
	now := time.Now()
	q, end := quota{addr, answer.ApiKey()}, now.Add(time.Duration(pause)*time.Millisecond)
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.until, func(_ quota, end time.Time) bool { return end.Before(now) })
	if end.After(t.until[q]) {
		t.until[q] = end
	}
	return end
}

// await reports whether the pause for a request, if there is one, ended before ctx and the session did.
func (t *throttles) await(ctx context.Context, s *session, addr string, api protocol.ApiKey) bool {
	t.mu.Lock()
	end, paused := t.until[quota{addr, api}]
	t.mu.Unlock()
	if !paused || time.Now().After(end) {
		return true
	}
	ctx, release := s.bound(ctx)
	defer release()
	return pace.Sleep(ctx, time.Until(end))
}
