package amqp

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// DecodeDead reads a message from a dead-letter queue.
func DecodeDead(d *amqp091.Delivery) transport.Dead {
	return transport.Dead{
		Message: decode(d, text(d.Headers[topicHeader])), Cause: text(d.Headers[causeHeader]),
		Attempts: count(d.Headers[attemptsHeader]), Time: moment(d.Headers[deadAtHeader]),
	}
}

// The pattern algebra, for property tests.
var (
	Covers  = covers
	Overlap = overlap
)

// The registry's bounds.
const (
	ReshapeStages = len(stages)
	TidyAt        = tidyAt
)

func catalogOf(t *testing.T, tr *Transport) *catalog {
	t.Helper()
	s, err := tr.loop.Connect(t.Context())
	check.OK(t, err)
	c, err := s.readCatalog(t.Context())
	check.OK(t, err)
	return c
}

// StageOf is how many stages of a group's change are done, or -1 if none is under way.
func StageOf(t *testing.T, tr *Transport, group string) int {
	t.Helper()
	if c := catalogOf(t, tr).group(group).Change; c != nil {
		return c.Stage
	}
	return -1
}

// AliveQueues names the queue of each member that the registry has, dead or alive.
func AliveQueues(t *testing.T, tr *Transport) (names []string) {
	t.Helper()
	for _, m := range catalogOf(t, tr).Members {
		names = append(names, m.Alive)
	}
	return names
}

// Text is how a handler sees a header's value.
var Text = text
