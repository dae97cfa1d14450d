package amqp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxServiceChecks = 8 // at once, each on a channel
	servicePause     = time.Second

	// RabbitMQ 4 waits a minute for a queue whose node is down, and keeps the channel busy meanwhile. So the
	// first check takes a short silence for an answer, and later ones wait with the broker.
	answerTime     = time.Second
	brokerPatience = 2 * time.Minute
)

// holdIfOutOfService makes an outage of the nacks in errs, if a classic queue's node is down. Such a queue nacks
// just as a full one does. A nack names no queue and AMQP lists none, so it asks those that it knows of.
func (s *session) holdIfOutOfService(ctx context.Context, msgs []*transport.Message, errs []error) {
	nacked := resendable(msgs, errs)
	if len(nacked) == 0 {
		return
	}
	topics := map[string]bool{}
	for _, i := range nacked {
		topics[msgs[i].Topic] = true
	}
	outage := s.explainNack(ctx, topics)
	if outage == nil {
		return
	}
	for _, i := range nacked {
		errs[i] = window.UnlessOvertaken(event.MayArrive(outage), errNacked)
	}
}

// inService is the queues that last answered a check, and when that began.
type inService struct {
	queues []string
	at     time.Time
}

// explainNack returns the outage that explains a nack of these topics, or nil. The calls that wait meanwhile share
// its answer.
func (s *session) explainNack(ctx context.Context, topics map[string]bool) error {
	nacked := time.Now()
	if s.inquiring.Acquire(ctx, 1) != nil {
		return event.Interrupted(ctx)
	}
	defer s.inquiring.Release(1)
	queues := s.classicQueuesFor(slices.Collect(maps.Keys(topics)))
	if s.inService.at.After(nacked) && slices.Equal(s.inService.queues, queues) {
		return nil
	}
	if outage := s.gates.failure(topics); outage != nil {
		return outage
	}
	began := time.Now()
	outage := s.outOfService(ctx, queues, answerTime)
	if outage == nil {
		s.inService = inService{queues, began}
		return nil
	}
	// Until the queue is back, each try would give the topic's other groups one more copy.
	held := s.gates.add(func(topic string) bool { return topics[topic] })
	held.settle(outage)
	s.t.hub.Problem(outage)
	go func() {
		for outage := outage; outage != nil && pace.Sleep(s.ctx, servicePause); {
			outage = s.outOfService(s.ctx, queues, brokerPatience)
			held.settle(outage)
		}
	}()
	return outage
}

// classicQueuesFor names the queues whose loss may explain a nack. The orphans' queue stands for those of other
// programs: it is on the node where the namespace's first group was made.
func (s *session) classicQueuesFor(topics []string) []string {
	cfg := &s.t.cfg
	queues := []string{cfg.orphans()}
	for name, settings := range cfg.Queues {
		if settings.Type == Classic {
			g := group{Subscription: transport.Subscription{Group: name}, cfg: cfg, settings: settings}
			queues = append(queues, g.queue(s, 0))
		}
	}
	for _, c := range s.t.consumers.All() {
		if g := c.group; !g.Ephemeral && g.settings.Type == Classic && slices.ContainsFunc(topics, g.wants) {
			queues = append(queues, g.queue(s, 0))
		}
	}
	slices.Sort(queues)
	return slices.Compact(queues)
}

// outOfService returns ErrUnavailable if one of queues exists and does not answer in time, or if the broker does not.
func (s *session) outOfService(ctx context.Context, queues []string, patience time.Duration) error {
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(maxServiceChecks)
	for _, name := range queues {
		checks.Go(func() error {
			if err := s.ask(ctx, name, patience); errors.Is(err, transport.ErrUnavailable) && !isMissing(err) {
				return event.Unavailable(fmt.Errorf("a queue did not store the message, and %q is out of service, as when its node is down", name))
			}
			return nil
		})
	}
	return checks.Wait()
}

// ask waits for a queue's own answer to a passive declare, for patience more than the link takes.
func (s *session) ask(ctx context.Context, queue string, patience time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	began := time.Now()
	return s.publishing.declare(ctx, func(ch *amqp091.Channel) error {
		silence := time.AfterFunc(patience+time.Since(began), cancel)
		defer silence.Stop()
		return object{queueObject, queue}.check().send(ch, false)
	})
}
