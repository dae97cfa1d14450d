package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/initproducerid"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// denialMemory is how long to go without idempotence before asking for it again.
const denialMemory = time.Minute

// identity is a producer ID, under which a broker stores each numbered batch once and in order.
type identity struct {
	producer int64 // -1 if the broker gave none
	epoch    int16
	cluster  string
	denial   error // why it gave none
	since    time.Time

	// spent is set when some partition's numbering cannot go on. New batches then need a new identity.
	spent atomic.Bool
}

func (id *identity) idempotent() bool { return id.producer >= 0 }

func (id *identity) current() bool {
	if id != nil && !id.idempotent() && time.Since(id.since) > denialMemory {
		id.spent.Store(true)
	}
	return id != nil && !id.spent.Load()
}

// identify returns the identity for new batches.
func (s *session) identify(ctx context.Context) (*identity, error) {
	if id := s.identity.Load(); id.current() {
		return id, nil
	}
	if s.identifying.Acquire(ctx, 1) != nil {
		return nil, event.Interrupted(ctx)
	}
	defer s.identifying.Release(1)
	if id := s.identity.Load(); id.current() {
		return id, nil
	}
	answer, err := call[*initproducerid.Response](ctx, s, s.contactAddr(), &initproducerid.Request{TransactionTimeoutMs: -1})
	if err == nil {
		err = refusal(answer.ErrorCode, "")
	}
	id := s.anonymous(err)
	switch {
	case err == nil:
		id.producer, id.epoch = answer.ProducerID, answer.ProducerEpoch
		s.t.producer.denied.Store(false)
	case !errors.Is(err, transport.ErrPermanent):
		return nil, fmt.Errorf("get a producer ID: %w", err)
	}
	s.t.producer.disinherit(id)
	s.identity.Store(id)
	return id, nil
}

func (s *session) anonymous(denial error) *identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &identity{producer: -1, cluster: s.cluster, denial: denial, since: time.Now()}
}

// disinherit forgets what was sent to a cluster that has since been replaced or emptied, which shows in its
// ID or in a producer ID that it gives out again. A batch from before would pass for one of a new producer.
func (p *producer) disinherit(fresh *identity) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.streams, func(_ partition, st *stream) bool {
		replaced := st.from != nil && (st.from.cluster != fresh.cluster || fresh.idempotent() && st.from.producer == fresh.producer)
		return replaced && st.airborne == 0 && len(st.waiting) == 0
	})
}

// noteDenial acts on what a batch's outcome says of the right to idempotence.
func (s *session) noteDenial(id *identity, outcome error) {
	switch {
	case id.idempotent():
		if hasCode(outcome, kafkago.ClusterAuthorizationFailed) { // another broker might go on giving out IDs
			s.identity.CompareAndSwap(id, s.anonymous(outcome))
		}
	case errors.Is(outcome, event.ErrDenied): // an account that may write no topic gets both rights with one ACL
		id.spent.Store(true)
	case outcome == nil && !s.t.producer.denied.Swap(true):
		s.t.hub.Notice("Kafka denies this account an idempotent producer, so a batch whose answer is lost may be stored twice; " +
			"before Kafka 2.8 that needs the right IdempotentWrite on the cluster: " + id.denial.Error())
	}
}
