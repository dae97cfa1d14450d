package amqp_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// post publishes an event by the HTTP API, which knows no frame_max.
func (r *rig) post(key string, properties map[string]any) (status int) {
	r.Helper()
	body, err := json.Marshal(map[string]any{"routing_key": key, "properties": properties, "payload": "odd", "payload_encoding": "string"})
	r.must(err)
	request, err := http.NewRequestWithContext(r.ctx(), http.MethodPost, r.node.ManagementURL()+"/api/exchanges/%2F/"+r.cfg.Namespace+"/publish", bytes.NewReader(body))
	r.must(err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	r.must(err)
	r.must(response.Body.Close())
	return response.StatusCode
}

// wideIntegers writes the header "wide" with the type L, as some clients do and this one cannot.
type wideIntegers struct{ net.Conn }

func (w wideIntegers) Write(p []byte) (int, error) {
	return w.Conn.Write(bytes.ReplaceAll(p, []byte("\x04widel"), []byte("\x04wideL")))
}

func (r *rig) publishHeaders(headers amqp091.Table) {
	r.Helper()
	conn, err := amqp091.DialConfig(r.node.URL(), amqp091.Config{Dial: func(network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(r.ctx(), network, addr)
		return wideIntegers{conn}, err
	}})
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	r.must(err)
	r.must(ch.Publish(r.cfg.Namespace, "n", false, false, amqp091.Publishing{ContentType: "text/plain", MessageId: "id", Headers: headers, Body: []byte("odd")}))
}

// handleAndList dead-letters the one odd message and lists it, and checks that other events flow with no reconnect.
func (r *rig) handleAndList(tr transport.Transport, c transport.Consumer) (handled, listed *transport.Message) {
	r.Helper()
	d := r.expect(c, "odd")
	r.settle(d, transport.DeadLetter)
	r.eventually("it is listed", func() bool {
		r.must(tr.Capabilities().Admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Decide: func(d transport.Dead) (transport.Fate, bool) {
			listed = d.Message
			return transport.Keep, true
		}}))
		return listed != nil
	})
	r.send(tr, "next")
	r.expect(c, "next")
	r.must(context.Cause(d.Claim)) // which ends with the connection
	return d.Message, listed
}

