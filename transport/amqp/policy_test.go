package amqp_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// These tests hold the tables of docs/reference/rabbitmq-policies.md.

// theirs is the operator's own exchange and queue, which policies name.
const theirs = "theirs"

// policies are set on the namespaces that begin with their name. Those called "operator…" are operator policies.
var policies = map[string]rabbittest.Policy{
	"key":      {"dead-letter-routing-key": "dead"},
	"divert":   {"dead-letter-routing-key": "dead", "dead-letter-exchange": theirs, "alternate-exchange": theirs},
	"strategy": {"dead-letter-exchange": theirs, "dead-letter-strategy": "at-least-once", "overflow": "reject-publish"},
	"reject":   {"overflow": "reject-publish", "max-length": 8_000_000},
	"small":    {"overflow": "reject-publish", "max-length": 50},
	"lazy":     {"queue-mode": "lazy", "max-length": 1},
	"drop":     {"overflow": "drop-head", "max-length": 1},
	"ttl":      {"message-ttl": 200},
	"expires":  {"expires": 500},
	"limit":    {"delivery-limit": 1},
	"operator": {"max-length": 10},
}

var setPolicies sync.Once

// governed is a rig whose namespace has one of the policies.
func governed(t *testing.T, policy string) *rig {
	t.Helper()
	r := shared(t)
	setPolicies.Do(func() {
		for name, p := range policies {
			set := r.node.SetPolicy
			if strings.HasPrefix(name, "operator") {
				set = r.node.SetOperatorPolicy
			}
			set(t, name+"-", p)
		}
		ch := r.channel()
		r.must(ch.ExchangeDeclare(theirs, "fanout", true, false, false, false, nil))
		_, err := ch.QueueDeclare(theirs, true, false, false, false, nil)
		r.must(err)
		r.must(ch.QueueBind(theirs, "", theirs, false, nil))
	})
	r.cfg.Namespace = policy + "-" + rand.Text()[:8]
	return r
}

// sendLater publishes n events of topic at once, with the namespace as their source.
func (r *rig) sendLater(p transport.Publisher, topic string, n int, after time.Duration) {
	r.Helper()
	msgs := make([]*transport.Message, n)
	for i := range msgs {
		msgs[i] = &transport.Message{Topic: topic, Body: []byte(topic), Source: r.cfg.Namespace, DeliverAt: time.Now().Add(after)}
	}
	r.must(p.Publish(r.ctx(), msgs...))
}

func (r *rig) subscribeAs(t transport.Transport, sub transport.Subscription) transport.Consumer {
	r.Helper()
	sub.Prefetch = max(sub.Prefetch, 1)
	c, err := t.Subscribe(r.ctx(), sub)
	r.must(err)
	return c
}

func TestRetriesAndDelayedEventsArriveUnderAPolicyThatRedirectsDeadLetters(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy    string
		queueType amqp.QueueType
	}{{"key", amqp.Quorum}, {"divert", amqp.Quorum}, {"divert", amqp.Classic}, {"strategy", amqp.Quorum}} {
		t.Run(c.policy+" "+string(c.queueType), func(t *testing.T) {
			r := governed(t, c.policy)
			r.cfg.QueueType, r.cfg.Queues = c.queueType, map[string]amqp.Queue{"bounded": {MaxLength: 100}}
			tr, consumers := r.open(), []transport.Consumer{}
			for _, sub := range []transport.Subscription{{Group: "plain"}, {Group: "bounded"}, {Group: "ordered", Ordered: true, Partitions: 2}, {Ephemeral: true}} {
				sub.Topics = []string{"order.*"}
				consumers = append(consumers, r.subscribeAs(tr, sub))
			}
			tap, due := r.plainQueue(r.cfg.Namespace, "order.placed", nil), time.Now().Add(300*time.Millisecond)
			r.must(tr.Publish(r.ctx(), &transport.Message{Topic: "order.placed", Key: "42", Body: []byte("a"), Source: r.cfg.Namespace, DeliverAt: due}))
			for _, c := range consumers {
				r.settle(r.expect(c, "a"), transport.Retry)
				check.Equal(t, "early", time.Now().Before(due), false)
				d := r.expect(c, "a")
				check.Equal(t, "the retry", fmt.Sprintln(d.Message.Topic, d.Retries, len(d.Message.Headers)), "order.placed 1 0\n")
				r.settle(d, transport.Ack)
			}
			check.Equal(t, "a plain client's routing key", r.only(tap).RoutingKey, "order.placed")
			check.Equal(t, "orphans", r.depth(r.name("orphans")), 0)
			check.Equal(t, "strays in the operator's queue", r.diverted(), 0)
		})
	}
}

