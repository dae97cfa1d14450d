package transporttest

import (
	"errors"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

func everyFieldArrives(r *rig) {
	t, m := r.open(), fullMessage()
	c := r.join(t, "g", m.Topic)
	r.must("Publish", t.Publish(r.ctx(), m))
	r.sameMessage(m, fullMessage())
	clear(m.Body) // the caller may reuse it
	clear(m.Headers)

	d := r.receive(c)
	r.sameMessage(d.Message, fullMessage())
	if d.Retries != 0 || d.Returns != 0 || d.Claim.Err() != nil {
		r.Errorf("a first delivery has Retries %d, Returns %d and a claim that ended with %v", d.Retries, d.Returns, d.Claim.Err())
	}
}

func aFilledInTimeArrivesExactly(r *rig) {
	t := r.open()
	c := r.join(t, "g", "n")
	sent := event.Stamp(&transport.Message{Topic: "n"})
	r.must("Publish", t.Publish(r.ctx(), sent))
	for range 2 {
		d := r.receive(c)
		r.sameMessage(d.Message, sent)
		r.settle(d, transport.Settlement{Action: transport.Retry, Delay: time.Millisecond})
	}
}

func missingIDAndTimeAreFilledIn(r *rig) {
	t, m := r.open(), &transport.Message{Topic: "bare"}
	c := r.join(t, "g", "bare")
	r.must("Publish", t.Publish(r.ctx(), m, m))
	r.sameMessage(m, &transport.Message{Topic: "bare"})

	first, second := r.receive(c).Message, r.receive(c).Message
	if first.ID == "" || first.ID == second.ID || first.Time.IsZero() {
		r.Errorf("got IDs %q and %q and time %v; want two IDs and a time", first.ID, second.ID, first.Time)
	}
	r.sameMessage(first, &transport.Message{Topic: "bare", ID: first.ID, Time: first.Time})
}

func eventsOfAKeyArriveInOrder(r *rig) {
	const total = 2000
	t, seen := r.open(), newLedger()
	c := r.join(t, "g", "n")
	r.must("Publish", t.Publish(r.ctx(), stream(0, total, 7)...))
	for range total {
		d := r.receive(c)
		r.must("record", seen.record(r.Context(), d.Message))
		r.ack(d)
	}
	r.must("order", seen.inOrder())
	if seen.count() != total {
		r.Errorf("%d deliveries brought only %d different events", total, seen.count())
	}
}

func aBadEventFailsAlone(r *rig) {
	t := r.open()
	c := r.join(t, "g", "ok")
	bad := map[string]*transport.Message{
		"nil":      nil,
		"empty":    {},
		"wildcard": {Topic: "ok.*"},
		"255":      {Topic: "ok", ID: strings.Repeat("i", 256)},
		"headers":  {Topic: "ok", Headers: map[string]string{"h": strings.Repeat("v", 200_000)}},
	}
	if check := t.Capabilities().Check; check != nil {
		if huge := (&transport.Message{Topic: "ok", Body: make([]byte, 32<<20)}); check(huge) != nil {
			bad["bytes"] = huge
		}
	}
	for cause, m := range bad {
		good := &transport.Message{Topic: "ok", Key: "k", Body: []byte(cause)}
		batch, ok := errors.AsType[*transport.BatchError](t.Publish(r.ctx(), good, m, good))
		if !ok || len(batch.Errs) != 3 || batch.Errs[0] != nil || batch.Errs[2] != nil {
			r.Fatalf("%s: want only the middle one of three events to fail; got %v", cause, batch)
		}
		if err := batch.Errs[1]; !errors.Is(err, transport.ErrPermanent) || !strings.Contains(err.Error(), cause) {
			r.Errorf("got %v, want a permanent error that mentions %q", err, cause)
		}
		r.ack(r.expect(c, cause))
		r.ack(r.expect(c, cause))
	}
}

func noSubscriberIsNoError(r *rig) {
	t := r.open()
	r.send(t, "nobody.listens", "a", "b")
	r.must("Publish of nothing", t.Publish(r.ctx()))
}
