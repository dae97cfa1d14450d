package rabbittest

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func TestAQuorumQueueOutlivesItsLeader(t *testing.T) {
	c := StartCluster(t, Options{})
	ch, err := c[1].Dial(t).Channel()
	check(t, err)
	_, err = ch.QueueDeclare("kept", true, false, false, false, amqp091.Table{"x-queue-type": "quorum"})
	check(t, err)
	check(t, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm("", "kept", false, false, amqp091.Publishing{Body: []byte("x")})
	check(t, err)
	if !confirm.Wait() {
		t.Fatal("the publish was not confirmed")
	}

	first := c.QueueLeader(t, "kept")
	if first != c[1] {
		t.Fatalf("the leader is %s, want %s, where the queue was declared", first.name(), c[1].name())
	}
	first.Crash()
	ch, err = c.QueueLeader(t, "kept").Dial(t).Channel()
	check(t, err)
	if _, found, err := ch.Get("kept", true); !found {
		t.Fatalf("the new leader does not have the message: %v", err)
	}
}
