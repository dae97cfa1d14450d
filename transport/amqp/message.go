package amqp

import (
	"bytes"
	"strconv"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// encode sets no native expiration: the broker would drop the event unseen, where the bus
// dead-letters it with a cause. It empties headers, and uses it for the result.
func encode(m *transport.Message, headers amqp091.Table) amqp091.Publishing {
	clear(headers)
	for name, value := range m.Headers {
		headers[name] = value
	}
	// Each header costs about a twentieth of the rate, in the client and the broker.
	if m.Time.Unix() <= 0 || !event.TimeInID(m.ID).Equal(m.Time) {
		headers[timeHeader] = formatTime(m.Time)
	}
	if m.Key != "" {
		headers[keyHeader], headers[slotHeader] = m.Key, slotOf(m.Key)
	}
	if m.CausationID != "" {
		headers[causationHeader] = m.CausationID
	}
	if !m.DeliverAt.IsZero() {
		headers[deliverAtHeader] = formatTime(m.DeliverAt)
	}
	if m.Version != 0 {
		headers[versionHeader] = m.Version
	}
	if !m.ExpiresAt.IsZero() {
		headers[expiresHeader] = formatTime(m.ExpiresAt)
	}
	p := amqp091.Publishing{
		MessageId: m.ID, Type: m.Topic, AppId: m.Source, ContentType: m.ContentType,
		CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo, Priority: m.Priority,
		DeliveryMode: amqp091.Persistent, Headers: headers, Body: m.Body,
	}
	if encoding := m.Headers[encodingHeader]; len(encoding) <= maxShortString {
		p.ContentEncoding = encoding
	}
	if m.Time.Unix() > 0 { // the property is unsigned
		p.Timestamp = m.Time
	}
	return p
}

// encode is [encode] with the configured types of headers.
func (c *Config) encode(m *transport.Message) amqp091.Publishing {
	p := encode(m, amqp091.Table{})
	if c.spellsVersion(m) {
		p.Headers[versionHeader] = strconv.FormatInt(m.Version, 10)
	}
	return p
}

func (c *Config) spellsVersion(m *transport.Message) bool { return c.TextHeaders && m.Version != 0 }

// decode reads any message, whichever client sent it. The result shares no memory with d.
func decode(d *amqp091.Delivery, topic string) *transport.Message {
	m := &transport.Message{
		ID: d.MessageId, Topic: topic, Source: d.AppId, ContentType: d.ContentType, Body: bytes.Clone(d.Body),
		CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo, Priority: d.Priority,
	}
	var cloudPrefix string
	for name, value := range d.Headers {
		switch name {
		case keyHeader:
			m.Key = text(value)
		case versionHeader:
			m.Version = number(value)
		case timeHeader:
			m.Time = moment(value)
		case expiresHeader:
			m.ExpiresAt = moment(value)
		case deliverAtHeader:
			m.DeliverAt = moment(value)
		case causationHeader:
			m.CausationID = text(value)
		default:
			if reserved(name) {
				continue
			}
			if m.Headers == nil {
				m.Headers = make(map[string]string, len(d.Headers))
			}
			m.Headers[name] = text(value)
			cloudPrefix = max(cloudPrefix, cloudEventPrefix(name))
		}
	}
	if m.Time.IsZero() {
		m.Time = timeOf(d)
	}
	showProperties(m, d)
	if cloudPrefix != "" {
		readCloudEvent(m, cloudPrefix)
	}
	return m
}

// timeOf is the time of a message that has no time header. Its ID has the exact one, unless the publisher
// gave another timestamp. A timestamp that the broker wrote on arrival is not the publisher's.
func timeOf(d *amqp091.Delivery) time.Time {
	exact, stamp := event.TimeInID(d.MessageId), d.Timestamp.Unix()
	if inRange(exact) && (exact.Unix() == stamp || !exact.IsZero() && number(d.Headers[arrivalHeader])/1000 == stamp) {
		return exact
	}
	// The property is in seconds, but clients also put milliseconds and smaller units there.
	for _, t := range [...]time.Time{d.Timestamp, time.UnixMilli(stamp), time.UnixMicro(stamp), time.Unix(0, stamp)} {
		if inRange(t) {
			return t
		}
		if stamp < 0 {
			break
		}
	}
	return time.Time{}
}

// encodeCopy returns d as a retry or a dead letter. It leaves out the expiration, which would cut a
// delay short, and the user ID, which the broker checks against the publisher's login. [Config.adopt] has put
// both in headers.
func encodeCopy(d *amqp091.Delivery, topic, queue string, o transport.Settlement) amqp091.Publishing {
	headers := make(amqp091.Table, len(d.Headers)+5)
	for name, value := range d.Headers {
		if !brokerOwned(name) && name != postponedHeader && name != homeHeader {
			headers[name] = value
		}
	}
	headers[topicHeader], headers[retriesHeader] = topic, int64(o.Retries)
	if !o.PostponedAt.IsZero() {
		headers[postponedHeader] = formatTime(o.PostponedAt)
	}
	if o.Action == transport.DeadLetter {
		headers[causeHeader], headers[queueHeader] = event.ShortCause(o.Cause), queue
		headers[attemptsHeader], headers[deadAtHeader] = int64(o.Retries)+1, formatTime(time.Now())
	}
	return copyOf(d, headers)
}

func copyOf(d *amqp091.Delivery, headers amqp091.Table) amqp091.Publishing {
	return amqp091.Publishing{
		MessageId: d.MessageId, Type: d.Type, AppId: d.AppId, Timestamp: d.Timestamp,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Priority: d.Priority,
		DeliveryMode: amqp091.Persistent, Headers: headers, Body: d.Body,
	}
}

// headerSize is an upper bound on the frame that carries p's properties.
func headerSize(p amqp091.Publishing) int {
	return encodedSize(p.Headers) + propertyOverhead + len(p.MessageId) + len(p.Type) + len(p.AppId) +
		len(p.ContentType) + len(p.ContentEncoding) + len(p.CorrelationId) + len(p.ReplyTo)
}
