package broker_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/broker"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestTheSchemePicksTheTransport(t *testing.T) {
	for scheme, want := range map[string]string{"amqp": "amqp", "amqps": "amqp", "AMQP": "amqp", "nats": "nats", "tls": "nats", "kafka": "kafka", "kafkas": "kafka"} {
		got, err := broker.New(broker.Config{URLs: []string{" " + scheme + "://127.0.0.1:1"}})
		if fmt.Sprintf("%T", got) != "*"+want+".Transport" {
			t.Errorf("%s gave %T, %v", scheme, got, err)
		}
	}
}

func TestSASLIsForKafkaOnly(t *testing.T) {
	_, err := broker.New(broker.Config{URLs: []string{"kafka://u:p@127.0.0.1:1"}, SASL: "scram-sha-512"})
	check.OK(t, err)
	_, err = broker.New(broker.Config{URLs: []string{"nats://127.0.0.1"}, SASL: "plain"})
	check.Names(t, err, "SASL")
}

func TestAQueueNameIsForRabbitMQOnly(t *testing.T) {
	_, err := broker.New(broker.Config{URLs: []string{"nats://127.0.0.1"}, Queues: map[string]string{"mail": "legacy"}})
	check.Names(t, err, "amqp://")
}

func TestAProgramLinksOnlyTheClientOfItsOwnTransport(t *testing.T) {
	const module = "github.com/holdfast/holdfast/"
	clients := map[string]string{"amqp": "github.com/rabbitmq/", "nats": "github.com/nats-io/", "kafka": "github.com/segmentio/"}
	for _, own := range []string{"memory", "amqp", "nats", "kafka"} {
		linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"eventbus", module+"transport/"+own).Output()
		check.OK(t, err)
		for name, client := range clients {
			check.Equal(t, "whether "+own+" links "+client, strings.Contains(string(linked), client), name == own)
		}
		check.Equal(t, "whether "+own+" links a test server", strings.Contains(string(linked), "nats-server") || strings.Contains(string(linked), "franz-go"), false)
	}
}

func TestBadURLsAreRefusedWithoutTheirPassword(t *testing.T) {
	for _, urls := range [][]string{
		nil,
		{""},
		{"ada:hunter2@127.0.0.1"},
		{"ada:hunter2@amqp://127.0.0.1"},
		{"http://ada:hunter2@127.0.0.1"},
		{"amqp://ada:hunter2@127.0.0.1:port"},
		{"amqp://127.0.0.1", "http://ada:hunter2@127.0.0.1"},
	} {
		got, err := broker.New(broker.Config{URLs: urls})
		if got != nil || err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %T, %v", urls, got, err)
		}
	}
}
