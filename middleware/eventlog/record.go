package eventlog

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Outcome is what happened to an event.
type Outcome string

// The outcomes of a publish, of a drop, and of a handling attempt.
const (
	Published     Outcome = "published" // Publish returned nil: the event was confirmed or buffered
	PublishFailed Outcome = "publish-failed"
	Dropped       Outcome = "dropped" // it was buffered, and will not be sent
	Handled       Outcome = "handled"
	Retried       Outcome = "retried"   // the attempt failed, and another is to follow
	Postponed     Outcome = "postponed" // the handler postponed it
	Released      Outcome = "released"  // it went back to the broker without using an attempt
	DeadLettered  Outcome = "dead-lettered"
	RequestFailed Outcome = "request-failed" // the handler's error was the request's answer
)

var outcomes = []Outcome{Published, PublishFailed, Dropped, Handled, Retried, Postponed, Released, DeadLettered, RequestFailed}

// Record is one publish, drop or handling attempt. Its text is UTF-8 with no NUL: any other byte is written
// as \xNN. It may hold control characters.
type Record struct {
	// Seq is the record's number, which the store gives it.
	Seq int64

	// Time is when the publish or attempt began, by its service's clock. Time and Took are in whole
	// microseconds.
	Time time.Time
	Took time.Duration

	Outcome Outcome

	// Error is redacted. That of a drop starts with the reason.
	Error string

	// Service made the record. Group and Attempt are set for a handling attempt.
	Service, Group string
	Attempt        int

	// These are the event's, and are not redacted. The CorrelationID of a request that a handler made is
	// that of the handler's flow.
	ID, Topic, Key, Source     string
	CorrelationID, CausationID string

	// These are redacted. Cut says that some of the headers or body is left out.
	ContentType string
	Headers     map[string]string
	Body        string
	Cut         bool

	// BodyBytes is the size of the event's own body.
	BodyBytes int

	// KeyID names the key that encrypted the original, and is empty if none was kept. Sealed is that
	// original, which a query may leave out unless it asks for Originals.
	KeyID  string
	Sealed []byte
}

// Position is a place in the log's order, which is by Time and then by Seq.
type Position struct {
	Time time.Time
	Seq  int64
}

// Position returns r's place, for [Query.After].
func (r Record) Position() Position { return Position{r.Time, r.Seq} }

const (
	maxName        = 2 << 10 // fits an entry of a PostgreSQL index
	maxError       = 4 << 10
	maxHeaderValue = 1 << 10
	maxHeaderBytes = 8 << 10
)

// fit returns the start of s as at most limit bytes that any database takes for text. It leaves its own
// result unchanged, so a query finds a key both by its bytes and as it is shown.
func fit(s string, limit int) (text string, cut bool) {
	if len(s) <= limit && utf8.ValidString(s) && !strings.Contains(s, "\x00") {
		return s, false
	}
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		next := s[:size]
		if r == 0 || r == utf8.RuneError && size == 1 {
			next = fmt.Sprintf(`\x%02x`, s[0])
		}
		if out.Len()+len(next) > limit {
			break
		}
		out.WriteString(next)
		s = s[size:]
	}
	return out.String(), s != ""
}

func fitName(s string) string {
	s, _ = fit(s, maxName)
	return s
}

func fitHeaders(headers map[string]string) (kept map[string]string, cut bool) {
	if len(headers) == 0 {
		return nil, false
	}
	kept, room := map[string]string{}, maxHeaderBytes
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		value, short := fit(headers[name], maxHeaderValue)
		name = fitName(name)
		if room -= len(name) + len(value); room < 0 {
			return kept, true
		}
		kept[name], cut = value, cut || short
	}
	return kept, cut
}
