package console_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/broker"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
)

// place is a namespace on a broker, behind proxies.
type place struct {
	t     *testing.T
	cfg   broker.Config
	links kafkatest.Links
}

func onRabbitMQ(t *testing.T, node *rabbittest.Node) place {
	proxy := faultnet.New(t, node.Addr())
	return place{t, broker.Config{URLs: []string{node.URLVia(proxy.Addr())}, Namespace: kafkatest.Namespace()}, kafkatest.Links{proxy}}
}

func onEachBroker(t *testing.T, test func(*testing.T, place)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) place{
		"RabbitMQ": func(t *testing.T) place { return onRabbitMQ(t, rabbittest.Shared(t)) },
		"NATS": func(t *testing.T) place {
			proxy := faultnet.New(t, natstest.Start(t, natstest.Hosted).Addr())
			return place{t, broker.Config{URLs: []string{"nats://" + proxy.Addr()}}, kafkatest.Links{proxy}}
		},
		"Kafka": func(t *testing.T) place {
			links := kafkatest.Shared(t).Links(t)
			return place{t, broker.Config{URLs: links.URLs(), Namespace: kafkatest.Namespace()}, links}
		},
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, open(t)) })
	}
}

func (p place) open(adminOnly bool) transport.Transport {
	p.cfg.AdminOnly = adminOnly
	tr, err := broker.New(p.cfg)
	check.OK(p.t, err)
	return tr
}

func (p place) service() *service { return newService(p.t, p.open(false)) }
func (p place) site() site        { return newSite(p.t, p.open(true), changes) }

const mail = "dead?group=mail"

func TestAnIncidentIsRepairedThroughTwoReplicasOverASlowLink(t *testing.T) {
	onEachBroker(t, func(t *testing.T, p place) {
		field.Far.Apply(p.links...)
		s, a, b := p.service().bury(40), p.site(), p.site()
		order := s.dead()
		a.await("", "mail order.placed Dead letters 0 1 40")
		a.await("map", "order.placed not known mail")
		page := a.await(mail, "* timed out after * 32", "no account [redacted] for * 8", "40 dead letters")
		b.await(page.link("order-40"), `"item": "kettle"`, `"password": "[redacted]"`, "api-key [redacted]")
		check.List(t, "the dead letters after the looks", s.dead(), order...)

		b.submit(a.await(page.link("Pause"), "Pause mail?"))
		a.await(mail, "Paused")
		run := b.submit(a.await(page.link("Replay all"), "Replay 40 dead letters", "is paused"), "rate", "1000")
		waiting := a.await(run, "0 of 40", "waiting for the group to be resumed")
		a.submit(b.await(waiting.link("Resume"), "Resume mail?"))
		a.await(run, "Stopped itself", "10 of 40")

		s.fixed.Store(true)
		run = a.submit(a.await("confirm?do=replay&group=mail&q=timed+out", "Replay 32 dead letters"), "rate", "0.1")
		check.Eventually(t, "one is handled", func() bool { return len(s.handled.All()) > 0 })
		b.submit(b.await(run, "The rest stay dead letters"))
		b.await(run, "It was stopped")

		stopped := len(s.dead())
		confirm := b.await("confirm?do=replay&group=mail", "Replay "+strconv.Itoa(stopped)+" dead letters")
		run = a.submit(confirm, "rate", "1000", "keep-going", "1")
		check.Equal(t, "where the same form leads again", b.submit(confirm, "rate", "1000", "keep-going", "1"), run)
		b.await(run, "Finished", strconv.Itoa(stopped)+" of "+strconv.Itoa(stopped))
		b.await(mail, "No dead letters")
		check.Eventually(t, "all are handled", func() bool { return len(s.handled.All()) >= 40 })
		check.List(t, "the events handled", slices.Sorted(slices.Values(s.handled.All())), slices.Sorted(slices.Values(order))...)
	})
}

func TestPagesSayThatTheBrokerIsAwayAndShowWhatTheyKnew(t *testing.T) {
	onEachBroker(t, func(_ *testing.T, p place) {
		p.service().bury(3)
		a := p.site()
		for _, fault := range []func() (end func()){p.links.Cut, p.links.Silence} {
			a.await(mail, "3 dead letters")
			a.await("", "order.placed", "0 1 3")
			end := fault()
			for _, page := range []string{"", mail, "map"} {
				a.await(page, "The broker is not answering", "This page shows what was known", "mail")
			}
			a.get(mail).is(http.StatusOK, "order-3")
			end()
			p.links.Cut()() // a silent connection would last until its heartbeat
			check.Eventually(p.t, "the notice goes", func() bool { return !strings.Contains(a.get("").text(), "not answering") })
		}
	})
}

func TestASlowReplayOutlastsRabbitMQsAckTimeout(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{Config: "consumer_timeout = 4000"})
	node.Ctl(t, "eval", "application:set_env(rabbit, channel_tick_interval, 250).") // how often it checks the timeout
	p := onRabbitMQ(t, node)
	p.cfg.AckTimeout = 4 * time.Second
	s, a := p.service().bury(30), p.site()
	kept := slices.DeleteFunc(s.dead(), func(id string) bool { return !strings.ContainsAny(id[len(id)-1:], "05") })
	s.fixed.Store(true)
	run := a.submit(a.await("confirm?do=replay&group=mail&q=timed+out", "Replay 24 dead letters"), "rate", "2")
	a.await(run, "Finished", "24 of 24")
	check.Equal(t, "the events handled", len(s.handled.All()), 24)
	check.List(t, "the dead letters left", s.dead(), kept...)
}

func TestAnAccountThatMayOnlyReadSeesTheDeadLettersAndIsToldWhatItCannotDo(t *testing.T) {
	t.Parallel()
	node := rabbittest.Shared(t)
	p := onRabbitMQ(t, node)
	s, user := p.service().bury(5), p.cfg.Namespace
	node.AddUser(t, user, "password", rabbittest.Rights{Configure: "^$", Write: "^$", Read: "^" + user + `\.(dead|group)\.mail$`})
	p.cfg.URLs = []string{"amqp://" + user + ":password@" + node.Addr()}
	a := p.site()
	a.await(mail, "5 dead letters", "order-5")
	a.await("", "cannot be listed")
	a.await("replays", "knows only of its own")
	a.await(a.submit(a.await("confirm?do=replay&group=mail", "Replay 5"), "rate", "10"), "Failed", "0 of 5", "Nothing is lost")
	check.Equal(t, "the dead letters left", len(s.dead()), 5)
}
