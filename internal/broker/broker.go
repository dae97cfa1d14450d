// Package broker picks a transport by the scheme of its URLs. It links every broker's client, so it
// is for the command and the examples, and not for the library.
package broker

import (
	"errors"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
)

// Config is the settings that all brokers share.
type Config struct {
	// URLs are tried in order. They name nodes of one kind of broker.
	URLs []string

	// Namespace keeps two systems on one broker apart. Unset is the transport's default.
	Namespace string

	// SASL is Kafka's way to log in. Unset is PLAIN.
	SASL string

	// Queues has, by group, the RabbitMQ queues that have names of their own.
	Queues map[string]string

	// QueueType is the kind of RabbitMQ queue to declare. Unset is quorum.
	QueueType string

	// AckTimeout is that of RabbitMQ or NATS. Unset is the transport's default.
	AckTimeout time.Duration

	// ManagementURL is RabbitMQ's HTTP API. Other brokers ignore it, since it may come from the environment.
	ManagementURL string

	// AdminOnly is for a transport that only looks into groups and repairs them. It declares nothing.
	AdminOnly bool
}

type kind int

const (
	isAMQP kind = iota + 1
	isNATS
	isKafka
)

var (
	openers = map[kind]func(Config) (transport.Transport, error){isAMQP: newAMQP, isNATS: newNATS, isKafka: newKafka}

	byScheme = map[string]kind{
		"amqp": isAMQP, "amqps": isAMQP,
		"nats": isNATS, "tls": isNATS, "ws": isNATS, "wss": isNATS,
		"kafka": isKafka, "kafkas": isKafka, "plaintext": isKafka, "ssl": isKafka, "sasl_plaintext": isKafka, "sasl_ssl": isKafka,
	}
)

// New returns the transport for the first URL's scheme, which checks the rest. It does no I/O, and
// its errors hold no password.
func New(cfg Config) (transport.Transport, error) {
	if len(cfg.URLs) == 0 {
		return nil, errors.New("there is no URL")
	}
	k := byScheme[endpoint.Scheme(cfg.URLs[0])]
	switch {
	case k == 0: // nothing is quoted: in a malformed URL, any part may be the password
		return nil, errors.New("the URL must start with amqp://, nats:// or kafka://, or with TLS amqps://, tls:// or kafkas://, to say which broker it is")
	case cfg.SASL != "" && k != isKafka:
		return nil, errors.New("a SASL mechanism is for kafka:// URLs only")
	case len(cfg.Queues) > 0 && k != isAMQP:
		return nil, errors.New("a queue's name is for amqp:// URLs only")
	case cfg.QueueType != "" && k != isAMQP:
		return nil, errors.New("a queue type is for amqp:// URLs only")
	case cfg.AckTimeout != 0 && k == isKafka:
		return nil, errors.New("an ack timeout is not for kafka:// URLs")
	}
	t, err := openers[k](cfg)
	if err != nil {
		return nil, err // and not an interface that holds a nil pointer
	}
	return t, nil
}

func newAMQP(cfg Config) (transport.Transport, error) {
	queues := map[string]amqp.Queue{}
	for group, name := range cfg.Queues {
		queues[group] = amqp.Queue{Name: name}
	}
	settings := amqp.Config{
		URLs: cfg.URLs, Namespace: cfg.Namespace, Queues: queues,
		QueueType: amqp.QueueType(strings.ToLower(cfg.QueueType)), AckTimeout: cfg.AckTimeout, ManagementURL: cfg.ManagementURL,
	}
	if cfg.AdminOnly {
		settings.Topology = amqp.LeaveAlone // or connecting would declare the exchange
	}
	return amqp.New(settings)
}

func newNATS(cfg Config) (transport.Transport, error) {
	return nats.New(nats.Config{URLs: cfg.URLs, Namespace: cfg.Namespace, AckTimeout: cfg.AckTimeout})
}

func newKafka(cfg Config) (transport.Transport, error) {
	return kafka.New(kafka.Config{URLs: cfg.URLs, Namespace: cfg.Namespace, SASL: kafka.Mechanism(strings.ToUpper(cfg.SASL))})
}
