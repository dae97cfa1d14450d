package amqp_test

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestARequestWithNoSubscriberFailsWithoutWaitingForItsDeadline(t *testing.T) {
	r := shared(t)
	_, err := r.bus(eventbus.Config{}).Request(r.ctx(), &transport.Message{Topic: "nobody.home"})
	check.Is(t, err, transport.ErrPermanent)
	r.refused(err, "nobody.home")
}

func TestNoReplyQueueIsLeftBehind(t *testing.T) {
	r := shared(t)
	tr := r.open()
	for _, end := range []func(){
		func() { r.proxy.Cut(); r.proxy.Restore() },
		func() { r.must(tr.Close(r.ctx())) },
	} {
		var inbox transport.ReplyBox
		r.eventually("there is a reply queue", func() bool {
			var err error
			inbox, err = tr.Capabilities().Replies.Listen(r.ctx(), func(*transport.Message) {})
			return err == nil
		})
		// The queue is another connection's, so the answer is RESOURCE_LOCKED while it exists.
		gone := func() bool {
			_, err := r.channel().QueueDeclarePassive(inbox.Address, false, false, false, false, nil)
			return err != nil && strings.Contains(err.Error(), "NOT_FOUND")
		}
		check.Equal(t, "gone while in use", gone(), false)
		end()
		<-inbox.Open.Done()
		r.eventually("the reply queue is gone", gone)
	}
}
