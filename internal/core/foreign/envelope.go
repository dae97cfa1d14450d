package foreign

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/holdfast/holdfast/transport"
)

const envelopeType = "application/cloudevents"

// Attributes past these bounds stay in the body alone.
const maxAttributeBytes, maxExtensions = 1024, 32

// Text returns a JSON body as UTF-8 with no byte order mark.
func Text(body []byte) ([]byte, error) {
	if len(body) == 0 || body[0] < 0x80 { // it has no mark, and need not be copied
		return body, nil
	}
	body, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	return body, err
}

// Envelope is the members of a CloudEvent in structured mode.
type Envelope map[string]json.RawMessage

// ParseEnvelope returns the envelope in an inflated body, or nil if it has none. One that is labelled as plain JSON
// or text, or not at all, counts too. The CloudEvents SDKs write to NATS with no content type.
func ParseEnvelope(contentType string, body []byte) (e Envelope, err error) {
	declared := isEnvelopeType(contentType)
	if !declared && (!mayBeJSON(contentType) || !bytes.Contains(body, []byte(`"specversion"`))) {
		return nil, nil
	}
	if body, err = Text(body); err == nil {
		err = json.Unmarshal(body, &e)
	}
	for _, name := range []string{"specversion", "id", "source", "type"} {
		if err == nil && e.attribute(name) == "" {
			err = fmt.Errorf("it has no %s", name)
		}
	}
	switch {
	case err == nil:
		return e, nil
	case declared:
		return nil, fmt.Errorf("the content type is %.80q, but the body is not one CloudEvent in JSON: %w", contentType, err)
	}
	return nil, nil
}

func mayBeJSON(contentType string) bool {
	return contentType == "" || strings.HasPrefix(contentType, "application/json") || strings.HasPrefix(contentType, "text/plain")
}

// Legible returns m's body as far as it can be decoded: inflated, as UTF-8, and in place of a CloudEvent in base64 its data.
func Legible(m *transport.Message) []byte {
	body, _, err := Inflate(m, MaxInflated)
	if err != nil {
		return m.Body
	}
	if e, _ := ParseEnvelope(m.ContentType, body); e.attribute("data_base64") != "" {
		if data, err := e.JSON(); err == nil {
			body = data
		}
	}
	if text, err := Text(body); err == nil {
		return text
	}
	return body
}

func isEnvelopeType(contentType string) bool {
	return len(contentType) >= len(envelopeType) && strings.EqualFold(contentType[:len(envelopeType)], envelopeType)
}

// attribute returns a member as text, or "" if it is missing or null.
func (e Envelope) attribute(name string) (text string) {
	if json.Unmarshal(e[name], &text) != nil {
		return string(e[name])
	}
	return text
}

// JSON returns the event's data as a JSON decoder reads it, which is null if it has none.
func (e Envelope) JSON() (data []byte, err error) {
	switch plain := cmp.Or(string(e["data"]), "null"); {
	case e.attribute("data_base64") == "":
		return []byte(plain), nil
	case plain != "null":
		return nil, errors.New("the CloudEvent has both data and data_base64")
	}
	if err := json.Unmarshal(e["data_base64"], &data); err != nil {
		return nil, fmt.Errorf("the CloudEvent's data_base64: %w", err)
	}
	return data, nil
}

// data returns the event's data as it would be in binary mode.
func (e Envelope) data() ([]byte, error) {
	contentType := strings.ToLower(e.attribute("datacontenttype"))
	if e.attribute("data_base64") == "" && (e["data"] == nil || contentType != "" && !strings.Contains(contentType, "json")) {
		return []byte(e.attribute("data")), nil
	}
	return e.JSON()
}

// Identify gives m the attributes of the envelope in its body, if there is one. Those that have no field become headers
// that begin with "ce-". The body stays as it is. m must be the caller's own.
func Identify(m *transport.Message) {
	if !mayBeJSON(m.ContentType) && !isEnvelopeType(m.ContentType) {
		return
	}
	body, _, _ := Inflate(m, MaxInflated) // whoever reads the data reports a bad body
	e, _ := ParseEnvelope(m.ContentType, body)
	maps.DeleteFunc(e, func(name string, value json.RawMessage) bool { return len(name)+len(value) > maxAttributeBytes })
	extensions := 0
	for _, name := range slices.Sorted(maps.Keys(e)) {
		switch value := e.attribute(name); name {
		case "specversion", "data", "data_base64":
		case "id":
			Replace(m, &m.ID, "id", value)
		case "source":
			Replace(m, &m.Source, "source", value)
		case "partitionkey":
			m.Key = cmp.Or(m.Key, value)
		case "correlationid":
			m.CorrelationID = cmp.Or(m.CorrelationID, value)
		case "causationid":
			m.CausationID = cmp.Or(m.CausationID, value)
		case "time":
			if t, err := time.Parse(time.RFC3339Nano, value); err == nil && (&transport.Message{Topic: "t", Time: t}).Validate() == nil {
				m.Time = t.UTC() // JSON cannot write every zone that it can read
			}
		case "type":
			addHeader(m, "ce-type", value)
		default:
			if extensions++; extensions <= maxExtensions {
				addHeader(m, "ce-"+name, value)
			}
		}
	}
}

// Replace sets a field of m, unless value is empty. What the field held stays in the header "original-" + name.
func Replace(m *transport.Message, field *string, name, value string) {
	if value != "" && value != *field {
		addHeader(m, "original-"+name, *field)
		*field = value
	}
}

func addHeader(m *transport.Message, name, value string) {
	if _, taken := m.Headers[name]; taken || value == "" {
		return
	}
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	m.Headers[name] = value
}

// Unwrap returns a copy of m whose body is inflated and out of its envelope, with the content type and encoding to match.
func Unwrap(m *transport.Message) (*transport.Message, error) {
	body, encoding, err := Inflate(m, MaxInflated)
	if err != nil {
		return nil, err
	}
	plain := *m
	plain.Body, plain.Headers = body, maps.Clone(m.Headers)
	maps.DeleteFunc(plain.Headers, func(name, _ string) bool { return strings.EqualFold(name, EncodingHeader) })
	addHeader(&plain, EncodingHeader, encoding)
	e, err := ParseEnvelope(m.ContentType, body)
	if e != nil {
		plain.ContentType = cmp.Or(e.attribute("datacontenttype"), "application/json")
		plain.Body, err = e.data()
	}
	return &plain, err
}
