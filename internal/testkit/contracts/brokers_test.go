package contracts

import (
	"fmt"
	"strings"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
)

// broker is a kind of broker, and what it offers.
type broker struct {
	name             string
	start            func(r *rig) site
	delays, requests bool
}

var (
	rabbitMQ    = broker{name: "RabbitMQ", start: func(r *rig) site { return onRabbitMQ(r) }, delays: true, requests: true}
	natsServer  = broker{name: "NATS", start: func(r *rig) site { return onNATS(r) }, delays: true, requests: true}
	apacheKafka = broker{name: "Kafka", start: func(r *rig) site { return onKafka(r) }}

	brokers = []broker{rabbitMQ, natsServer, apacheKafka}
)

// site is one test's namespace in a broker.
type site interface {
	// proxies returns a new way to the broker.
	proxies() []*faultnet.Proxy

	open(via []*faultnet.Proxy) (transport.Transport, error)

	// routing describes what leads events to the namespace's groups, as the broker itself has it.
	routing() string
}

type rabbitSite struct {
	t    *testing.T
	node *rabbittest.Node
	cfg  amqp.Config
}

func onRabbitMQ(r *rig) *rabbitSite {
	s := &rabbitSite{t: r.T, node: rabbittest.Shared(r), cfg: amqp.Config{Namespace: kafkatest.Namespace(), ConnectTimeout: patience}}
	if r.profile.Hosted {
		s.cfg.Namespace = s.node.Host(r) + s.cfg.Namespace
	}
	return s
}

func (s *rabbitSite) proxies() []*faultnet.Proxy {
	return []*faultnet.Proxy{faultnet.New(s.t, s.node.Addr())}
}

func (s *rabbitSite) open(via []*faultnet.Proxy) (transport.Transport, error) {
	cfg := s.cfg
	cfg.URLs = []string{s.node.URLVia(via[0].Addr())}
	return amqp.New(cfg)
}

func (s *rabbitSite) routing() (text string) {
	for _, binding := range s.node.Bindings(s.t) {
		if strings.Contains(binding, s.cfg.Namespace) {
			text += binding + "\n"
		}
	}
	return text
}

type natsSite struct {
	t      *testing.T
	server *natstest.Server
	cfg    nats.Config
}

func onNATS(r *rig) *natsSite {
	s := &natsSite{t: r.T, server: natstest.Start(r), cfg: nats.Config{ConnectTimeout: patience}}
	if r.profile.Hosted {
		s.server.Reconfigure(natstest.Hosted)
	}
	return s
}

func (s *natsSite) proxies() []*faultnet.Proxy {
	return []*faultnet.Proxy{faultnet.New(s.t, s.server.Addr())}
}

func (s *natsSite) open(via []*faultnet.Proxy) (transport.Transport, error) {
	cfg := s.cfg
	cfg.URLs = []string{"nats://" + via[0].Addr()}
	return nats.New(cfg)
}

func (s *natsSite) plainClient() jetstream.JetStream {
	conn, err := natsgo.Connect(s.server.URL(), natsgo.Timeout(patience))
	check.OK(s.t, err)
	s.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	check.OK(s.t, err)
	return js
}

func (s *natsSite) routing() (text string) {
	ctx, js := s.t.Context(), s.plainClient()
	for name := range js.StreamNames(ctx).Name() {
		stream, err := js.Stream(ctx, name)
		check.OK(s.t, err)
		for c := range stream.ListConsumers(ctx).Info() {
			text += fmt.Sprintln(c.Name, c.Config.FilterSubject, c.Config.FilterSubjects, c.Config.Metadata)
		}
	}
	return text
}

type kafkaSite struct {
	t       *testing.T
	cluster *kafkatest.Cluster
	cfg     kafka.Config
}

func onKafka(r *rig) *kafkaSite {
	cfg := kafka.Config{Namespace: kafkatest.Namespace(), Partitions: 2, DiscoveryInterval: 200 * time.Millisecond, ConnectTimeout: patience}
	return &kafkaSite{t: r.T, cluster: kafkatest.Shared(r), cfg: cfg}
}

func (s *kafkaSite) proxies() []*faultnet.Proxy { return s.cluster.Links(s.t) }

func (s *kafkaSite) open(via []*faultnet.Proxy) (transport.Transport, error) {
	cfg := s.cfg
	cfg.URLs = kafkatest.Links(via).URLs()
	return kafka.New(cfg)
}

func (s *kafkaSite) plainClient() *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(s.cluster.Links(s.t).Addrs()...))
	check.OK(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

func (s *kafkaSite) routing() (text string) {
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(s.t.Context(), s.plainClient())
	check.OK(s.t, err)
	for _, topic := range metadata.Topics {
		if strings.HasPrefix(*topic.Topic, s.cfg.Namespace) {
			text += *topic.Topic + "\n"
		}
	}
	return text
}
