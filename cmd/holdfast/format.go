package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/ops"
)

// jsonEvent has exactly one of Body and BodyBase64.
type jsonEvent struct {
	Topic         string            `json:"topic"`
	ID            string            `json:"id,omitempty"`
	Key           string            `json:"key,omitempty"`
	Version       int64             `json:"version,omitempty"`
	Source        string            `json:"source,omitempty"`
	Time          time.Time         `json:"time,omitzero"`
	ExpiresAt     time.Time         `json:"expires_at,omitzero"`
	CorrelationID string            `json:"correlation_id,omitempty"`
	CausationID   string            `json:"causation_id,omitempty"`
	ContentType   string            `json:"content_type,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	Body          *string           `json:"body,omitempty"`
	BodyBase64    []byte            `json:"body_base64,omitempty"`
	Payload       *packed           `json:"payload,omitempty"`

	// Exact has the fields above that are not UTF-8, which JSON cannot hold.
	Exact map[string][]byte `json:"exact_base64,omitempty"`
}

func newJSONEvent(m *eventbus.Message, p *packed) jsonEvent {
	e := jsonEvent{
		Topic: m.Topic, ID: m.ID, Key: m.Key, Version: m.Version, Source: m.Source,
		Time: m.Time.UTC(), ExpiresAt: m.ExpiresAt.UTC(), CorrelationID: m.CorrelationID, CausationID: m.CausationID,
		ContentType: m.ContentType, Headers: m.Headers, Payload: p,
	}
	e.keepExact(map[string]string{
		"topic": m.Topic, "id": m.ID, "key": m.Key, "source": m.Source,
		"correlation_id": m.CorrelationID, "causation_id": m.CausationID, "content_type": m.ContentType,
	}, "")
	if e.keepExact(m.Headers, "headers."); utf8.Valid(m.Body) {
		e.Body = new(string(m.Body))
	} else {
		e.BodyBase64 = m.Body
	}
	return e
}

func (e *jsonEvent) keepExact(fields map[string]string, prefix string) {
	for name, value := range fields {
		if utf8.ValidString(name) && utf8.ValidString(value) {
			continue
		}
		if e.Exact == nil {
			e.Exact = map[string][]byte{}
		}
		e.Exact[prefix+ops.Escape(name)] = []byte(value)
	}
}

// formatJSON returns v as one line, without its line feed.
func formatJSON(v any) (string, error) {
	line, err := json.Marshal(v)
	// Marshal leaves DEL, the C1 controls and the direction marks as they are.
	return ops.ReplaceControls(string(line), func(char string) string {
		r, _ := utf8.DecodeRuneInString(char)
		return fmt.Sprintf(`\u%04x`, r)
	}), err
}

// formatTime writes a time as --since and --until take it, and the zero time as nothing.
func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

// formatNumber writes 0 as nothing.
func formatNumber[N int | int64](n N) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}

// shorten cuts redacted text to fit a table.
func shorten(text string) string { return ops.Shorten(text, 100) }
