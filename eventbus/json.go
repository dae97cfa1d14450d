package eventbus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/shape"
)

const jsonType = "application/json"

// decodeJSON is how a topic with no Codec reads an event, whichever client wrote it.
func decodeJSON[T any](m *Message, tombstone, strict bool) (v T, err error) {
	body, encoding, err := jsonOf(m, reflect.TypeFor[T]())
	switch {
	case err != nil:
		return v, err
	case tombstone && len(body) == 0, string(bytes.TrimSpace(body)) == "null":
		return nothing[T]()
	case (encoding != "" || strings.Contains(m.ContentType, "charset")) && !utf8.Valid(body): // it would be read with holes
		return v, fmt.Errorf("the body is not UTF-8; its content type is %.80q and its content encoding is %.80q", m.ContentType, encoding)
	}
	if err = json.Unmarshal(body, &v); err == nil && strings.HasPrefix(m.ContentType, "application/vnd.") && isBlank(v, body) {
		err = fmt.Errorf("nothing in a body of type %.80q fits; if that is an envelope, give the topic a Codec", m.ContentType)
	}
	if err == nil && strict {
		err = shape.Exact(reflect.TypeFor[T](), body)
	}
	return v, err
}

// jsonOf returns the JSON in m that a value of type t is read from, and the content encoding that is left.
func jsonOf(m *Message, t reflect.Type) (body []byte, encoding string, err error) {
	if body, encoding, err = foreign.Inflate(m, foreign.MaxInflated); err != nil {
		return nil, "", err
	}
	envelope, err := foreign.ParseEnvelope(m.ContentType, body)
	switch {
	case err == nil && envelope == nil, isEnvelope(t, envelope):
	case err != nil:
		return nil, "", err
	default:
		if body, err = envelope.JSON(); err != nil {
			return nil, "", err
		}
	}
	body, err = foreign.Text(body)
	return body, encoding, err
}

// nothing returns the value of an event that has none. Only a type that is itself written as null, or that holds
// nothing, can stand for that.
func nothing[T any]() (v T, err error) {
	if zero, _ := json.Marshal(&v); string(zero) == "null" || reflect.TypeFor[T]().Size() == 0 {
		return v, json.Unmarshal([]byte("null"), &v)
	}
	return v, errors.New("the event has no value; to take such events, make the topic's type a pointer")
}

// isBlank reports whether v, which was read from body, is a struct that has no field for anything in it.
func isBlank[T any](v T, body []byte) bool {
	value := reflect.Indirect(reflect.ValueOf(v))
	var members map[string]json.RawMessage
	if value.Kind() != reflect.Struct || value.NumField() == 0 || !value.IsZero() || json.Unmarshal(body, &members) != nil {
		return false
	}
	return len(members) > 0 && countFields(value.Type(), members) == 0
}

// isEnvelope reports whether a program that asks for a t wants the CloudEvent e itself, and not its data.
func isEnvelope(t reflect.Type, e foreign.Envelope) bool {
	raw := reflect.TypeFor[json.RawMessage]()
	if _, sdk := reflect.PointerTo(t).MethodByName("SpecVersion"); sdk || t == raw || t.Kind() == reflect.Interface {
		return true
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice:
		return t.Elem() != t && (t.Kind() == reflect.Pointer || e == nil) && isEnvelope(t.Elem(), e)
	case reflect.Map:
		return t.Elem() == raw || t.Elem().Kind() == reflect.Interface
	case reflect.Struct:
		return hasField(t, "specversion") || fitsEnvelope(t, e)
	}
	return false
}

// fitsEnvelope reports whether the struct t has fields for more of e than of e's data, and for little else.
func fitsEnvelope(t reflect.Type, e foreign.Envelope) bool {
	var data map[string]json.RawMessage
	text, _ := e.JSON()
	_ = json.Unmarshal(text, &data) // data that is no object has no members
	outer, inner := countFields(t, e), countFields(t, data)
	return outer > inner && (outer == len(fieldNames(t)) || inner == 0 && hasField(t, "data") && e["data"] != nil)
}

// countFields returns how many of the members the struct t has a field for.
func countFields(t reflect.Type, members map[string]json.RawMessage) (n int) {
	names := fieldNames(t)
	for member := range members {
		if slices.Contains(names, strings.ToLower(member)) {
			n++
		}
	}
	return n
}

func hasField(t reflect.Type, name string) bool { return slices.Contains(fieldNames(t), name) }

func fieldNames(t reflect.Type) (names []string) {
	for _, f := range reflect.VisibleFields(t) {
		if tag, _, _ := strings.Cut(f.Tag.Get("json"), ","); f.IsExported() && tag != "-" && (tag != "" || !f.Anonymous) {
			names = append(names, strings.ToLower(cmp.Or(tag, f.Name)))
		}
	}
	return names
}
