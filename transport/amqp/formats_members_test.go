package amqp

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
)

func TestMessagesToMembersAreReadAndWrittenAsInVersion1(t *testing.T) {
	t.Parallel()
	node, namespace := rabbittest.Shared(t), "v1-"+rand.Text()
	tr, closeIt, err := Provide(Config{URLs: []string{node.URL()}, Namespace: namespace})
	check.OK(t, err)
	defer closeIt()
	joined, err := tr.Subscribe(t.Context(), transport.Subscription{Group: "mail", Topics: []string{"order.*"}, Prefetch: 1})
	check.OK(t, err)
	s, err := tr.loop.Connect(t.Context())
	check.OK(t, err)
	ch, err := node.Dial(t).Channel()
	check.OK(t, err)
	alive, err := ch.QueueDeclare("", false, true, true, false, nil)
	check.OK(t, err)

	others := map[string]member{memberKey("A", alive.Name): {Group: "mail", Alive: alive.Name, Topics: []string{"order.*"}}}
	s.nudge(t.Context(), others)
	check.OK(t, s.dissuade(t.Context(), others, "order.*"))
	type message struct{ Type, ID, Body string }
	next := func() message {
		var d amqp091.Delivery
		check.Eventually(t, "a message has arrived", func() (found bool) {
			d, found, err = ch.Get(alive.Name, true)
			return found || err != nil
		})
		check.OK(t, err)
		return message{d.Type, d.MessageId, string(d.Body)}
	}
	g := joined.(*consumer).group
	stored := check.Sample(t, "members", struct {
		Changed, Unbound message
		CountedBy        string
	}{next(), next(), strings.Replace(g.presence(), namespace, "NS", 1)})
	check.Sample(t, "backlog-lock", strings.Replace(g.backlogLock(), namespace, "NS", 1))

	h := newHerald(s)
	h.heed(&amqp091.Delivery{Type: stored.Unbound.Type, MessageId: g.member, Body: []byte(stored.Unbound.Body)})
	_, unbound := g.unbound.Load("order.*")
	check.Equal(t, "the pattern is unbound", unbound, true)
	h.heed(&amqp091.Delivery{Type: stored.Changed.Type})
	check.Equal(t, "the group is to be recorded again", h.outdated.Load(), true)
}
