package main

import (
	"errors"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
	"github.com/holdfast/holdfast/transport/open"
)

// brokerFlags is what the flags and the environment say of the broker.
type brokerFlags struct {
	URLs       []string
	Namespace  string
	SASL       string
	Queues     map[string]string // by group, the RabbitMQ queues that have names of their own
	QueueType  string
	AckTimeout time.Duration

	// ManagementURL may come from the environment, so other brokers than RabbitMQ ignore it.
	ManagementURL string

	// AdminOnly is for a command that only looks into groups and repairs them. It declares nothing.
	AdminOnly bool
}

// openBroker refuses a flag that is for another broker. It does no I/O, and its errors contain no password.
func openBroker(f brokerFlags) (transport.Transport, error) {
	switch broker := endpoint.BrokerOf(f.URLs); {
	case broker == endpoint.Unknown || broker == endpoint.Memory: // no other process could reach one in memory
		return nil, errors.New("the URL must start with " + endpoint.Schemes + ", to say which broker it is")
	case f.SASL != "" && broker != endpoint.Kafka:
		return nil, errors.New("a SASL mechanism is for kafka:// URLs only")
	case len(f.Queues) > 0 && broker != endpoint.RabbitMQ:
		return nil, errors.New("a queue's name is for amqp:// URLs only")
	case f.QueueType != "" && broker != endpoint.RabbitMQ:
		return nil, errors.New("a queue type is for amqp:// URLs only")
	case f.AckTimeout != 0 && broker == endpoint.Kafka:
		return nil, errors.New("an ack timeout is not for kafka:// URLs")
	}
	cfg := open.Config{
		URLs: f.URLs, Namespace: f.Namespace,
		AMQP: amqp.Config{
			Queues: map[string]amqp.Queue{}, QueueType: amqp.QueueType(strings.ToLower(f.QueueType)),
			AckTimeout: f.AckTimeout, ManagementURL: f.ManagementURL,
		},
		NATS:  nats.Config{AckTimeout: f.AckTimeout},
		Kafka: kafka.Config{SASL: kafka.Mechanism(f.SASL)},
	}
	for group, name := range f.Queues {
		cfg.AMQP.Queues[group] = amqp.Queue{Name: name}
	}
	if f.AdminOnly {
		cfg.AMQP.Topology = amqp.LeaveAlone // or connecting would declare the exchange
	}
	return open.New(cfg)
}
