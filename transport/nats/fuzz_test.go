package nats

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func FuzzPlainConfirmAgreesWithJSON(f *testing.F) {
	for _, answer := range []string{
		`{"stream":"shop","seq":7}`, `{"stream":"shop","seq":7,"duplicate":true}`, `{"stream":"","seq":7}`,
		`{"stream":"shop","seq":18446744073709551616}`, `{"error":{"code":503},"stream":"shop","seq":0}`,
		`{"stream":"0","seq":00}`, `{"stream":"a\","seq":7}`, "{\"stream\":\"\n\",\"seq\":7}",
	} {
		f.Add([]byte(answer))
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		sequence, ok := plainConfirm(answer)
		if !ok {
			return // encoding/json reads it
		}
		var want struct {
			Stream string
			Seq    uint64
			Error  any
		}
		if err := json.Unmarshal(answer, &want); err != nil || want.Stream == "" || want.Error != nil || want.Seq != sequence {
			t.Errorf("%q is taken for the confirm of %d; as JSON it is %+v, %v", answer, sequence, want, err)
		}
	})
}

// A name that can be read back is no other's.
func FuzzNamesCanBeReadBack(f *testing.F) {
	for _, name := range []string{"a.b", "a~b", "a=2E", "%3E.>", "%25", "a@1", "ü"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if consumer, err := consumerName(name); err == nil {
			group, err := url.PathUnescape(strings.NewReplacer("=", "%", "~", ".").Replace(consumer))
			check.OK(t, err)
			check.Equal(t, "the group", group, name)
			check.Equal(t, consumer+" has a character that means something", strings.ContainsAny(consumer, ".*>@/\\ "), false)
		}
		if m := (&transport.Message{Topic: name, Key: name}); m.Validate() == nil {
			n := names{"shop"}
			check.Equal(t, "the topic", n.topic(n.subject(m)), name)
			check.Equal(t, "the subject has a wildcard or a space", strings.ContainsAny(n.subject(m), "*> \t\r\n"), false)
		}
	})
}

func FuzzAHeaderArrivesAsTextAndMeansNothingToTheServer(f *testing.F) {
	f.Add("Nats-Rollup", "all", "42")
	f.Add("a: b", " c\r\nd: e", "\r\n")
	f.Fuzz(func(t *testing.T, name, value, key string) {
		m := sampleEvent()
		if m.Headers, m.Key = map[string]string{name: value}, key; m.Validate() != nil {
			return
		}
		header := encode("", m).Header
		for name, values := range header {
			if limits.NATSOwned(name) || strings.ContainsAny(name, ": \r\n") || strings.ContainsAny(values[0], "\r\n") || values[0] != strings.TrimSpace(values[0]) {
				t.Errorf("it sends %q: %q", name, values)
			}
		}
		check.Same(t, "the event", decode(&transport.Message{Topic: m.Topic, Body: m.Body}, header), m)
	})
}
