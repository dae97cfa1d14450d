package upgrade

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
	"github.com/holdfast/holdfast/transport"
)

// indexHeader has an event's index in the ledger.
const indexHeader = "event-index"

// samples are the shapes that events take in turn. Each fills in a message that has a topic, a key and an ID.
var samples = []func(m *transport.Message, b broker){
	// Every field, with text that brokers must escape and a body that is no text.
	func(m *transport.Message, b broker) {
		m.Body, m.ContentType = []byte("\x00\xff\r\n"+m.ID), "application/octet-stream"
		m.Source, m.CorrelationID, m.CausationID, m.Version = "till 7", "flow/ü", "parent 100%", 1<<40
		m.Time = time.Date(2026, 2, 3, 4, 5, 6, 123456789, time.UTC)
		m.ExpiresAt = time.Date(2200, 1, 2, 3, 4, 5, 987654321, time.UTC)
		maps.Copy(m.Headers, map[string]string{
			"authorization": "Bearer sample", "Status": "404", "ce-id": "mine", "ce_id": "mine", "my näme": " two\r\nlines ", "empty": "",
		})
		if b.priorities && m.Topic == unordered.Topic { // a priority would cost it its order
			m.Priority = 3
		}
	},
	// No field: the bus makes the ID, and RabbitMQ's transport reads the time from it.
	func(m *transport.Message, _ broker) { m.ID = "" },

	// Bodies that a decoder might unwrap. An untyped handler and a user's codec get them as they came.
	func(m *transport.Message, _ broker) {
		m.Body, m.ContentType = []byte("\xef\xbb\xbf{\"total\":5}"), "application/json"
	},
	func(m *transport.Message, _ broker) {
		m.Body = fmt.Appendf(nil, `{"specversion":"1.0","id":%q,"source":%q,"type":%q,"data":{"total":5}}`, m.ID, replica.Service, m.Topic)
		m.ContentType = "application/cloudevents+json"
	},
	func(m *transport.Message, _ broker) {
		const gzippedBraces = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xab\xae\x05\x00\x43\xbf\xa6\xa3\x02\x00\x00\x00"
		m.Body, m.ContentType, m.Headers["content-encoding"] = []byte(gzippedBraces), "application/json", "gzip"
	},
}

func sample(index int, topic, key string, b broker) *transport.Message {
	m := &transport.Message{ID: fmt.Sprint("event-", index), Topic: topic, Key: key, Headers: map[string]string{indexHeader: strconv.Itoa(index)}}
	samples[index%len(samples)](m, b)
	return m
}

// whole says how got, which has been through a broker, differs from the event that was published.
func whole(got, published *transport.Message) error {
	if stamp := got.Headers[replica.StampHeader]; stamp != replica.Stamp(got) {
		return fmt.Errorf("it is %q, and the wrapper around the transport saw %q", replica.Stamp(got), stamp)
	}
	return same(got, published)
}

// same compares every field, but for those that a bus fills in and the wrapper's stamp.
func same(got, published *transport.Message) error {
	want := published.Clone()
	want.ID, want.Time, want.Source = cmp.Or(want.ID, got.ID), cmp.Or(want.Time, got.Time), cmp.Or(want.Source, replica.Service)
	g, w := reflect.ValueOf(normal(got)), reflect.ValueOf(normal(want))
	for field, value := range g.Fields() {
		if wanted := w.FieldByIndex(field.Index); field.IsExported() && !reflect.DeepEqual(value.Interface(), wanted.Interface()) {
			return fmt.Errorf("its %s is %#v, and was published as %#v", field.Name, value, wanted)
		}
	}
	return nil
}

func normal(m *transport.Message) transport.Message {
	n := *m.Clone()
	delete(n.Headers, replica.StampHeader)
	n.Time, n.ExpiresAt, n.DeliverAt = n.Time.UTC(), n.ExpiresAt.UTC(), n.DeliverAt.UTC()
	n.Body = append([]byte{}, n.Body...)
	return n
}