var browsingTheirs sync.Mutex // a message that one test holds is hidden from the others

// diverted counts the namespace's events in the operator's queue.
func (r *rig) diverted() (n int) {
	browsingTheirs.Lock()
	defer browsingTheirs.Unlock()
	for _, d := range r.browse(theirs) {
		if d.AppId == r.cfg.Namespace {
			n++
		}
	}
	return n
}

func TestAPolicysAlternateExchangeDoesNotTakeARetryWhoseQueueIsMissing(t *testing.T) {
	r := governed(t, "divert")
	tr := r.open()
	c := r.join(tr)
	r.must(tr.Publish(r.ctx(), &transport.Message{Topic: "n", Body: []byte("a"), Source: r.cfg.Namespace}))
	r.settle(r.expect(c, "a"), transport.Retry)
	d, tier := r.expect(c, "a"), r.name("delay.quorum.10ms")
	r.must(r.channel().QueueUnbind(tier, "", tier, nil))
	r.refused(d.Settle(r.ctx(), transport.Settlement{Action: transport.Retry, Delay: 10 * time.Millisecond}), "missing")
	check.Equal(t, "strays in the operator's queue", r.diverted(), 0)
}

func TestDelayedEventsGoOnUnderRejectPublish(t *testing.T) {
	r := governed(t, "reject")
	tr := r.open()
	c := r.subscribe(tr, "g", "wanted")
	r.sendLater(tr, "wanted", 1, time.Second)
	r.settle(r.expect(c, "wanted"), transport.Ack)
	// A member of the first release binds this as it starts.
	foot := r.name("later.due")
	r.must(r.channel().QueueBind(foot, "", foot, false, amqp091.Table{"x-match": "all", "holdfast-exchange": r.cfg.Namespace}))
	r.sendLater(tr, "unwanted", 100, time.Second)
	r.sendLater(tr, "wanted", 100, time.Second)
	for range 100 {
		r.settle(r.expect(c, "wanted"), transport.Ack)
	}
}

// orphan puts n retries of a deleted queue in the shortest delay queue.
func (r *rig) orphan(n int) {
	r.Helper()
	ch := r.channel()
	r.must(ch.Confirm(false))
	for range n {
		confirm, err := ch.PublishWithDeferredConfirm(r.name("delay.quorum.10ms"), r.name("group.deleted"), false, false, amqp091.Publishing{})
		r.must(err)
		check.Equal(r, "the orphan was confirmed", confirm.Wait(), true)
	}
}

// A limit of 50 stands in for the queue's own of 10,000.
func TestAFullQueueOfOrphansHoldsUpNoRetriesUnderRejectPublish(t *testing.T) {
	r := governed(t, "small")
	tr, orphans := r.open(), r.name("orphans")
	c := r.join(tr)
	r.must(r.channel().QueueBind(orphans, "", orphans, false, nil)) // as the first release left it
	r.send(tr, "a")
	r.settle(r.expect(c, "a"), transport.Retry)
	d := r.expect(c, "a")
	for n := 10; n <= 60; n += 10 {
		r.orphan(10)
		r.eventually("the orphans are kept", func() bool { return r.depth(orphans) >= min(n, 51) })
	}
	r.orphan(36) // the broker passes on 32 at a time
	r.settle(d, transport.Retry)
	r.expect(c, "a")
}

