package nats_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestAReplyGoesToAnInboxOnly(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, r.join(tr, "g", "n").Close(r.ctx))
	r.send(tr, "n", "stays")
	for _, address := range []string{
		"$JS.API.STREAM.PURGE.holdfast", "holdfast.event.n", "holdfast~state.lease.g", "_INBOX.holdfast~members.g",
		"_INBOX", "_INBOX.", "_INBOX.*", "_INBOX.>", "_INBOX.a b", "_INBOX.a\r\n", "_INBOX." + strings.Repeat("a", 5000),
	} {
		for _, err := range []error{
			tr.Capabilities().Replies.Reply(r.ctx, address, text("n", "")),
			tr.Publish(r.ctx, &transport.Message{Topic: "n", ReplyTo: address}),
		} {
			check.Is(t, err, transport.ErrPermanent)
			check.Names(t, err, "ReplyTo")
		}
	}
	r.awaitStored("holdfast", 1)
}

func TestAPlainClientAsksAndAnswers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr, plain := r.open(), r.plain()
	c, replies := r.join(tr, "g", "n"), tr.Capabilities().Replies
	sub, err := plain.Conn().SubscribeSync(natsgo.NewInbox())
	check.OK(t, err)
	_, err = plain.PublishMsg(r.ctx, &natsgo.Msg{Subject: "holdfast.event.n", Header: natsgo.Header{"ce-replyto": {sub.Subject}}})
	check.OK(t, err)
	check.OK(t, replies.Reply(r.ctx, r.receive(c).Message.ReplyTo, text("answer", "from Holdfast")))
	got, err := sub.NextMsgWithContext(r.ctx)
	check.OK(t, err)
	check.Equal(t, "the reply", string(got.Data), "from Holdfast")

	heard := make(chan *transport.Message, 1)
	inbox, err := replies.Listen(r.ctx, func(m *transport.Message) { heard <- m })
	check.OK(t, err)
	check.OK(t, plain.Conn().PublishMsg(&natsgo.Msg{Subject: inbox.Address, Header: natsgo.Header{"ce-correlationid": {"7"}}}))
	select {
	case m := <-heard:
		check.Equal(t, "CorrelationID", m.CorrelationID, "7")
	case <-r.ctx.Done():
		t.Fatal("no reply came")
	}
}

func TestAnAccountThatCannotPublishToInboxesIsTold(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) {
		deny := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"_INBOX.>"}}}
		o.Users = []*server.User{{Username: "u", Password: "p", Permissions: deny}}
	})
	r.cfg.URLs = []string{"nats://u:p@" + r.proxy.Addr()}
	tr := r.open()
	check.Is(t, tr.Capabilities().Replies.Reply(r.ctx, "_INBOX.a", text("n", "")), transport.ErrPermanent, natsgo.ErrPermissionViolation)

	c := r.subscribe(tr, ordered(1, 1))
	r.awaitProblem("cannot share its partitions")
	r.send(tr, "n", "handled all the same")
	r.expect(c, "handled all the same")
}
