package amqp_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestAPlainClientSeesNativePropertiesAndTheBareBody(t *testing.T) {
	r := shared(t)
	r.must(r.join(r.open()).Close(r.ctx()))
	at := time.Date(2025, 1, 2, 3, 4, 5, 6, time.UTC)
	r.must(r.bus(eventbus.Config{Service: "shop"}).Publish(r.ctx(), &transport.Message{
		ID: "id", Topic: "order.paid", Key: "42", Body: []byte("{}"), ContentType: "application/json", Time: at, Version: 3,
		Headers: map[string]string{"tenant": "eu"},
	}))
	d := r.browse(r.name("group.g"))[0]
	if d.MessageId != "id" || d.Type != "order.paid" || d.RoutingKey != "order.paid" || d.AppId != "shop" || string(d.Body) != "{}" ||
		d.ContentType != "application/json" || d.DeliveryMode != amqp091.Persistent || d.Timestamp.Unix() != at.Unix() || d.Expiration != "" {
		t.Errorf("got %+v", d)
	}
	delete(d.Headers, "x-delivery-count")
	want := amqp091.Table{"tenant": "eu", "x-holdfast-key": "42", "holdfast-slot": "8", "x-holdfast-version": int64(3), "x-holdfast-time": "2025-01-02T03:04:05.000000006Z"}
	if !maps.Equal(d.Headers, want) {
		t.Errorf("the headers are %v", d.Headers)
	}
}

func TestTextHeadersLeavesNoHeaderOfAnotherType(t *testing.T) {
	r := shared(t)
	r.cfg.TextHeaders, r.cfg.QueueType = true, amqp.Classic // which adds no count of its own
	tr := r.open()
	r.visited(tr, subscription("g", "n"))
	m := &transport.Message{Topic: "n", Key: "k", Version: 7, Body: []byte("a")}
	r.must(tr.Publish(r.ctx(), m))
	r.must(tr.Capabilities().Replies.Reply(r.ctx(), r.name("group.g"), m))
	ch := r.channel()
	for _, what := range []string{"event", "reply"} {
		d, _, err := ch.Get(r.name("group.g"), false)
		r.must(err)
		check.Equal[any](t, "the version of the "+what, d.Headers["x-holdfast-version"], "7")
		for name, value := range d.Headers {
			if _, ok := value.(string); !ok {
				t.Errorf("the %s's header %q is a %T", what, name, value)
			}
		}
	}
	r.must(ch.Close())
	check.Equal(t, "the version that is read", r.expect(r.join(tr), "a").Message.Version, 7)
}

func TestAPlainClientsMessageIsHandledRetriedAndDeadLettered(t *testing.T) {
	r := shared(t)
	c := r.join(r.open())
	r.must(r.channel().Publish(r.cfg.Namespace, "from.plain", false, false, amqp091.Publishing{
		Expiration: "600000", UserId: r.node.User(), CorrelationId: "c",
		Headers: amqp091.Table{
			"int": int32(7), "float": 1.5, "bool": true, "nil": nil, "bytes": []byte("b"), "decimal": amqp091.Decimal{Scale: 2, Value: 1050},
			"nested": amqp091.Table{"list": []any{int8(1), "two"}}, "x-retry-count": "not a number", "CC": []any{"elsewhere"},
		},
	}))
	want := map[string]string{
		"int": "7", "float": "1.5", "bool": "true", "nil": "", "bytes": "b", "decimal": "10.50", "nested": `{"list":[1,"two"]}`,
		"expiration": "600000", "user-id": r.node.User(), "original-CC": `["elsewhere"]`, "original-x-retry-count": "not a number",
	}
	var id string
	for retries, action := range []transport.Action{transport.Retry, transport.DeadLetter} {
		d := r.expect(c, "")
		if retries == 0 {
			id = d.Message.ID
		}
		if m := d.Message; m.ID == "" || m.ID != id || m.Topic != "from.plain" || !maps.Equal(m.Headers, want) || d.Retries != retries {
			t.Errorf("after %d retries got %+v with Retries %d", retries, m, d.Retries)
		}
		r.settle(d, action)
	}
	if dead := r.awaitDead("g"); dead.Headers["int"] != int32(7) || dead.CorrelationId != "c" || dead.Expiration != "" || dead.Headers["x-retry-count"] != int64(2) {
		t.Errorf("the dead letter is %+v", dead)
	}
}

