// Package open picks a transport by the scheme of a URL, so that the broker is one setting of a program.
//
//	amqp://user:password@host:5672/vhost   RabbitMQ; amqps:// with TLS
//	nats://host:4222                       NATS; tls:// with TLS, or ws:// and wss://
//	kafka://host:9092                      Kafka; kafkas:// with TLS
//	memory://                              a new broker inside the process
//
// It links the clients of all three brokers. A program that needs only one can call that transport's New instead.
package open

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/memory"
	"github.com/holdfast/holdfast/transport/nats"
)

// Config says which broker to use. Only URLs is required. It prints and logs without its passwords.
type Config struct {
	// URLs are the nodes of one broker, and are tried in order. An entry may be a list with commas.
	URLs []string

	// Namespace keeps two systems on one broker apart. Unset is "holdfast".
	Namespace string

	// AMQP, NATS and Kafka have the other settings of each broker. Only those of the broker that URLs names are used.
	// Leave their own URLs and Namespace unset.
	AMQP  amqp.Config
	NATS  nats.Config
	Kafka kafka.Config
}

// New returns the transport for the broker that cfg.URLs names. It does not connect, and its errors contain no password.
func New(cfg Config) (transport.Transport, error) {
	if len(cfg.AMQP.URLs)+len(cfg.NATS.URLs)+len(cfg.Kafka.URLs) > 0 || cfg.AMQP.Namespace+cfg.NATS.Namespace+cfg.Kafka.Namespace != "" {
		return nil, errors.New("open: set URLs and Namespace in open.Config itself, and not in its AMQP, NATS or Kafka")
	}
	switch endpoint.BrokerOf(cfg.URLs) {
	case endpoint.RabbitMQ:
		cfg.AMQP.URLs, cfg.AMQP.Namespace = cfg.URLs, cfg.Namespace
		return opened(amqp.New(cfg.AMQP))
	case endpoint.NATS:
		cfg.NATS.URLs, cfg.NATS.Namespace = cfg.URLs, cfg.Namespace
		return opened(nats.New(cfg.NATS))
	case endpoint.Kafka:
		cfg.Kafka.URLs, cfg.Kafka.Namespace = cfg.URLs, cfg.Namespace
		return opened(kafka.New(cfg.Kafka))
	case endpoint.Memory:
		if len(cfg.URLs) > 1 || !strings.EqualFold(strings.TrimSpace(cfg.URLs[0]), "memory://") {
			return nil, errors.New("open: write memory:// alone, since each one is a new broker with no name and no other node")
		}
		if _, err := endpoint.Namespace(cfg.Namespace); err != nil {
			return nil, fmt.Errorf("open: %w", err)
		}
		return opened(memory.New(memory.Config{}))
	}
	// Nothing is quoted: in a malformed URL, any part may be the password.
	const hint = "start with " + endpoint.Schemes + "; memory:// is a broker inside the process"
	if strings.TrimSpace(strings.Join(cfg.URLs, "")) == "" {
		return nil, errors.New("open: the broker's URL is empty; it must " + hint)
	}
	return nil, errors.New("open: the broker's URL must " + hint)
}

// opened keeps a nil pointer from becoming an interface that is not nil.
func opened[T transport.Transport](t T, err error) (transport.Transport, error) {
	if err != nil {
		return nil, err
	}
	return t, nil
}

// Bus is [New] and [eventbus.New] in one call, for the default namespace and the transport's default settings.
func Bus(url string, cfg eventbus.Config) (*eventbus.Bus, error) {
	t, err := New(Config{URLs: []string{url}})
	if err != nil {
		return nil, err
	}
	return eventbus.New(t, cfg) // if that fails, t has started nothing that would need closing
}

// String returns the settings without their secrets.
func (c Config) String() string {
	type plain Config // has no String method
	c.URLs = endpoint.Redact(c.URLs)
	return fmt.Sprintf("%+v", plain(c))
}

// GoString is String, for the verb %#v.
func (c Config) GoString() string { return c.String() }

// LogValue is String, for [log/slog].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }
