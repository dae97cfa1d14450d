package amqp

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// The headers for what another client's message has, and a [transport.Message] has no field for.
const (
	encodingHeader = "content-encoding"

	// originalPrefix goes before the name of a sender's header that the broker or Holdfast would act on in a copy.
	originalPrefix = "original-"
)

// directReplyTo begins the address that the broker gives a caller with no queue.
const directReplyTo = "amq.rabbitmq.reply-to"

// adopt returns the topic of a message from the broker. What a copy would lose, it first moves to headers.
func (c *Config) adopt(d *amqp091.Delivery) (topic string) {
	unwrapMoved(d)
	topic = c.topicOf(d)
	keepProperties(d)
	if _, copied := d.Headers[topicHeader].(string); copied { // its route and its deaths are Holdfast's own
		return topic
	}
	var acted []string
	var cloudPrefix string
	for name := range d.Headers {
		if name == retriesHeader || brokerOwned(name) && name != returnsHeader && name != "x-acquired-count" {
			acted = append(acted, name)
		}
		cloudPrefix = max(cloudPrefix, cloudEventPrefix(name))
	}
	for _, name := range acted {
		keep(d, originalPrefix+name, d.Headers[name])
	}
	if cloudPrefix != "" {
		topic = cmp.Or(topic, text(d.Headers[cloudPrefix+"type"]))
		if id := text(d.Headers[cloudPrefix+"id"]); d.MessageId == "" && len(id) <= maxShortString {
			d.MessageId = id
		}
	}
	key := d.RoutingKey
	if key != topic && key != "" && !slices.ContainsFunc(c.Exchanges, func(e Exchange) bool { return e.RoutingKey == key }) {
		keep(d, "routing-key", key)
	}
	return topic
}

// keepProperties moves the properties that a copy cannot have to headers.
func keepProperties(d *amqp091.Delivery) {
	if d.UserId != "" {
		keep(d, "user-id", d.UserId)
	}
	if d.Expiration != "" {
		keep(d, "expiration", d.Expiration)
	}
	if d.DeliveryMode != 0 && d.DeliveryMode != amqp091.Persistent {
		keep(d, "delivery-mode", d.DeliveryMode)
	}
	if d.ReplyTo == directReplyTo { // by itself it is no address, and the broker refuses it in a copy
		keep(d, "reply-to", d.ReplyTo)
		d.ReplyTo = ""
	}
}

func keep(d *amqp091.Delivery, name string, value any) {
	if d.Headers == nil {
		d.Headers = amqp091.Table{}
	}
	d.Headers[spareName(d.Headers, name)] = value
}

// spareName returns name, or if the sender has a header of that name, "name~1" and so on, as [event.Headers] does.
func spareName[V any](headers map[string]V, name string) string {
	name = name[:min(len(name), maxShortString-len("~8192"))]
	for n, spare := 1, name; ; n++ {
		if _, taken := headers[spare]; !taken {
			return spare
		}
		spare = name + "~" + strconv.Itoa(n)
	}
}

// showProperties gives m a header for each property of d that copies keep, and that m has no field for.
func showProperties(m *transport.Message, d *amqp091.Delivery) {
	show := func(name, value string) {
		if own, taken := m.Headers[name]; !taken || own != value {
			if m.Headers == nil {
				m.Headers = map[string]string{}
			}
			m.Headers[spareName(m.Headers, name)] = value
		}
	}
	if d.ContentEncoding != "" && m.Headers[encodingHeader] != d.ContentEncoding {
		new(event.Headers).Add(m, encodingHeader, d.ContentEncoding) // it takes the name, since a codec goes by that
	}
	if d.Type != "" && d.Type != m.Topic {
		show("type", d.Type)
	}
	if !inRange(d.Timestamp) && m.Time.Unix() != d.Timestamp.Unix() {
		show("timestamp", rawTime(d.Timestamp))
	}
}

// cloudEventPrefix returns the prefix of a CloudEvent's attributes if header is its version, and otherwise "". The AMQP
// binding has the first two, and bridges from HTTP and Kafka leave the others.
func cloudEventPrefix(header string) string {
	switch prefix, ok := strings.CutSuffix(header, "specversion"); prefix {
	case "cloudEvents_", "cloudEvents:", "ce-", "ce_":
		if ok {
			return prefix
		}
	}
	return ""
}

// readCloudEvent fills in the fields that m's properties left empty. The attributes stay headers too.
func readCloudEvent(m *transport.Message, prefix string) {
	m.Source = cmp.Or(m.Source, m.Headers[prefix+"source"])
	m.Key = cmp.Or(m.Key, m.Headers[prefix+"partitionkey"])
	m.ContentType = cmp.Or(m.ContentType, m.Headers[prefix+"datacontenttype"])
	if at := moment(m.Headers[prefix+"time"]); m.Time.IsZero() && inRange(at) {
		m.Time = at
	}
}

// unwrapMoved undoes what moving a message to another queue did to it.
func unwrapMoved(d *amqp091.Delivery) {
	exchange, wrapped := d.Headers[exchangeHeader].(string)
	if !wrapped {
		return
	}
	d.Exchange, d.Priority = exchange, cmp.Or(d.Priority, uint8(number(d.Headers[priorityHeader])))
	delete(d.Headers, exchangeHeader)
	delete(d.Headers, priorityHeader)
}
