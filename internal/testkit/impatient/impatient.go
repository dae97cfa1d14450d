// Package impatient opens transports for the tests that inject faults.
package impatient

import (
	"time"

	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
	"github.com/holdfast/holdfast/transport/open"
)

// Config has short timeouts, so that a fault is noticed in seconds. The session timeout is for Kafka, and 0 leaves the default.
func Config(urls []string, namespace string, session time.Duration) open.Config {
	const connect = 2 * time.Second
	return open.Config{
		URLs: urls, Namespace: namespace,
		AMQP:  amqp.Config{ConnectTimeout: connect, Heartbeat: 2 * time.Second},
		NATS:  nats.Config{ConnectTimeout: connect, Heartbeat: time.Second, AckTimeout: 3 * time.Second},
		Kafka: kafka.Config{ConnectTimeout: connect, SessionTimeout: session},
	}
}

// Transport opens the transport of [Config].
func Transport(urls []string, namespace string, session time.Duration) (transport.Transport, error) {
	return open.New(Config(urls, namespace, session))
}
