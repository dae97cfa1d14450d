package record_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

var full = &transport.Message{
	ID: "i", Topic: "t", Key: "\xff", ContentType: "c", Source: "s", CorrelationID: "f", CausationID: "p", ReplyTo: "r",
	Time: time.Unix(1, 2).UTC(), ExpiresAt: time.Unix(5, 0).UTC(), DeliverAt: time.Unix(3, 0).UTC(), Version: 12, Priority: 255,
	Headers: map[string]string{"h": "\x00"}, Body: []byte("b"),
}

func TestEveryFieldIsStoredAndTheFormatStays(t *testing.T) {
	for field, value := range reflect.ValueOf(*full).Fields() {
		check.Equal(t, "whether the sample lacks "+field.Name, value.IsZero(), false)
	}
	const stored = "\x01\x01i\x02\x01t\x03\x01\xff\x04\x01c\x05\x01s\x06\x01f\x07\x01p\x08\x01r\x09\x1e1970-01-01T00:00:01.000000002Z" +
		"\x0a\x141970-01-01T00:00:05Z\x0b\x141970-01-01T00:00:03Z\x0c\x0212\x0d\x03255\x0e\x01h\x0f\x01\x00\x10\x01b"
	check.Equal(t, "the record", string(record.Append(nil, full)), stored)
	for _, want := range []*transport.Message{full, {}, {Headers: map[string]string{"empty": "", "b": "c"}}} {
		if got, err := record.Parse(record.Append(nil, want)); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(record.Append(nil, full))
	f.Add([]byte("\x0f\x01v"))
	f.Add([]byte("\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := record.Parse(data); err == nil && m.Size() > len(data) {
			t.Errorf("%d bytes became a message of %d", len(data), m.Size())
		}
	})
}
