package nats_test

import (
	"bufio"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestADeletedStreamIsPutBackThoughNothingUsesIt(t *testing.T) {
	t.Parallel()
	for _, name := range []string{eventStream, deadStream, stateStream} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			check.OK(t, r.open().Connect(r.ctx))
			check.OK(t, r.plain().DeleteStream(r.ctx, name))
			r.awaitProblem(fmt.Sprintf("stream %q was gone", name))
			r.awaitStored(name, 0)
		})
	}
}

func TestADeletedPartitionIsPutBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.subscribe(tr, ordered(2, 20))
	r.awaitShares(2, 2)
	check.OK(t, r.plain().DeleteConsumer(r.ctx, eventStream, "g@1"))
	r.awaitProblem(`consumer "g@1" was gone`)
	check.OK(t, tr.Publish(r.ctx, sized(20, 1)...))
	for range 20 {
		r.ack(r.receive(c))
	}
}

func TestAReplayDuringAListingSkipsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var bodies []string
	for n := range 12 {
		bodies = append(bodies, strconv.Itoa(n)+strings.Repeat(" ", 30_000)) // several pages
	}
	c := r.bury(bodies...)
	_, _, err := r.sweep(transport.Keep, func() { check.Equal(t, "replayed", len(r.mustSweep(transport.Replay)), len(bodies)) })
	check.OK(t, err)
	for _, body := range bodies {
		r.kill(r.expect(c, body))
	}
	_, done, err := r.sweep(transport.Replay, func() { check.Equal(t, "listed", len(r.mustSweep(transport.Keep)), len(bodies)) })
	check.OK(t, err)
	check.Equal(t, "replayed", done, len(bodies))
}

// sendRaw publishes a header block that no client library would write.
func (r *rig) sendRaw(subject, header, body string) {
	r.Helper()
	conn, err := net.Dial("tcp", r.server.Addr())
	check.OK(r, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true,\"verbose\":false}\r\nSUB done 1\r\nHPUB %s done %d %d\r\n%s%s\r\n", subject, len(header), len(header+body), header, body)
	check.OK(r, err)
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if strings.Contains(lines.Text(), `"seq"`) {
			return
		}
	}
	r.Fatalf("the server did not store %q", header)
}

func TestMalformedHeadersStopNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	var bodies []string
	for i, header := range []string{"junk\r\n\r\n", "NATS/1.0 1\r\n\r\n", "NATS/1.0\r\nno colon\r\n\r\n", "NATS/1.0 409 Exceeded\r\n\r\n", "NATS/1.0\r\n\x00\xff: \xff\r\n\r\n"} {
		body := strconv.Itoa(i)
		r.sendRaw("holdfast~dead.g", header, body)
		r.sendRaw("holdfast.event.n", header, body)
		r.kill(r.expect(c, body))
		bodies = append(bodies, body, body)
	}
	check.List(t, "dead letters", r.mustSweep(transport.Keep), bodies...)
	r.send(tr, "n", "a")
	r.expect(c, "a")
	r.wasUndisturbed()
}

func TestAnEventFromBeforeMaxPayloadWasLoweredIsDelivered(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) { o.MaxPayload = 8 << 20 })
	r.cfg.MaxBodyBytes = 8 << 20
	tr := r.open()
	check.OK(t, r.join(tr, "g", "n").Close(r.ctx))
	check.OK(t, r.openDirect().Publish(r.ctx, &transport.Message{Topic: "n", Body: make([]byte, 5<<20)}, text("n", "behind")))
	check.OK(t, tr.Close(r.ctx))
	r.server.Reconfigure(func(o *server.Options) { o.MaxPayload = 1 << 20 })

	r.counted()
	c := r.join(r.open(), "g", "n")
	check.Equal(t, "bytes", len(r.receive(c).Message.Body), 5<<20)
	r.expect(c, "behind")
}
