package nats

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxHeaderBlock = limits.NATSMaxHeaders
	copyHeadroom   = limits.NATSCopyHeadroom
)

const (
	typeHeader    = "content-type"
	typeAttribute = "ce-datacontenttype"

	kindAttribute = "ce-type"
	escapedKind   = cloudevent.OwnPrefix + "escaped-" + kindAttribute
)

var binding = cloudevent.Binding{Prefix: "ce-", PercentEncode: true, KeyAttribute: true, ContentTypeAttribute: true, Carries: carries, Own: isOwn}

// carries reports whether a header would arrive unchanged, and mean nothing to the server or a client.
func carries(name, value string) bool { return limits.NATSCarries(name, value) }

func isPlainName(name string) bool { return limits.NATSPlainName(name) }

// isOwn leaves to the handler another client's headers that only begin like Holdfast's.
func isOwn(name string) bool {
	return cloudevent.IsCopyHeader(name) || name == spareIDHeader || name == spareTimeHeader || name == deliverAtHeader
}

// dropServersNotes removes what the server adds to an event that it sources or republishes into another stream, so that
// a handler gets the headers that were published. A message that is no CloudEvent keeps them, as they may be all that
// identifies it. What a forwarder adds to a delayed event goes too.
func dropServersNotes(header natsgo.Header) {
	const sourced = "Nats-Stream-Source"
	if isForwardID(natsgo.MsgIdHdr, header[natsgo.MsgIdHdr]) {
		delete(header, natsgo.MsgIdHdr)
	}
	if header[sourced] == nil && header[natsgo.JSSequence] == nil || header["ce-id"] == nil {
		return
	}
	for _, name := range []string{sourced, natsgo.JSStream, natsgo.JSSubject, natsgo.JSSequence, natsgo.JSTimeStamp, natsgo.JSLastSequence} {
		delete(header, name)
	}
}

// encode sets no Nats-Msg-Id. The server would take a second publish of an ID, such as a replay, for a
// duplicate, and drop it without an error.
func encode(subject string, m *transport.Message) *natsgo.Msg { return new(encoder).encode(subject, m) }

// encoder reuses its memory, so each message lasts until the next is encoded.
type encoder struct {
	msg    natsgo.Msg
	values []string
}

func (e *encoder) encode(subject string, m *transport.Message) *natsgo.Msg {
	if e.msg.Header == nil {
		e.msg.Header, e.values = natsgo.Header{}, make([]string, 0, 10)
	}
	clear(e.msg.Header)
	e.msg.Subject, e.msg.Data, e.values = subject, m.Body, e.values[:0]
	binding.Encode(m, func(name, value string) {
		// The CloudEvents Go SDK does not percent-decode, and would take "a/b;%20c=d" for a bad media type.
		if name == typeAttribute && value != m.ContentType && carries(name, m.ContentType) && !strings.Contains(m.ContentType, "%") {
			value = m.ContentType
		}
		e.values = append(e.values, value)
		e.msg.Header[name] = slices.Clip(e.values[len(e.values)-1:])
	})
	if !m.DeliverAt.IsZero() {
		e.msg.Header.Set(deliverAtHeader, cloudevent.FormatTime(m.DeliverAt))
	}
	return &e.msg
}

// encodeEvent is encode for a message whose subject gives its topic. If that is another client's CloudEvent, which a
// handler forwards, CloudEvents readers find in it what its sender wrote.
func (e *encoder) encodeEvent(subject string, m *transport.Message) *natsgo.Msg {
	out := e.encode(subject, m)
	if kind := m.Headers[kindAttribute]; carries(kindAttribute, kind) { // the escaped header stays, for the first release
		out.Header.Set(kindAttribute, kind)
	}
	// Plain JSON is the program's own value. To search each such body would slow every publish.
	if m.ContentType == "application/json" {
		return out
	}
	if envelope, _ := foreign.ParseEnvelope(m.ContentType, m.Body); envelope != nil { // this header would mean binary mode
		delete(out.Header, "ce-specversion")
	}
	return out
}

