package cloudevent_test

import (
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

var fuzzedBindings = []cloudevent.Binding{
	{Prefix: "ce_"},
	{Prefix: "ce-", PercentEncode: true, KeyAttribute: true, Carries: func(name, value string) bool { return !strings.Contains(name+value, " ") }},
}

func FuzzAMessageSurvivesItsHeaders(f *testing.F) {
	f.Add("shop", "42", "tenant", "a", int64(1), int64(1770000000), uint32(1))
	f.Add("a b%41", "\xff\r\n", "CE-ID", "%zz", int64(0), int64(-1), uint32(0))
	f.Add("urn:holdfast:unknown", "", "holdfast-escaped-x", "", int64(0), int64(0), uint32(0))
	f.Fuzz(func(t *testing.T, short, key, name, value string, version, seconds int64, nanos uint32) {
		m := &transport.Message{
			ID: "id" + short, Topic: "t", Key: key, Source: short, ContentType: short, CorrelationID: short, CausationID: short,
			Headers: map[string]string{name: value}, Version: version, Time: time.Unix(seconds, int64(nanos%1e9)).UTC(),
		}
		if m.Validate() != nil {
			return
		}
		for _, b := range fuzzedBindings {
			headers, got := map[string]string{}, &transport.Message{}
			b.Encode(m, func(name, value string) { headers[name] = value })
			if got.Topic = b.Type(maps.All(headers)); !b.KeyAttribute {
				got.Key = key
			}
			if b.Decode(got, maps.All(headers)); !reflect.DeepEqual(got, m) {
				t.Errorf("by way of %q:\n got %+v\nwant %+v", headers, got, m)
			}
			check.Equal(t, "what it has of a copy", cloudevent.DecodeCopy(maps.All(headers)), cloudevent.Copy{})
		}
	})
}

func FuzzAnyHeaderIsReadWithNoNegativeCount(f *testing.F) {
	for _, name := range []string{"ce_entityversion", "ce-time", "holdfast-retries", "holdfast-attempts", "holdfast-escaped-%"} {
		f.Add(name, "-99999999999999999999")
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		headers := maps.All(map[string]string{name: value})
		for _, b := range fuzzedBindings {
			var m transport.Message
			b.Decode(&m, headers)
			if c := cloudevent.DecodeCopy(headers); m.Version < 0 || c.Retries < 0 || c.Retries+1 < 0 || c.Attempts < 0 {
				t.Errorf("got version %d and %+v", m.Version, c)
			}
		}
	})
}
