package amqp_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// asFirstRelease declares and binds what the first release did for the group "mail", and for short delays.
func (r *rig) asFirstRelease() {
	r.Helper()
	ch := r.channel()
	for _, o := range amqp.SampleObjects(r, "topology", r.cfg.Namespace) {
		if o.Exchange != "" {
			r.must(ch.ExchangeDeclare(o.Exchange, o.Kind, true, false, false, false, o.Args))
		} else if !strings.HasSuffix(o.Queue, ".small") && !strings.HasSuffix(o.Queue, ".ledger") {
			_, err := ch.QueueDeclare(o.Queue, true, false, false, false, o.Args)
			r.must(err)
		}
	}
	mail, due := r.name("group.mail"), amqp091.Table{"x-match": "all", "holdfast-exchange": r.cfg.Namespace}
	r.must(ch.QueueBind(mail, "n", r.cfg.Namespace, false, nil))
	r.must(ch.QueueBind(mail, mail, r.name("retry"), false, nil))
	for name, args := range map[string]amqp091.Table{
		"orphans": nil, "delay.quorum.1000ms": nil, "later.0": {"x-match": "all", "holdfast-later-0": "1"}, "later.due": due,
	} {
		r.must(ch.QueueBind(r.name(name), "", r.name(name), false, args))
	}
	r.must(ch.ExchangeBind(r.cfg.Namespace, "", r.name("later.due"), false, due))
}

var mail = transport.Subscription{Group: "mail", Topics: []string{"n"}, Prefetch: 1, Delays: []time.Duration{time.Second}}

// retriesOnce has an event fail once, and come back.
func (r *rig) retriesOnce(c transport.Consumer, body string) {
	r.Helper()
	r.must(r.expect(c, body).Settle(r.ctx(), transport.Settlement{Action: transport.Retry, Delay: time.Second, Retries: 1}))
	r.settle(r.expect(c, body), transport.Ack)
}

func TestTheFirstReleasesRetriesAndDelayedEventsStillArrive(t *testing.T) {
	r := governed(t, "reject")
	r.asFirstRelease()
	tr := r.open()
	c := r.subscribeAs(tr, mail)
	r.sendLater(tr, "n", 1, time.Second)
	r.retriesOnce(c, "n")

	ch := r.channel()
	old := func(exchange, key, body string, headers amqp091.Table) {
		headers["x-holdfast-topic"] = "n"
		r.must(ch.Publish(r.name(exchange), key, false, false, amqp091.Publishing{Body: []byte(body), Headers: headers}))
	}
	for _, topic := range []string{"unwanted", "n"} {
		for range 40 { // more than the first release could pass on under this policy
			old("later.0", topic, "delayed", amqp091.Table{"holdfast-later-0": "1", "holdfast-exchange": r.cfg.Namespace})
		}
	}
	for range 40 {
		r.settle(r.expect(c, "delayed"), transport.Ack)
	}
	old("delay.quorum.1000ms", r.name("group.mail"), "retry", amqp091.Table{})
	r.expect(c, "retry")
	r.asFirstRelease() // an old member can start again
}

func TestTheFirstReleasesObjectsAreEnoughWithoutDeclare(t *testing.T) {
	t.Parallel()
	for _, mode := range []amqp.TopologyMode{amqp.CheckOnly, amqp.LeaveAlone} {
		t.Run(string(mode), func(t *testing.T) {
			r := shared(t)
			r.asFirstRelease()
			r.cfg.Topology = mode
			tr := r.open()
			problems, c := r.problems(tr), r.subscribeAs(tr, mail)
			r.send(tr, "a")
			r.retriesOnce(c, "a")
			check.Equal(t, "problems", problems("\n"), 0)
		})
	}
}

func TestTheFirstReleasesRightsAreEnough(t *testing.T) {
	r := shared(t)
	user := r.cfg.Namespace
	names := fmt.Sprintf(`^(amq\.default|%s(\.((group|dead)\.mail|retry|orphans|delay\.quorum\.\d+ms|later\.(\d+|due)|ephemeral\..+))?)$`, user)
	r.node.AddUser(t, user, "secret", rabbittest.Rights{Configure: names, Write: names, Read: names})
	r.cfg.URLs = []string{"amqp://" + user + ":secret@" + r.proxy.Addr()}
	tr := r.open()
	problems := r.problems(tr)
	consumers := []transport.Consumer{r.subscribeAs(tr, mail), r.subscribeAs(tr, transport.Subscription{Ephemeral: true, Topics: mail.Topics})}
	r.sendLater(tr, "unwanted", 40, time.Second)
	r.sendLater(tr, "n", 1, time.Second)
	for _, c := range consumers {
		r.retriesOnce(c, "n")
	}
	check.Equal(t, "problems", problems("\n"), 0)
}