func TestAnOperatorsLengthLimitGivesTheQuotaError(t *testing.T) {
	t.Parallel()
	for name, q := range map[string]amqp.Queue{"classic": {Type: amqp.Classic, RejectWhenFull: true}, "quorum": {}} {
		t.Run(name, func(t *testing.T) {
			r := governed(t, "operator")
			tr := r.unattended(q)
			accepted := r.fill(tr)
			c := r.join(tr)
			for _, body := range accepted {
				r.settle(r.expect(c, body), transport.Ack)
			}
			check.Equal(t, "dead letters", r.depth(r.name("dead.g")), 0)
		})
	}
}

func TestAPolicyWithAKeyForClassicQueuesSkipsQuorumQueues(t *testing.T) {
	r := governed(t, "lazy")
	r.send(r.unattended(amqp.Queue{}), "a", "b", "c", "d")
	check.Equal(t, "the backlog, under a max-length of 1", r.depth(r.name("group.g")), 4)
}

// If one of these fails, RabbitMQ or Holdfast has changed for the better, and the manual should say so.
func TestWhatTheManualCallsHarmfulIs(t *testing.T) {
	t.Parallel()
	comesEarly := func(r *rig, n int) {
		tr := r.open()
		c := r.join(tr)
		r.sendLater(tr, "n", n, 102*time.Second) // just under a level's own wait
		r.expect(c, "n")
	}
	pushesOut := func(r *rig, q amqp.Queue) {
		tr := r.unattended(q)
		for range 12 {
			r.send(tr, "a")
		}
		r.awaitDead("g")
	}
	for policy, harm := range map[string]func(*rig){
		"ttl":      func(r *rig) { comesEarly(r, 1) },
		"drop":     func(r *rig) { pushesOut(r, amqp.Queue{}) },
		"operator": func(r *rig) { pushesOut(r, amqp.Queue{Type: amqp.Classic}) },
		"expires": func(r *rig) {
			tr := r.open()
			if c, err := tr.Subscribe(r.ctx(), subscription("g", "n")); err == nil { // it may expire even before this is done
				r.must(c.Close(r.ctx()))
			}
			r.must(tr.Close(r.ctx()))
			r.eventually("the dead letters are deleted", func() bool { return r.depth(r.name("dead.g")) < 0 })
		},
		"limit": func(r *rig) {
			r.send(r.unattended(amqp.Queue{}), "healthy")
			r.eventually("returns have made a dead letter", func() bool { r.browse(r.name("group.g")); return r.depth(r.name("dead.g")) > 0 })
		},
	} {
		t.Run(policy, func(t *testing.T) { harm(governed(t, policy)) })
	}
}

func TestLimitsOfAVhostAreRefusedByName(t *testing.T) {
	r := shared(t)
	vhost := r.cfg.Namespace
	r.node.Eval(t, fmt.Sprintf(`V = <<%q>>, ok = rabbit_vhost:add(V, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<%q>>, V, <<".*">>, <<".*">>, <<".*">>, <<"test">>),
		rabbit_vhost_limit:set(V, [{<<"max-queues">>, 4}, {<<"max-connections">>, 2}], <<"test">>)`, vhost, r.node.User()))
	r.cfg.URLs[0] += vhost
	tr := r.open()
	r.join(tr) // takes the four queues that the manual says
	_, err := tr.Subscribe(r.ctx(), subscription("second", "n"))
	r.refused(err, "queue limit")
	check.Is(t, err, transport.ErrPermanent)
	err = tr.Publish(r.ctx(), &transport.Message{Topic: "n", DeliverAt: time.Now().Add(time.Minute)})
	r.refused(err, "queue limit")
	check.Is(t, err, transport.ErrPermanent)
	r.eventually("a third connection is refused by name", func() bool {
		third := r.open()
		err := errors.Join(third.Connect(r.ctx()), third.Close(r.ctx()))
		return err != nil && strings.Contains(err.Error(), "connection limit")
	})
}