// decode fills in m, which has what the server tells, from a message of any client.
func decode(m *transport.Message, header natsgo.Header) *transport.Message {
	if spare := header.Get(spareTimeHeader); spare != "" {
		m.Time = cmp.Or(cloudevent.ParseTime(spare), m.Time)
	}
	binding.Decode(m, fields(header))
	if text := header.Get(deliverAtHeader); text != "" {
		// Another client may have written a time with which the event could not be published again.
		if due := cloudevent.ParseTime(text); cloudevent.Holds(due) && (m.ExpiresAt.IsZero() || m.ExpiresAt.After(due)) {
			m.DeliverAt = due
		}
	}
	if m.ID == "" {
		m.ID = cmp.Or(header.Get(natsgo.MsgIdHdr), cloudevent.Unescape(header.Get(spareIDHeader)))
	}
	return m
}

// fields yields the headers, with repeated ones joined as in HTTP.
func fields(header natsgo.Header) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for name, values := range header {
			if name == typeAttribute && slices.Equal(values, header[typeHeader]) { // it would cost each event a second pass
				continue
			}
			value := strings.Join(values, ", ")
			if name == kindAttribute && header[escapedKind] != nil && cloudevent.Unescape(header.Get(escapedKind)) == value { // see encodeEvent
				continue
			}
			if givesNoField(header, name, values) {
				name, value = cloudevent.EscapeHeader(name, value)
			}
			if !yield(name, value) {
				return
			}
		}
	}
}

// givesNoField reports whether an attribute is to stay a header, by rules that give the same result for its copies. One
// that a copy must escape does. And since headers come in no order, of several letter cases the lowest is the field.
func givesNoField(header natsgo.Header, name string, values []string) bool {
	if name == "" || name[0] != 'c' && name[0] != 'C' {
		return false
	}
	lower := strings.ToLower(name)
	isUsable := func(values []string) bool {
		return !slices.ContainsFunc(values, isRewritten) && (lower != typeHeader || !slices.Equal(values, []string{""}))
	}
	switch {
	case lower != typeHeader && !strings.HasPrefix(lower, binding.Prefix):
		return false
	case !isUsable(values):
		return true
	case name == lower:
		return false
	}
	for other, values := range header {
		if other > name && strings.EqualFold(other, name) && isUsable(values) {
			return true
		}
	}
	return false
}

// isRewritten reports whether the client would change a value that it has read, if it were to send it.
func isRewritten(value string) bool {
	return strings.HasSuffix(value, " ") || strings.HasSuffix(value, "\t") || strings.IndexByte(value, '\r') >= 0
}

func headerBytes(header natsgo.Header) int {
	n := len("NATS/1.0\r\n\r\n")
	for name, values := range header {
		for _, value := range values {
			n += len(name) + len(": \r\n") + len(value)
		}
	}
	return n
}

// check refuses what no server would store.
func (t *Transport) check(m *transport.Message) error {
	if len(m.Body) > t.cfg.MaxBodyBytes {
		return fmt.Errorf("%w: the body is %d bytes; MaxBodyBytes is %d", transport.ErrPermanent, len(m.Body), t.cfg.MaxBodyBytes)
	}
	if m.ReplyTo != "" && m.Headers[replyAttribute] == "" {
		if err := t.inbox.checkAddress(m.ReplyTo); err != nil {
			return err
		}
	}
	if m.Size()-len(m.Body) < maxHeaderBlock/8 { // it fits however it is escaped
		return nil
	}
	return fits(encode("", m), t.cfg.MaxBodyBytes+maxHeaderBlock, copyHeadroom)
}

// fits refuses a message that leaves less than spare bytes of the server's limits.
func fits(out *natsgo.Msg, maxPayload, spare int) error {
	switch size := headerBytes(out.Header); {
	case size > maxHeaderBlock-spare:
		return fmt.Errorf("%w: the headers take %d bytes; JetStream leaves room for %d", transport.ErrPermanent, size, maxHeaderBlock-spare)
	case size+len(out.Data) > maxPayload-spare:
		return fmt.Errorf("%w: the body and headers take %d bytes; the server's max_payload leaves room for %d", transport.ErrPermanent, size+len(out.Data), maxPayload-spare)
	}
	return nil
}
