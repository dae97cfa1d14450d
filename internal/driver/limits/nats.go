package limits

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// The limits of NATS and its transport.
const (
	NATSMaxPayload      = 1 << 20   // the default of the server's max_payload
	NATSMaxHeaders      = 1<<16 - 1 // JetStream stores no more
	NATSCopyHeadroom    = 2 << 10   // what a dead letter adds, with the beginning of its cause
	NATSMaxConsumerName = 240       // of the server's 255, which leaves room for a suffix
	NATSKeySlots        = 32        // a stored format, and the most partitions that a group can have
	NATSMaxDeliverAfter = 10 * 365 * 24 * time.Hour
)

const natsInbox = "_INBOX"

var nats = Broker{
	Name: "NATS",
	Can: transport.Capabilities{
		System: "nats", MaxDelay: delay.Max, MaxHold: delay.Max, MaxDeliverAfter: NATSMaxDeliverAfter,
		CountsReturns: true, History: true, ReadOnly: true, Check: checkNATSEvent,
	},
	CheckSubscription: checkNATSSubscription, CheckReply: checkNATSReply, InboxPrefix: natsInbox + ".",
}

// NATSCarries reports whether a header would arrive unchanged, and mean nothing to the server or a client.
func NATSCarries(name, value string) bool {
	oddValue := func(r rune) bool { return r < ' ' || r > '~' }
	return NATSPlainName(name) && !strings.ContainsFunc(value, oddValue) && value != "" && value == strings.TrimSpace(value)
}

// NATSPlainName is the part of [NATSCarries] that is about the name.
func NATSPlainName(name string) bool {
	odd := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }
	return !NATSOwned(name) && !strings.EqualFold(name, "Status") && !strings.EqualFold(name, "Description") && !strings.ContainsFunc(name, odd)
}

// NATSOwned reports whether a header is the server's.
func NATSOwned(name string) bool { return len(name) >= 5 && strings.EqualFold(name[:5], "Nats-") }

// NATSPlainSubject reports whether a subject is printable ASCII, with no empty word, wildcard or "~".
func NATSPlainSubject(subject string) bool {
	odd := func(r rune) bool { return r <= ' ' || r >= '~' || r == '*' || r == '>' }
	return !strings.ContainsFunc(subject, odd) && !slices.Contains(strings.Split(subject, "."), "")
}

// NATSConsumerName spells a group as one word that is also a safe file name: "." becomes "~", and any other byte but a
// letter, a digit, "_" and "-" becomes "=" and two hex digits. It is a stored format.
func NATSConsumerName(group string) string {
	var name []byte
	for _, c := range []byte(group) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '_', c == '-':
			name = append(name, c)
		case c == '.':
			name = append(name, '~')
		default:
			name = fmt.Appendf(name, "=%02X", c)
		}
	}
	return string(name)
}

func checkNATSEvent(m *transport.Message) error {
	// The header marks a request that a handler forwards, with the address that it came with.
	if m.ReplyTo != "" && m.Headers["ce-replyto"] == "" {
		if first, rest, _ := strings.Cut(m.ReplyTo, "."); !strings.HasPrefix(first, natsInbox) || rest == "" || !NATSPlainSubject(m.ReplyTo) {
			return refuse("ReplyTo %q is not a NATS inbox; leave it unset, and call Request", m.ReplyTo)
		}
	}
	headers := natsHeaders(m)
	if kind := m.Headers["ce-type"]; NATSCarries("ce-type", kind) {
		headers["ce-type"] = kind
	}
	if m.ContentType != "application/json" {
		if envelope, _ := foreign.ParseEnvelope(m.ContentType, m.Body); envelope != nil {
			delete(headers, "ce-specversion")
		}
	}
	return checkNATSSize(headers, m.Body, NATSMaxPayload-NATSCopyHeadroom)
}

// checkNATSReply leaves no room for a dead letter, which a reply never becomes.
func checkNATSReply(m *transport.Message) error {
	return checkNATSSize(natsHeaders(m), m.Body, NATSMaxPayload)
}

// natsHeaders returns the headers that the transport writes for m.
func natsHeaders(m *transport.Message) map[string]string {
	headers := map[string]string{}
	binding := cloudevent.Binding{Prefix: "ce-", PercentEncode: true, KeyAttribute: true, ContentTypeAttribute: true, Carries: NATSCarries}
	binding.Encode(m, func(name, value string) { headers[name] = value })
	if name := "ce-datacontenttype"; NATSCarries(name, m.ContentType) && !strings.Contains(m.ContentType, "%") {
		headers[name] = m.ContentType
	}
	if !m.DeliverAt.IsZero() {
		headers[cloudevent.OwnPrefix+"deliver-at"] = cloudevent.FormatTime(m.DeliverAt)
	}
	return headers
}

func checkNATSSize(headers map[string]string, body []byte, limit int) error {
	size := len("NATS/1.0\r\n\r\n")
	for name, value := range headers {
		size += len(name) + len(": \r\n") + len(value)
	}
	if room := NATSMaxHeaders - NATSCopyHeadroom; size > room {
		return refuse("NATS takes %d bytes for the headers, and this event has %d; move some of them to the body", room, size)
	}
	return checkSize("NATS", "the body and headers", size+len(body), limit)
}

func checkNATSSubscription(s transport.Subscription) error {
	var err error
	switch {
	case s.Partitions > 1 && s.ReadOnly:
		err = unsupported("Partitions is %d, but a ReadOnly group on NATS has 1; leave it unset", s.Partitions)
	case s.Partitions > NATSKeySlots:
		err = unsupported("Partitions is %d; on NATS, set it to at most %d", s.Partitions, NATSKeySlots)
	case !s.Start.IsZero():
		err = unsupported("Start is set, but NATS keeps an event only until its groups have handled it; leave it unset, unless the group reads one of Streams")
	}
	return cmp.Or(checkName("NATS", "group", s.Group, len(NATSConsumerName(s.Group)), NATSMaxConsumerName), err)
}