func TestMessagesThatAreHardToDeliver(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{Management: true, Config: "tcp_listen_options.send_timeout = 1000\ntcp_listen_options.sndbuf = 200000"})

	t.Run("ABodyThatOutlastsTheBrokersSendTimeoutIsNamed", func(t *testing.T) {
		r := newRig(t, node).under(field.Far)
		bus, log := r.loggedBus()
		_, err := bus.Subscribe(r.ctx(), eventbus.Subscription{Group: "g", Topics: []string{"n"}}, func(context.Context, *transport.Message) error { return nil })
		r.must(err)
		r.must(r.direct().Publish(r.ctx(), bulky(2, 4<<20)...))
		r.eventually("the log names the setting", func() bool { return log.Count("tcp_listen_options.send_timeout") > 0 })
	})

	t.Run("OneThatTheBrokerCannotSendStopsOnlyItsQueue", func(t *testing.T) {
		r := newRig(t, node)
		tr := r.open()
		problems := r.problems(tr)
		r.subscribe(tr, "stuck", "long.#")
		other := r.subscribe(tr, "other", "n")
		check.Equal(t, "status", r.post("long."+strings.Repeat("x", 300), map[string]any{}), http.StatusOK)
		r.eventually("the queue and the cause are named", func() bool {
			return problems(r.name("group.stuck")) > 0 && problems("routing key is over 255") > 0
		})
		r.send(tr, "a")
		d, reports := r.expect(other, "a"), problems("group.stuck")
		r.eventually("it has failed twice more", func() bool { return problems("group.stuck") >= reports+2 })
		r.settle(d, transport.Ack)
		check.Equal(t, "reports about the other group", problems("group.other"), 0)
	})

	value := strings.Repeat("v", 140_000)
	for _, scheme := range []string{"amqp", "amqps"} {
		t.Run("HeadersOverFrameMaxAreRead/"+scheme, func(t *testing.T) {
			r := newRig(t, node)
			if scheme == "amqps" {
				r.proxy.Retarget(node.TLSAddr())
				r.cfg.URLs[0], r.cfg.TLS = strings.Replace(r.cfg.URLs[0], "amqp", scheme, 1), node.Certs().ClientConfig()
			}
			tr := r.open()
			problems, c := r.problems(tr), r.join(tr)
			check.Equal(t, "status", r.post("n", map[string]any{"headers": map[string]any{"h": value}}), http.StatusOK)
			handled, listed := r.handleAndList(tr, c)
			check.Equal(t, "the header is whole", handled.Headers["h"] == value && listed.Headers["h"] == value, true)
			check.Equal(t, "reports", problems("leave no room"), 1)
			err := tr.Capabilities().Admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) { return transport.Replay, true }})
			r.refused(err, "stays in the dead letters")
		})
	}

	t.Run("ARaisedFrameMaxMakesRoomForThem", func(t *testing.T) {
		node.Eval(t, "application:set_env(rabbit, frame_max, 1048576)") // which each new connection reads
		r := newRig(t, node)
		tr := r.open()
		c := r.join(tr)
		check.Equal(t, "status", r.post("n", map[string]any{"headers": map[string]any{"h": value}}), http.StatusOK)
		r.handleAndList(tr, c)
		r.must(tr.Capabilities().Admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Decide: func(transport.Dead) (transport.Fate, bool) { return transport.Replay, true }}))
		check.Equal(t, "the replayed header is whole", r.expect(c, "odd").Message.Headers["h"] == value, true)
	})
}

func TestHeadersThatTheClientWouldHangUpAtAreRead(t *testing.T) {
	nested := func(levels int) (value any) {
		value = "core"
		for range levels {
			value = []any{value}
		}
		return value
	}
	crowd := amqp091.Table{}
	for i := range 9000 {
		crowd[strconv.Itoa(i)] = true
	}
	for name, c := range map[string]struct {
		headers       amqp091.Table
		header, holds string
		problem       string
	}{
		"GrownByDeadLettering": {amqp091.Table{"h": strings.Repeat("v", 130_900)}, "h", strings.Repeat("v", 130_900), "leave no room"},
		"AWideInteger":         {amqp091.Table{"h": amqp091.Table{"wide": int64(7)}}, "h", `{"wide":7}`, ""},
		"JustShallowEnough":    {amqp091.Table{"h": nested(32)}, "h", `[["core"]]`, ""},
		"TooDeep":              {amqp091.Table{"h": nested(33)}, "h", "S\x00\x00\x00\x04core", `"h" is over 32 levels deep`},
		"ALongArray":           {amqp091.Table{"h": make([]any, 8193)}, "h", strings.Repeat("V", 8193), "over 8192 members"},
		"TooMany":              {crowd, "x-surplus-headers", "t\x01", "all but 8191"},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			if name == "AWideInteger" {
				r.cfg.QueueType = amqp.Classic // which on 3.10 passes the type on as it came
			}
			tr := r.open()
			problems, consumer := r.problems(tr), r.join(tr)
			r.publishHeaders(c.headers)
			handled, listed := r.handleAndList(tr, consumer)
			for _, m := range []*transport.Message{handled, listed} {
				if !strings.Contains(m.Headers[c.header], c.holds) || m.ID != "id" || m.ContentType != "text/plain" || m.Topic != "n" {
					t.Errorf("message %q of %q and type %q has the header %.80q", m.ID, m.Topic, m.ContentType, m.Headers[c.header])
				}
			}
			check.Equal(t, "whether it was reported", problems(cmp.Or(c.problem, "\n")) > 0, c.problem != "")
		})
	}
}
