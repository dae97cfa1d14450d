package contracts

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
)

// oddTopic and oddIDs have what a broker must escape, would trim, or could take for escaped already.
const oddTopic = "Größe_1.>.50%25/$"

var oddIDs = []string{" two\r\nlines\t", "%41+%zz \"ü\"", "nul\x00", strings.Repeat("é", 127) + "!"}

// queueTopic goes by RabbitMQ's default exchange, which cannot take a delayed event.
const queueTopic = "by.queue"

// guestGroup reads a joined stream on NATS, which cannot take one either.
const guestGroup = "guest"

// layouts give a site settings under which topics have other names in the broker. Each returns the topics of each
// group that is to read them.
var layouts = map[string]func(*rig) map[string][]string{
	rabbitMQ.name: othersExchanges, natsServer.name: joinedStream, apacheKafka.name: sharedTopics,
}

func othersExchanges(r *rig) map[string][]string {
	s := r.site.(*rabbitSite)
	own := func(name string) string { return s.cfg.Namespace + "-" + name }
	s.cfg.Exchanges = []amqp.Exchange{
		{Name: own("topic"), Kind: amqp.Topic, Topics: []string{"by.key"}},
		{Name: own("direct"), Kind: amqp.Direct, Topics: []string{"by.type"}, RoutingKey: "fixed", NameFrom: amqp.TypeProperty},
		{Name: own("fanout"), Kind: amqp.Fanout, Topics: []string{"by.header"}, RoutingKey: "fixed", NameFrom: amqp.Header("event")},
		{Name: own("headers"), Kind: amqp.Headers, Topics: []string{"by.match"}},
	}
	owner, err := s.node.Dial(r).Channel()
	check.OK(r, err)
	for i, e := range s.cfg.Exchanges {
		check.OK(r, owner.ExchangeDeclare(e.Name, string(e.Kind), true, false, false, false, nil))
		s.cfg.Exchanges[i].Existing = true
	}
	s.cfg.Exchanges = append(s.cfg.Exchanges,
		amqp.Exchange{Name: own("each:"), Kind: amqp.Fanout, Topics: []string{"by.exchange"}, PerTopic: true, RoutingKey: "fixed"},
		amqp.Exchange{Kind: amqp.Default, Topics: []string{queueTopic}, RoutingKey: own("jobs"), NameFrom: amqp.TypeProperty})
	s.cfg.Queues = map[string]amqp.Queue{group: {Name: own("jobs")}}
	return map[string][]string{group: {oddTopic, "by.key", "by.type", "by.header", "by.match", "by.exchange", queueTopic}}
}

func joinedStream(r *rig) map[string][]string {
	s := r.site.(*natsSite)
	_, err := s.plainClient().CreateStream(r.ctx, jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"theirs.>"}, MaxBytes: 8 << 20})
	check.OK(r, err)
	s.cfg.Streams = []string{"THEIRS"}
	return map[string][]string{group: {oddTopic}, guestGroup: {"theirs.placed", "theirs.50%25.Größe"}}
}

func sharedTopics(r *rig) map[string][]string {
	s := r.site.(*kafkaSite)
	theirs := kmsg.NewCreateTopicsRequestTopic()
	theirs.Topic, theirs.NumPartitions, theirs.ReplicationFactor = "their_"+s.cfg.Namespace, 1, 1
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = append(create.Topics, theirs)
	created, err := create.RequestWith(r.ctx, s.plainClient())
	check.OK(r, err)
	check.Equal(r, "the error of making a topic", created.Topics[0].ErrorCode, 0)
	s.cfg.Families = []kafka.Family{{Pattern: "post.#", Topic: "posts"}}
	s.cfg.Existing = []kafka.Family{{Pattern: "theirs.*", Topic: theirs.Topic}}
	return map[string][]string{group: {oddTopic, "post.created", "post." + oddTopic, "theirs.placed"}}
}

// An event whose topic or ID had changed would not decrypt, and would die at its first attempt. Where the broker has
// delayed events, some take that way too.
func TestAnEncryptedEventKeepsItsTopicAndIDWhereverTheBrokerPutsIt(t *testing.T) {
	onEach(t, field.Chosen(t), brokers, func(r *rig) {
		groups := layouts[r.broker.name](r)
		bus := r.bus(eventbus.Config{Payload: r.packer(newKey)})
		for name, topics := range groups {
			var handled ledger
			var routes []eventbus.Route
			var msgs []*eventbus.Message
			for _, topic := range topics {
				private := eventbus.NewTopic[note](topic).RequireEncryption()
				routes = append(routes, private.Route(func(ctx context.Context, n note) error {
					check.Equal(r, "the value", n, note{canary})
					if due := eventbus.DeliveryFrom(ctx).DeliverAt; time.Now().Before(due) {
						r.Errorf("an event of %s came before it was due", topic)
					}
					return handled.handle(ctx, n.Text)
				}))
				msgs = append(msgs, r.oddEvents(private)...)
			}
			r.subscribe(bus, eventbus.Subscription{Group: name, Retry: oneRetry}, routes...)
			for _, m := range msgs {
				if r.broker.delays && m.ID == oddIDs[0] && m.Topic != queueTopic && name != guestGroup {
					m.DeliverAt = time.Now().Add(2 * time.Second)
				}
			}
			check.OK(r, bus.Publish(eventbus.Confirmed(r.ctx), msgs...))
			var events []names
			for _, m := range msgs {
				events = append(events, namesOf(m))
			}
			handled.seeThrough(r, bus.Group(name), events)
		}
	})
}

func (r *rig) oddEvents(topic eventbus.Topic[note]) (msgs []*eventbus.Message) {
	for _, id := range oddIDs {
		m, err := topic.Message(note{canary})
		check.OK(r, err)
		m.ID, msgs = id, append(msgs, m)
	}
	return msgs
}

func TestAnEncryptedReplyKeepsItsTopic(t *testing.T) {
	onEach(t, field.Chosen(t), answering, func(r *rig) {
		groups := layouts[r.broker.name](r)
		bus := r.bus(eventbus.Config{Payload: r.packer(newKey)})
		for name, topics := range groups {
			var functions []eventbus.Function[note, note]
			var routes []eventbus.Route
			for i, topic := range topics {
				in, out := eventbus.NewTopic[note](topic), eventbus.NewTopic[note](topics[(i+1)%len(topics)])
				f := eventbus.NewFunction(in.RequireEncryption(), out.RequireEncryption())
				functions, routes = append(functions, f), append(routes, f.Route(bus, func(_ context.Context, n note) (note, error) {
					return note{fmt.Sprint(n.Text, " to ", topic)}, nil
				}))
			}
			r.subscribe(bus, eventbus.Subscription{Group: name}, routes...)
			for i, f := range functions {
				reply, err := f.Request(r.ctx, bus, note{canary})
				check.OK(r, err)
				check.Equal(r, "the reply", reply, note{fmt.Sprint(canary, " to ", topics[i])})
			}
		}
	})
}
