// Package impatient opens transports for the tests that inject faults.
package impatient

import (
	"strings"
	"time"

	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
)

// Transport returns a transport with short timeouts, so that a fault is noticed in seconds. The
// session timeout is for Kafka, and 0 leaves the default.
func Transport(urls []string, namespace string, session time.Duration) (transport.Transport, error) {
	const connect = 2 * time.Second
	switch scheme, _, _ := strings.Cut(urls[0], ":"); scheme {
	case "amqp":
		return amqp.New(amqp.Config{URLs: urls, Namespace: namespace, ConnectTimeout: connect, Heartbeat: 2 * time.Second})
	case "nats":
		return nats.New(nats.Config{URLs: urls, Namespace: namespace, ConnectTimeout: connect, Heartbeat: time.Second, AckTimeout: 3 * time.Second})
	default:
		return kafka.New(kafka.Config{URLs: urls, Namespace: namespace, ConnectTimeout: connect, SessionTimeout: session})
	}
}
