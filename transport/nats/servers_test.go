package nats_test

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestPullsKeepToTheServersBatchLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) { o.JetStreamLimits.MaxRequestBatch = 2 })
	tr := r.open()
	c := r.join(tr, "g", "n")
	bodies := []string{"a", "b", "c", "d", "e"}
	var held []*transport.Delivery
	for _, body := range bodies {
		r.send(tr, "n", body)
	}
	for _, body := range bodies {
		held = append(held, r.expect(c, body))
	}
	for _, d := range held {
		r.kill(d)
	}
	check.List(t, "dead letters", r.mustSweep(transport.Keep), bodies...)
	check.List(t, "problems", r.problems.All())
}

func TestRecordsAndDeadLettersAreReadFromTheLeader(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check.OK(t, r.open().Connect(r.ctx))
	js := r.plain()
	for _, name := range []string{"holdfast~state", "holdfast~dead"} {
		stream, err := js.Stream(r.ctx, name)
		check.OK(t, err)
		config := stream.CachedInfo().Config
		config.AllowDirect = true
		_, err = js.UpdateStream(r.ctx, config)
		check.OK(t, err)
	}
	direct, err := js.Conn().SubscribeSync("$JS.API.DIRECT.>")
	check.OK(t, err)
	check.OK(t, js.Conn().Flush())

	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.settle(r.expect(c, "a"), transport.Settlement{Action: transport.Retry, Retries: 1})
	d := r.expect(c, "a")
	check.Equal(t, "retries", d.Retries, 1)
	r.kill(d)
	check.List(t, "dead letters", r.mustSweep(transport.Keep), "a")

	check.OK(t, js.Conn().Flush())
	asked, _, err := direct.Pending()
	check.OK(t, err)
	check.Equal(t, "requests that any replica may answer", asked, 0)
}
