package console_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// moveIn puts messages among the dead letters as another program would, with no time of death.
func (p place) moveIn(s *service, node *rabbittest.Node, msgs ...amqp091.Publishing) {
	ch, err := node.Dial(p.t).Channel()
	check.OK(p.t, err)
	for _, m := range msgs {
		check.OK(p.t, ch.Publish("", p.cfg.Namespace+".dead.mail", false, false, m))
	}
	check.Eventually(p.t, "they are stored", func() bool { return s.count() == len(msgs) })
}

func (s *service) count() int {
	status, err := s.Group("mail").Status(s.t.Context())
	check.OK(s.t, err)
	return int(status.Dead)
}

func numbered(n int, body []byte) (msgs []amqp091.Publishing) {
	for i := range n {
		msgs = append(msgs, amqp091.Publishing{MessageId: fmt.Sprint("moved-", i), Type: "order.placed", Body: body})
	}
	return msgs
}

func TestAPurgeOfLettersWithNoTimeLeavesLaterOnesAlone(t *testing.T) {
	t.Parallel()
	node := rabbittest.Shared(t)
	p := onRabbitMQ(t, node)
	s, a := p.service(), p.site()
	p.moveIn(s, node, numbered(3, nil)...)
	confirm := a.await("confirm?do=purge&group=mail", "Purge 3")
	_, err := s.Group("mail").Remove(t.Context(), eventbus.DeadFilter{All: true})
	check.OK(t, err)
	s.bury(3)
	a.await(a.submit(confirm), "Finished", "0 of 3")
	check.Equal(t, "the dead letters left", s.count(), 3)
}

func TestALetterThatCannotBeCopiedHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	node := rabbittest.Shared(t)
	p := onRabbitMQ(t, node)
	s, msgs := p.service(), numbered(4, nil)
	s.fixed.Store(true)
	msgs[0].Headers = amqp091.Table{"h": strings.Repeat("v", 130_800)}
	p.moveIn(s, node, msgs...)
	p.cfg.AMQP.AckTimeout = 4 * time.Second // for short rounds
	a := p.site()
	a.await(a.submit(a.await("confirm?do=replay&group=mail", "Replay 4"), "rate", "0.8", "keep-going", "1"), "3 of 4", "Failed", "moved-0")
	check.List(t, "the dead letters left", s.dead(), "moved-0")
}

func TestAScanGivesWayToAnotherProcess(t *testing.T) {
	t.Parallel()
	const n = 2000
	node := rabbittest.Shared(t)
	near, far := onRabbitMQ(t, node), onRabbitMQ(t, node)
	far.cfg.Namespace = near.cfg.Namespace
	far.links.Over(faultnet.NewWire(faultnet.Shape{BitsPerSecond: 1e6})) // over which the scan would take half a minute
	s, a := near.service(), far.site()
	near.moveIn(s, node, numbered(n, make([]byte, 2000))...)
	a.await(mail, "Scanning", "moved-")
	if status, err := s.Group("mail").Status(t.Context()); !errors.Is(err, eventbus.ErrUnavailable) { // the question waits behind a page
		check.Equal(t, "the count meanwhile", status.Dead, n)
	}
	removed, err := s.Group("mail").Remove(t.Context(), eventbus.DeadFilter{IDs: []string{"moved-1999"}})
	check.OK(t, err)
	check.Equal(t, "removed", removed, 1)
	a.await(mail, "was stopped for a replay")
}

func TestASlowReplayOutlastsRabbitMQsAckTimeout(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{Config: "consumer_timeout = 10000"})
	node.Eval(t, "application:set_env(rabbit, channel_tick_interval, 250)") // how often it checks the timeout
	p := onRabbitMQ(t, node)
	p.cfg.AMQP.AckTimeout = 10 * time.Second
	s, a := p.service().bury(30), p.site()
	kept := slices.DeleteFunc(s.dead(), func(id string) bool { return !strings.ContainsAny(id[len(id)-1:], "05") })
	s.fixed.Store(true)
	run := a.submit(a.await("confirm?do=replay&group=mail&q=timed+out", "Replay 24 dead letters"), "rate", "1.5")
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