func TestAMessageTooBigToCopyIsDeadLetteredByTheBroker(t *testing.T) {
	r := shared(t)
	tr := r.open()
	problems, c := r.problems(tr), r.join(tr)
	r.must(r.channel().Publish(r.cfg.Namespace, "n", false, false, amqp091.Publishing{Headers: amqp091.Table{"h": strings.Repeat("v", 129_500)}}))
	r.settle(r.expect(c, ""), transport.Retry) // the copy would fit a frame, until the broker added to it
	r.awaitDead("g")
	if problems("no room") != 1 || r.proxy.Accepted() != 2 {
		t.Errorf("%d reports and %d connections", problems("no room"), r.proxy.Accepted())
	}
}

func TestRetriesWaitInABoundedSetOfQueuesAndNeverLessThanAsked(t *testing.T) {
	r := shared(t)
	tr := r.open()
	c := r.join(tr)
	for delay, queue := range map[time.Duration]string{
		time.Minute: "60000ms", 61 * time.Second: "75000ms", 5 * time.Minute: "300000ms", 25 * time.Hour: "129600000ms",
	} {
		r.send(tr, "a")
		r.must(r.expect(c, "a").Settle(r.ctx(), transport.Settlement{Action: transport.Retry, Delay: delay, Retries: 1}))
		r.eventually("the retry waits in the queue for "+queue, func() bool { return r.depth(r.name("delay.quorum."+queue)) == 1 })
	}
}

func TestAcksReachTheBrokerWhileOneDeliveryIsStuck(t *testing.T) {
	r := shared(t)
	tr := r.open()
	c := r.join(tr)
	r.send(tr, "stuck", "a", "b")
	r.expect(c, "stuck")
	r.settle(r.expect(c, "a"), transport.Ack)
	r.settle(r.expect(c, "b"), transport.Ack)
	r.eventually("one message is left", func() bool {
		return strings.Contains(r.node.Ctl(t, "list_queues", "name", "messages")+"\n", r.name("group.g")+"\t1\n")
	})
}

func TestEventsWithNoSubscriberAreCounted(t *testing.T) {
	r := shared(t)
	bus := r.bus(eventbus.Config{})
	r.send(bus, "a", "b")
	if s := bus.Stats(); s.Unrouted != 2 || s.Confirmed != 2 {
		t.Errorf("stats are %+v", s)
	}
}

func TestAnEphemeralSubscriptionLeavesNoQueueAndFailsNoPublishAsItGoes(t *testing.T) {
	r := shared(t)
	publisher := r.open()
	for range 10 {
		c, err := publisher.Subscribe(r.ctx(), transport.Subscription{Ephemeral: true, Topics: []string{"#"}, Prefetch: 1})
		r.must(err)
		r.send(publisher, "a")
		r.must(c.Close(r.ctx()))
		r.send(publisher, "b")
	}
	if queues := r.node.Ctl(t, "list_queues", "name"); strings.Contains(queues, r.cfg.Namespace) {
		t.Errorf("left behind:\n%s", queues)
	}
}

func TestNamespacesKeepSystemsApart(t *testing.T) {
	r := shared(t)
	other := newRig(t, r.node)
	ours, theirs := r.open(), other.open()
	c := r.join(ours)
	other.join(theirs)
	other.send(theirs, "theirs")
	r.send(ours, "ours")
	r.expect(c, "ours")
}
