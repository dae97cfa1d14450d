package console_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/open"
)

// place is a namespace on a broker, behind proxies.
type place struct {
	t     *testing.T
	cfg   open.Config
	links kafkatest.Links
}

func onRabbitMQ(t *testing.T, node *rabbittest.Node) place {
	proxy := faultnet.New(t, node.Addr())
	return place{t, open.Config{URLs: []string{node.URLVia(proxy.Addr())}, Namespace: kafkatest.Namespace()}, kafkatest.Links{proxy}}
}

func onEachBroker(t *testing.T, test func(*testing.T, place)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) place{
		"RabbitMQ": func(t *testing.T) place { return onRabbitMQ(t, rabbittest.Shared(t)) },
		"NATS": func(t *testing.T) place {
			proxy := faultnet.New(t, natstest.Start(t, natstest.Hosted).Addr())
			return place{t, open.Config{URLs: []string{"nats://" + proxy.Addr()}}, kafkatest.Links{proxy}}
		},
		"Kafka": func(t *testing.T) place {
			links := kafkatest.Shared(t).Links(t)
			return place{t, open.Config{URLs: links.URLs(), Namespace: kafkatest.Namespace()}, links}
		},
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, start(t)) })
	}
}

func (p place) open(adminOnly bool) transport.Transport {
	if adminOnly {
		p.cfg.AMQP.Topology = amqp.LeaveAlone
	}
	tr, err := open.New(p.cfg)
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
		a.await("", "mail order.placed", "Dead letters 40 Backlog")
		a.await("map", "order.placed not known mail")
		page := a.await(mail, "* timed out after * 32", "no account [redacted] for * 8", "40 dead letters")
		b.await(page.link("order-40"), `"item": "kettle"`, `"password": "[redacted]"`, "api-key [redacted]")
		check.List(t, "the dead letters after the looks", s.dead(), order...)

		b.submit(a.await(page.link("Pause"), "Pause mail?"))
		a.await(mail, "Paused")
		run := b.submit(a.await(page.link("Replay all"), "Replay 40 dead letters", "is paused"), "rate", "1000")
		waiting := a.await(run, "0 of 40", "waiting for the group to be resumed")
		a.submit(b.await(waiting.link("Resume"), "Resume mail?"))
		a.await(run, "Stopped itself")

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
			a.await(mail, "order-3")
			check.Eventually(p.t, "the scan ends", func() bool { return !strings.Contains(a.get(mail).text(), "Scanning") })
			a.await("", "order.placed", "Dead letters 3 Backlog")
			end := fault()
			for _, page := range []string{"", mail, "map"} {
				a.await(page, "The broker cannot be reached", "This page shows what was known", "mail")
			}
			a.get(mail).is(http.StatusOK, "order-3")
			end()
			p.links.Cut()() // a silent connection would last until its heartbeat
			check.Eventually(p.t, "the notice goes", func() bool { return !strings.Contains(a.get("").text(), "cannot be re") })
		}
	})
}
