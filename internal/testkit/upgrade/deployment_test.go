package upgrade

import (
	"fmt"
	"net/http/httptest"
	"net/rpc"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/release"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
	"github.com/holdfast/holdfast/transport"
)

const (
	// keysInRound is enough for a round to reach most partitions. It shares no factor with the number of
	// samples, so that a key gets each in turn.
	keysInRound = 16

	// delay takes an event through five of RabbitMQ's levels.
	delay = 3100 * time.Millisecond
)

// Some of these names must be escaped in NATS and Kafka.
var (
	unordered = replica.Group{Name: "mail", Topic: "user_account.created"}
	ordered   = replica.Group{Name: "search.v2:eu", Topic: "order.placed", Ordered: true, Codec: true}
	groups    = []replica.Group{unordered, ordered}
)

// deployment is one service: a namespace in a broker, its replicas, and the ledger of its events.
type deployment struct {
	ledger
	broker  broker
	config  replica.Config // of the replicas that start from now on
	started int
}

func deploy(t *testing.T, b broker) *deployment {
	t.Helper()
	release.Source(t) // skip before a broker boots
	d, namespace := &deployment{ledger: ledger{t: t}, broker: b}, kafkatest.Namespace()
	d.config.Broker = replica.Broker{
		URL: b.url(t), Namespace: namespace, Settings: strings.ReplaceAll(b.settings, "NAMESPACE", namespace),
	}
	calls := rpc.NewServer()
	check.OK(t, calls.RegisterName("Ledger", &d.ledger))
	server := httptest.NewServer(calls)
	t.Cleanup(server.Close)
	d.config.Ledger = server.Listener.Addr().String()
	return d
}

// start starts a replica, which has joined no group yet. Each of changes may change its configuration.
func (d *deployment) start(v version, changes ...func(*replica.Config)) *process {
	d.t.Helper()
	d.started++
	config := d.config
	config.Name = fmt.Sprintf("%s-%02d", v, d.started)
	for _, change := range changes {
		change(&config)
	}
	p := startProcess(d.t, v, config.Name)
	p.do("Open", config)
	return p
}

// round enters an event in the ledger for each of the keys that begin with prefix. They must be published
// before the next round is.
func (d *deployment) round(g replica.Group, prefix string, r rule) (events []*event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range keysInRound {
		e := &event{Message: sample(len(d.events), g.Topic, fmt.Sprint(prefix, " ü", i), d.broker), group: g, rule: r}
		d.events, events = append(d.events, e), append(events, e)
	}
	return events
}

// delayedRound is a round that is due after delay, or none if the broker cannot keep it.
func (d *deployment) delayedRound(g replica.Group) []*event {
	if !d.broker.delays {
		return nil
	}
	events := d.round(g, "key", acceptAll)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range events {
		e.DeliverAt = time.Now().Add(delay).Round(0)
	}
	return events
}

func messages(events []*event) (msgs []*transport.Message) {
	for _, e := range events {
		msgs = append(msgs, e.Message)
	}
	return msgs
}

// publish returns once the broker has confirmed the events.
func (p *process) publish(events []*event) []*event {
	p.t.Helper()
	p.do("Publish", messages(events))
	return events
}

// checkDead has a replica count and list a group's dead letters, which must be the events, as they died.
func (d *deployment) checkDead(reader *process, g replica.Group, events []*event) {
	d.t.Helper()
	var letters []eventbus.Dead
	check.Eventually(d.t, fmt.Sprintf("%s to list %d dead letters", reader.name, len(events)), func() bool {
		letters = ask[[]eventbus.Dead](reader, "Dead", g.Name)
		return len(letters) == len(events)
	})
	check.Eventually(d.t, reader.name+" to count the dead letters", func() bool {
		return ask[eventbus.GroupStatus](reader, "Status", g.Name).Dead == int64(len(events))
	})
	for _, e := range events {
		i := slices.IndexFunc(letters, func(l eventbus.Dead) bool { return l.Message.Headers[indexHeader] == e.Headers[indexHeader] })
		if i < 0 {
			d.t.Fatalf("%s does not list event %s as dead", reader.name, e.Headers[indexHeader])
		}
		letter, last := letters[i], d.last(e)
		if err := whole(letter.Message, e.Message); err != nil {
			d.t.Fatalf("%s lists a dead letter of %s, but %v", reader.name, last.Replica, err)
		}
		if letter.Cause != last.Replica || letter.Attempts != last.Number || letter.Time.Before(last.at) || letter.Time.After(time.Now()) {
			d.t.Fatalf("%s lists %+v, but %s rejected attempt %d at %v", reader.name, letter, last.Replica, last.Number, last.at)
		}
	}
}

// replay has a replica replay the dead letters that writer wrote, and returns the rest of the dead events.
func (d *deployment) replay(p *process, g replica.Group, writer *process, dead []*event) (rest []*event) {
	d.t.Helper()
	rest = slices.DeleteFunc(slices.Clone(dead), func(e *event) bool { return by(writer)(d.last(e)) })
	replayed := ask[int](p, "Replay", replica.Letters{Group: g.Name, Writer: writer.name})
	check.Equal(d.t, "the dead letters that "+p.name+" replayed", replayed, len(dead)-len(rest))
	return rest
}

// checkRequests has a caller get an answer and an error from the only server, if the broker has requests.
func (d *deployment) checkRequests(caller, server *process) {
	d.t.Helper()
	if !d.broker.requests {
		return
	}
	server.do("AnswerRequests", none)
	check.Equal(d.t, "the answer to "+caller.name, ask[replica.Answer](caller, "Request", replica.Question{Text: "wie spät?"}),
		replica.Answer{Text: "wie spät?", Server: server.name, Stamped: true, HasDeadline: true})
	check.Equal(d.t, "the error for "+caller.name, ask[replica.Answer](caller, "Request", replica.Question{Text: "zu spät", Fail: true}),
		replica.Answer{RemoteError: "zu spät"})
}
