//go:build unix

package faults

import (
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// broker is a run's servers. Clients reach each node through its link.
type broker struct {
	name, namespace string
	urls            []string
	links           []*faultnet.Proxy
	stopAll         func() (start func())
	cluster         rabbittest.Cluster // RabbitMQ only
	kafka           *kafkatest.Cluster // Apache Kafka only
	sessionTimeout  time.Duration      // kfake only
}

func profile(t *testing.T) field.Profile { return field.Named(t, *profileFlag) }

func onRabbitMQ(t *testing.T, c rabbittest.Cluster) *broker {
	b := &broker{name: "RabbitMQ " + c[0].Version(), namespace: kafkatest.Namespace(), cluster: c}
	for _, n := range c {
		link := faultnet.New(t, n.Addr())
		b.links, b.urls = append(b.links, link), append(b.urls, n.URLVia(link.Addr()))
	}
	b.stopAll = func() func() {
		c.Crash()
		return func() { c.Restart(t) }
	}
	if profile(t).Hosted {
		b.namespace = c[0].Host(t) + b.namespace
	}
	return b
}

// onNATS runs the server in a process of its own, since an embedded one cannot be killed.
func onNATS(t *testing.T) *broker {
	port, err := faultnet.FreePort()
	check.OK(t, err)
	server := newMember(t, spec{Role: "nats", Name: "nats", Path: t.TempDir(), Port: port, Hosted: profile(t).Hosted}, func(report) {})
	link := faultnet.New(t, net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	return &broker{
		name: "NATS", namespace: kafkatest.Namespace(), urls: []string{"nats://" + link.Addr()}, links: []*faultnet.Proxy{link},
		stopAll: func() func() {
			server.kill()
			return server.start
		},
	}
}

func onKafka(t *testing.T) *broker {
	c := kafkatest.Start(t, kafkatest.Options{Nodes: 3})
	links := c.Links(t)
	return &broker{
		name: "Apache Kafka " + c.Version(), namespace: kafkatest.Namespace(), urls: links.URLs(), links: links, kafka: c,
		stopAll: func() func() {
			c.AwaitInSync(t)
			return c.Crash(t)
		},
	}
}

// onKfake stops its brokers in good order: the suite is not there to test a fake's storage.
func onKfake(t *testing.T) *broker {
	c := kafkatest.StartFake(t, kafkatest.FakeOptions{Brokers: 3, Durable: true, With: []kfake.Opt{kfake.GroupMinSessionTimeout(time.Second)}})
	return &broker{name: "kfake", namespace: kafkatest.Namespace(), urls: c.URLs(), links: c.Links, stopAll: c.Stop, sessionTimeout: 3 * time.Second}
}

// breakLinks does how to every link, until restore is called.
func (b *broker) breakLinks(how func(*faultnet.Proxy)) (restore func()) {
	for _, link := range b.links {
		how(link)
	}
	return func() {
		for _, link := range b.links {
			link.Restore()
		}
	}
}
