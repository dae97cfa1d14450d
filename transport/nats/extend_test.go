package nats_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/field"
)

func TestExtensionsThatOutrunTheLinkAreReported(t *testing.T) {
	t.Parallel()
	const backlog = 5000
	r := newRig(t).under(field.Profile{})
	r.cfg.AckTimeout, r.cfg.Heartbeat = time.Second, time.Hour
	c, direct := r.subscribe(r.open(), durable(backlog)), r.openDirect()
	for range backlog {
		r.send(direct, "n", "")
		r.receive(c)
	}
	r.proxy.Silence()
	defer r.proxy.Cut()
	r.awaitProblem("too slow to extend")
}
