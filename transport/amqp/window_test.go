package amqp_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/internal/testkit/windowtest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestWindow(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{Config: "max_message_size = 2048\n"})
	windowtest.Run(t, func(t *testing.T) windowtest.Broker {
		t.Parallel()
		r := newRig(t, node)
		direct := *r
		direct.cfg.URLs = []string{node.URL()}
		return windowtest.Broker{
			Open: func() transport.Transport { return r.open() }, OpenDirect: func() transport.Transport { return direct.open() },
			Links: []*faultnet.Proxy{r.proxy}, Refuse: func(m *transport.Message) { m.Body = make([]byte, 4096) },
		}
	})
}

func TestAFullQueueRefusesEachOfManyCallersInFewRoundTrips(t *testing.T) {
	r := shared(t).under(field.Far)
	r.cfg.Queues = map[string]amqp.Queue{"g": {Type: amqp.Classic, MaxLength: 1}}
	r.must(r.join(r.open()).Close(r.ctx()))
	bus := r.bus(eventbus.Config{})
	r.send(bus, "fills it")
	before, errs := r.wire.RoundTrips(), make([]error, 200)
	var callers sync.WaitGroup
	for i := range errs {
		callers.Go(func() { errs[i] = bus.Publish(eventbus.Confirmed(r.ctx()), &transport.Message{Topic: "n"}) })
		<-time.After(100 * time.Microsecond) // so that each has a call of its own
	}
	callers.Wait()
	for _, err := range errs {
		check.Is(t, err, transport.ErrQuota)
	}
	if trips := r.wire.RoundTrips() - before; trips > len(errs)/2 {
		t.Errorf("%d refusals took %d round trips", len(errs), trips)
	}
}

func TestAnEventThatIsHandedBackIsNotPassedWhenTheChannelCloses(t *testing.T) {
	r := newRig(t, rabbittest.Start(t, rabbittest.Options{Config: "max_message_size = 10000\nframe_max = 16384\n"}))
	tr := r.open()
	member, bus := r.join(tr), r.bus(eventbus.Config{})
	ofKey := func(body string) *transport.Message {
		return &transport.Message{Topic: "n", Key: "a", Body: []byte(body)}
	}
	msgs := []*transport.Message{ofKey("1"), ofKey("too many headers"), ofKey("2"), {Topic: "other", Key: "x", Body: make([]byte, 20_000)}}
	msgs[1].Headers = map[string]string{"h": strings.Repeat("x", 12_000)}
	for range 900 { // the channel closes while these are written
		msgs = append(msgs, &transport.Message{Topic: "other", Key: "x", Body: make([]byte, 9000)})
	}
	check.Is(t, bus.Publish(eventbus.Confirmed(r.ctx()), append(msgs, ofKey("3"))...), transport.ErrPermanent)
	var arrived []string
	for len(arrived) < 3 {
		d, err := member.Receive(r.ctx())
		check.OK(t, err)
		if body := string(d.Message.Body); !slices.Contains(arrived, body) {
			arrived = append(arrived, body)
		}
		check.OK(t, d.Settle(r.ctx(), transport.Settlement{Action: transport.Ack}))
	}
	check.List(t, "first arrivals", arrived, "1", "2", "3")
}
