package nats_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestAFullStreamFailsWithQuotaUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.MaxStreamEvents = 2
	tr := r.open()
	c := r.join(tr, "g", "n")
	errs := transport.Outcomes(tr.Publish(r.ctx, text("n", "a"), text("n", "b"), text("n", "c")), 3)
	check.List(t, "the first outcomes", errs[:2], nil, nil)
	check.Is(t, errs[2], transport.ErrQuota, transport.ErrNotSent)

	a, b := r.expect(c, "a"), r.expect(c, "b")
	r.settle(a, transport.Settlement{Action: transport.Retry, Retries: 1}) // neither needs room
	r.settle(b, transport.Settlement{Action: transport.DeadLetter})
	r.ack(r.expect(c, "a"))
	r.awaitStored("holdfast", 0)
	r.send(tr, "n", "d")
	r.expect(c, "d")
}

func TestByteLimitsFailWithQuota(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.MaxStreamBytes, r.cfg.MaxDeadLetterBytes = 10_000, 1000
	tr := r.open()
	c := r.join(tr, "g", "n")
	body := strings.Repeat("x", 6000)
	r.send(tr, "n", body)
	check.Is(t, tr.Publish(r.ctx, text("n", body)), transport.ErrQuota)

	d := r.expect(c, body)
	check.Is(t, d.Settle(r.ctx, transport.Settlement{Action: transport.DeadLetter}), transport.ErrQuota)
	r.settle(d, transport.Settlement{Action: transport.Release})
	r.expect(c, body)
}

func TestWhatTheServerCannotCarryFailsAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) { o.MaxPayload = 100_000 })
	tr := r.open()
	c := r.join(tr, "g", "n")
	for cause, m := range map[string]*transport.Message{
		"max_payload": text("n", strings.Repeat("x", 99_000)),
		"headers":     {Topic: "n", Headers: map[string]string{"h": strings.Repeat("\n", 30_000)}},
	} {
		errs := transport.Outcomes(tr.Publish(r.ctx, m, text("n", cause)), 2)
		check.Is(t, errs[0], transport.ErrPermanent)
		check.Names(t, errs[0], cause)
		r.ack(r.expect(c, cause))
	}
	_, err := tr.Subscribe(r.ctx, transport.Subscription{Group: strings.Repeat("é", 100), Topics: []string{"n"}, Prefetch: 1})
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "group", "240")
}

func TestTheLargestEventCanBeDeadLettered(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) { o.MaxPayload = 10_000 })
	tr := r.open()
	c := r.join(tr, "g", "n")
	m := &transport.Message{Topic: "n", Body: make([]byte, 8000)}
	for tr.Publish(r.ctx, m) != nil {
		m.Body = m.Body[1:]
	}
	r.settle(r.receive(c), transport.Settlement{Action: transport.DeadLetter, Cause: strings.Repeat("é", 5000)})
	check.Contains(t, r.deadLetters("g")[0].Cause, "ééé")
}

func TestLargeEventsSpanSeveralPulls(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, r.join(tr, "g", "n").Close(r.ctx))
	check.OK(t, tr.Publish(r.ctx, slices.Repeat([]*transport.Message{{Topic: "n", Body: make([]byte, 1_000_000)}}, 10)...))
	c := r.join(tr, "g", "n")
	for range 10 {
		check.Equal(t, "returns", r.receive(c).Returns, 0)
	}
}

func TestAnIDCanBePublishedAndDeadLetteredTwice(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	for range 2 {
		check.OK(t, tr.Publish(r.ctx, &transport.Message{Topic: "n", ID: "same"}))
		r.settle(r.receive(c), transport.Settlement{Action: transport.DeadLetter})
	}
	check.Equal(t, "dead letters", len(r.deadLetters("g")), 2)
}

func TestAStreamWithOtherSettingsIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.MaxStreamEvents = 10
	check.OK(t, r.open().Connect(r.ctx))
	r.cfg.MaxStreamEvents = 0
	check.OK(t, r.open().Connect(r.ctx))
	r.cfg.MaxStreamEvents = 5
	check.Names(t, r.open().Connect(r.ctx), `stream "holdfast"`, "max_msgs is 10, not 5")
}

func TestNamespacesStayApart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	first := r.open()
	r.cfg.Namespace = "holdfast_dead"
	second := r.open()
	c := r.join(second, "g", "#")
	r.send(first, "n", "first")
	r.send(second, "n", "second")
	r.expect(c, "second")
}
