package nats

import (
	"slices"
	"strings"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// A copy has these where the sender's own ce-id is empty, or its ce-time is no time. They are a stored format.
const (
	spareIDHeader   = cloudevent.OwnPrefix + "id"
	spareTimeHeader = cloudevent.OwnPrefix + "time"
)

// reencode copies an event m that came with header. The sender's headers stay as they were, and the copy gains only
// what the server had told of m: its ID and time.
func reencode(subject string, m *transport.Message, header natsgo.Header) *natsgo.Msg {
	out := &natsgo.Msg{Subject: subject, Data: m.Body, Header: inert(header)}
	for name := range out.Header {
		if cloudevent.IsCopyHeader(name) {
			delete(out.Header, name)
		}
	}
	if !has(out.Header, "ce-id") {
		out.Header.Set("ce-id", cloudevent.Escape(m.ID))
	}
	if !has(out.Header, "ce-time") {
		out.Header.Set("ce-time", cloudevent.FormatTime(m.Time))
	}
	read := decode(&transport.Message{Topic: m.Topic}, out.Header)
	if read.ID != m.ID {
		out.Header.Set(spareIDHeader, cloudevent.Escape(m.ID))
	}
	if !read.Time.Equal(m.Time) {
		out.Header.Set(spareTimeHeader, cloudevent.FormatTime(m.Time))
	}
	return out
}

// inert copies header, and escapes what the server would act on or the client would change.
func inert(header natsgo.Header) natsgo.Header {
	out := make(natsgo.Header, len(header))
	for name, values := range header {
		if isForwardID(name, values) {
			continue
		}
		if isPlainName(name) && !slices.ContainsFunc(values, isRewritten) {
			out[name] = append(out[name], values...)
			continue
		}
		for _, value := range values {
			out.Add(cloudevent.EscapeHeader(name, value))
		}
	}
	return out
}

// has looks for a header in any letter case.
func has(header natsgo.Header, name string) bool {
	for other := range header {
		if strings.EqualFold(other, name) {
			return true
		}
	}
	return false
}
