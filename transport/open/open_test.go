package open_test

import (
	"fmt"
	"log/slog"
	"os/exec"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/nats"
	"github.com/holdfast/holdfast/transport/open"
)

func TestTheSchemePicksTheTransport(t *testing.T) {
	for scheme, want := range map[string]string{"amqp": "amqp", "amqps": "amqp", "AMQP": "amqp", "nats": "nats", "tls": "nats", "kafka": "kafka", "kafkas": "kafka"} {
		got, err := open.New(open.Config{URLs: []string{" " + scheme + "://127.0.0.1:1"}})
		if fmt.Sprintf("%T", got) != "*"+want+".Transport" {
			t.Errorf("%s gave %T, %v", scheme, got, err)
		}
	}
}

func TestOnlyTheSettingsOfTheChosenBrokerAreUsed(t *testing.T) {
	cfg := open.Config{AMQP: amqp.Config{MaxBodyBytes: 1001}, NATS: nats.Config{MaxBodyBytes: 1002}, Kafka: kafka.Config{MaxBodyBytes: 1003}}
	for scheme, want := range map[string]int{"amqp": 1001, "nats": 1002, "kafka": 1003} {
		cfg.URLs = []string{scheme + "://127.0.0.1"}
		got, err := open.New(cfg)
		check.OK(t, err)
		check.Names(t, got.Capabilities().Admit(&eventbus.Message{Topic: "t", Body: make([]byte, 2000)}), fmt.Sprint(want))
	}
}

func TestEveryBrokerIsGivenTheNamespace(t *testing.T) {
	for _, url := range []string{"amqp://127.0.0.1", "nats://127.0.0.1", "kafka://127.0.0.1", "memory://"} {
		_, err := open.New(open.Config{URLs: []string{url}, Namespace: "a.b"})
		check.Names(t, err, "Namespace")
	}
}

func TestASettingThatWouldBeOverwrittenIsRefused(t *testing.T) {
	urls := []string{"nats://127.0.0.1"}
	for _, cfg := range []open.Config{{URLs: urls, NATS: nats.Config{Namespace: "shop"}}, {AMQP: amqp.Config{URLs: urls}}} {
		_, err := open.New(cfg)
		check.Names(t, err, "open.Config itself")
	}
}

func TestAnUnsetVariableIsNotTakenForTheMemoryBroker(t *testing.T) {
	_, err := open.Bus(" ", eventbus.Config{})
	check.Names(t, err, "is empty")
}

func TestAConfigPrintsNoSecret(t *testing.T) {
	cfg := open.Config{
		URLs: []string{"amqp://ada:hunter2@rabbit"},
		AMQP: amqp.Config{ManagementURL: "https://ada:hunter2@rabbit"}, NATS: nats.Config{Token: "hunter2"},
	}
	var shown strings.Builder
	fmt.Fprintf(&shown, "%v %+[1]v %#[1]v %v", cfg, &cfg)
	slog.New(slog.NewJSONHandler(&shown, nil)).Info("start", "broker", cfg)
	if text := shown.String(); strings.Contains(text, "hunter2") || !strings.Contains(text, "amqp://rabbit") {
		t.Errorf("it is shown as %s", text)
	}
}

func TestAProgramLinksOnlyTheClientOfItsOwnTransport(t *testing.T) {
	const module = "github.com/holdfast/holdfast/"
	clients := map[string]string{"amqp": "github.com/rabbitmq/", "nats": "github.com/nats-io/", "kafka": "github.com/segmentio/"}
	for _, own := range []string{"memory", "amqp", "nats", "kafka"} {
		linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"eventbus", module+"eventbus/service", module+"transport/"+own).Output()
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
		{"memory://ada:hunter2@127.0.0.1"},
		{"memory://", "amqp://ada:hunter2@127.0.0.1"},
		{"amqp://127.0.0.1", "http://ada:hunter2@127.0.0.1"},
	} {
		got, err := open.New(open.Config{URLs: urls})
		if got != nil || err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %T, %v", urls, got, err)
		}
	}
}
