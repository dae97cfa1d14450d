package replica

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
)

// Broker is the way to a broker.
type Broker struct {
	URL       string // its scheme picks the transport
	Namespace string
	Settings  string // more fields of the transport's Config, as a JSON object
	CAFile    string // for kafkas://, which logs in with SCRAM
}

// Open returns a transport to the broker.
func (b Broker) Open() (transport.Transport, error) {
	urls := []string{b.URL}
	switch scheme, _, _ := strings.Cut(b.URL, ":"); scheme {
	case "amqp":
		t, err := configure(amqp.New, amqp.Config{URLs: urls, Namespace: b.Namespace}, b.Settings)
		return stampedAMQP{t}, err
	case "nats":
		t, err := configure(nats.New, nats.Config{URLs: urls, Namespace: b.Namespace}, b.Settings)
		return stampedNATS{t}, err
	case "kafka", "kafkas":
		cfg := kafka.Config{URLs: urls, Namespace: b.Namespace}
		if scheme == "kafkas" {
			cfg.TLS, cfg.SASL = trust(b.CAFile), kafka.ScramSHA512
		}
		t, err := configure(kafka.New, cfg, b.Settings)
		return stampedKafka{t}, err
	default:
		return nil, fmt.Errorf("no transport has the scheme %q", scheme)
	}
}

func configure[C, T any](open func(C) (*T, error), cfg C, settings string) (*T, error) {
	if settings != "" {
		decoder := json.NewDecoder(strings.NewReader(settings))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&cfg); err != nil {
			return nil, err
		}
	}
	return open(cfg)
}

func trust(caFile string) *tls.Config {
	pem, err := os.ReadFile(caFile)
	must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{RootCAs: roots}
}

// These wrap a transport as users do. Each embeds the concrete type, so it also has any method that the
// transport gains, and an event that is sent through such a method arrives with no stamp.
type (
	stampedAMQP  struct{ *amqp.Transport }
	stampedNATS  struct{ *nats.Transport }
	stampedKafka struct{ *kafka.Transport }
)

func (t stampedAMQP) Publish(ctx context.Context, msgs ...*transport.Message) error {
	return t.Transport.Publish(ctx, stamped(msgs)...)
}

func (t stampedNATS) Publish(ctx context.Context, msgs ...*transport.Message) error {
	return t.Transport.Publish(ctx, stamped(msgs)...)
}

func (t stampedKafka) Publish(ctx context.Context, msgs ...*transport.Message) error {
	return t.Transport.Publish(ctx, stamped(msgs)...)
}

// StampHeader has the [Stamp] that an event had as it passed the wrapper.
const StampHeader = "wrapper-saw"

// Stamp is an event's ID and time, which the test does not know if the bus filled them in.
func Stamp(m *transport.Message) string { return fmt.Sprint(m.ID, " at ", m.Time.UnixNano()) }

func stamped(msgs []*transport.Message) (copies []*transport.Message) {
	for _, m := range msgs {
		m = m.Clone()
		if m.Headers == nil {
			m.Headers = map[string]string{}
		}
		m.Headers[StampHeader] = Stamp(m)
		copies = append(copies, m)
	}
	return copies
}
