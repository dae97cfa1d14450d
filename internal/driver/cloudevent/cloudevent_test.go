package cloudevent_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func printable(name, value string) bool {
	return !strings.ContainsFunc(name+value, func(r rune) bool { return r <= ' ' || r > '~' })
}

var strict = cloudevent.Binding{Prefix: "ce-", PercentEncode: true, KeyAttribute: true, Carries: printable}

func TestAnyMessageComesBackWholeThroughHeadersThatTheBrokerCarries(t *testing.T) {
	check.Seed(t, 2000)
	text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
		rapid.SampledFrom([]string{"ce-id", "CE-Type", "Content-Type", "holdfast-source", "holdfast-escaped-a", "%41", "a+b", "urn:holdfast:unknown", "shop/eu"}))
	rapid.Check(t, func(t *rapid.T) {
		want := &transport.Message{
			ID: text.Draw(t, "id"), Key: text.Draw(t, "key"), Source: text.Draw(t, "source"), ContentType: text.Draw(t, "type"),
			Headers: rapid.MapOfN(text, text, 1, 5).Draw(t, "headers"), Version: rapid.Int64Min(0).Draw(t, "version"),
			CorrelationID: text.Draw(t, "correlation"), CausationID: text.Draw(t, "causation"), ReplyTo: text.Draw(t, "reply"),
			Time: time.Unix(1, 2).UTC(), ExpiresAt: time.Unix(3, 4).UTC(),
		}
		headers := map[string]string{}
		strict.Encode(want, func(name, value string) {
			if _, twice := headers[name]; twice || !printable(name, value) {
				t.Fatalf("bad header %q: %q", name, value)
			}
			headers[name] = value
		})
		got := &transport.Message{}
		if strict.Decode(got, maps.All(headers)); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v from %q", got, headers)
		}
	})
}

func TestAnotherClientsHeadersAreLeftAsTheyAre(t *testing.T) {
	got := &transport.Message{}
	strict.Decode(got, maps.All(map[string]string{"Ce-Id": "100%", "ce-subject": "s", "rate": "%41", "ce-time": "soon"}))
	check.Equal(t, "ID", got.ID, "100%")
	if want := map[string]string{"ce-subject": "s", "rate": "%41", "ce-time": "soon"}; !maps.Equal(got.Headers, want) {
		t.Errorf("the headers are %q", got.Headers)
	}
}

func TestAValueThatNoFieldHoldsStaysAHeader(t *testing.T) {
	own := cloudevent.Binding{Prefix: "ce_", Own: cloudevent.IsCopyHeader}
	got := &transport.Message{}
	own.Decode(got, func(yield func(name, value string) bool) {
		for _, h := range [][2]string{
			{"ce_id", "first"}, {"ce_id", "second"}, {"ce_id", "last"}, {"ce_id", ""}, {"ce_specversion", "0.3"},
			{"content-type", "text/plain"}, {"ce_datacontenttype", "text/html"}, {"ce_replyto", "a"}, {"ce_replyto", "a"},
			{"ce_source", "shop"}, {"holdfast-source", "other"}, {"holdfast-colour", "red"}, {"holdfast-retries", "2"},
			{"ce_time", "9999-12-31T23:59:59-10:00"}, {"ce_entityversion", "3"}, {"ce_entityversion", "x"},
		} {
			yield(h[0], h[1])
		}
	})
	check.Same(t, "the message", got, &transport.Message{ID: "last", ContentType: "text/plain", ReplyTo: "a", Source: "other", Version: 3, Headers: map[string]string{
		"ce_id~1": "", "ce_id~2": "first", "ce_id": "second", "ce_specversion": "0.3", "ce_datacontenttype": "text/html", "ce_source": "shop",
		"holdfast-colour": "red", "ce_time": "9999-12-31T23:59:59-10:00", "ce_entityversion": "x",
	}})
}

func TestATimeInAZoneThatJSONCannotWriteIsInUTC(t *testing.T) {
	for zone, want := range map[string]string{
		"+24:00": "2026-02-02T04:00:00Z", "-23:60": "2026-02-04T04:00:00Z", "+23:59": "2026-02-03T04:00:00+23:59",
	} {
		got := &transport.Message{}
		strict.Decode(got, maps.All(map[string]string{"ce-time": "2026-02-03T04:00:00" + zone}))
		written, err := json.Marshal(got.Time)
		check.OK(t, err)
		check.Equal(t, zone, string(written), `"`+want+`"`)
	}
}
