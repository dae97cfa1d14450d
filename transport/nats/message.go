package nats

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxHeaderBlock = 1<<16 - 1 // JetStream stores no more
	copyHeadroom   = 2 << 10   // what a dead letter adds, with the beginning of its cause
)

var binding = cloudevent.Binding{Prefix: "ce-", PercentEncode: true, KeyAttribute: true, Carries: carries}

// carries reports whether a header would arrive unchanged, and mean nothing to the server or a client.
func carries(name, value string) bool {
	oddName := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }
	oddValue := func(r rune) bool { return r < ' ' || r > '~' }
	return !isServers(name) && !strings.EqualFold(name, "Status") && !strings.EqualFold(name, "Description") &&
		!strings.ContainsFunc(name, oddName) && !strings.ContainsFunc(value, oddValue) &&
		value != "" && value == strings.TrimSpace(value)
}

func isServers(name string) bool { return len(name) >= 5 && strings.EqualFold(name[:5], "Nats-") }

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
		e.msg.Header, e.values = natsgo.Header{}, make([]string, 0, 8)
	}
	clear(e.msg.Header)
	e.msg.Subject, e.msg.Data, e.values = subject, m.Body, e.values[:0]
	binding.Encode(m, func(name, value string) {
		e.values = append(e.values, value)
		e.msg.Header[name] = slices.Clip(e.values[len(e.values)-1:])
	})
	return &e.msg
}

// reencode copies an event that came with header, without what a plain client meant for the server.
func reencode(subject string, m *transport.Message, header natsgo.Header) *natsgo.Msg {
	out := encode(subject, m)
	if own := header.Get(binding.Prefix + "type"); own != "" {
		out.Header.Set(binding.Prefix+"type", own)
	}
	return out
}

// decode fills in m, which has what the server tells, from a message of any client.
func decode(m *transport.Message, header natsgo.Header) *transport.Message {
	binding.Decode(m, fields(header))
	m.ID = cmp.Or(m.ID, header.Get(natsgo.MsgIdHdr))
	return m
}

// fields yields the headers that are not the server's, with repeated ones joined as in HTTP.
func fields(header natsgo.Header) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for name, values := range header {
			if !isServers(name) && !yield(name, strings.Join(values, ", ")) {
				return
			}
		}
	}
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
	if m.ReplyTo != "" {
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
