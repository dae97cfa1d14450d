package redact

import (
	"bytes"
	"encoding/json"
	"mime"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/core/packing"
)

const maxBody = packing.MaxSearched

// maxSecret is how much of a withheld body is looked for in errors.
const maxSecret = 64 << 10

// search hides the secrets of one event, and notes their values in found unless that is nil.
type search struct {
	names names
	found map[string]struct{}
	depth int // of JSON inside strings
}

func (s search) note(value string) {
	if s.found != nil {
		s.found[value] = struct{}{}
	}
}

func (s search) header(name, value string) string {
	if !s.names.secret(name) {
		return s.inString(value)
	}
	s.note(value)
	// "Bearer abc" and "a=1; b=2" hold secrets that an error may quote alone.
	for part := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(" ;=", r) }) {
		if len(part) >= minRepeated && !strings.EqualFold(part, "bearer") {
			s.note(part)
		}
	}
	return Hidden
}

// body searches a body, and returns the function that writes it once all the event's secrets are known.
func (s search) body(contentType string, body []byte) func(repeats *scrubber) string {
	if len(body) == 0 {
		return func(*scrubber) string { return "" }
	}
	if len(body) <= maxBody {
		if tree, ok := parseJSON(bytes.TrimPrefix(body, []byte("\ufeff"))); ok {
			s.walk(tree)
			return tree.write
		}
		if form, ok := parseForm(contentType, body); ok {
			return s.form(form)
		}
	}
	// It is not shown, but an error may quote it or a part of it.
	start := string(body[:min(len(body), maxSecret)])
	s.note(start)
	s.text(start)
	return func(*scrubber) string { return Withheld }
}

func parseForm(contentType string, body []byte) (url.Values, bool) {
	if media, _, _ := mime.ParseMediaType(contentType); media != "application/x-www-form-urlencoded" {
		return nil, false
	}
	pairs := strings.TrimRight(string(body), "\r\n")
	form, err := url.ParseQuery(pairs)
	// ParseQuery takes any text for the name of a field with no value.
	return form, err == nil && !slices.ContainsFunc(strings.Split(pairs, "&"), func(pair string) bool { return !formPair.MatchString(pair) })
}

func (s search) form(form url.Values) func(*scrubber) string {
	for name, values := range form {
		for i, value := range values {
			if s.names.secret(name) {
				s.note(value)
				values[i] = Hidden
			} else {
				values[i] = s.inString(value)
			}
		}
	}
	return func(repeats *scrubber) string {
		for _, values := range form {
			for i := range values {
				values[i] = repeats.replace(values[i])
			}
		}
		return strings.ReplaceAll(form.Encode(), url.QueryEscape(Hidden), Hidden)
	}
}

// node is a JSON value that keeps its fields' order, their duplicates and its numbers' digits.
type node struct {
	name     string     // in its object
	token    json.Token // a scalar, or the delimiter that opens it
	children []*node
}

// parseJSON takes only an object or an array. A bare string or number has no name to judge it by.
func parseJSON(data []byte) (*node, bool) {
	if data = bytes.TrimSpace(data); len(data) == 0 || data[0] != '{' && data[0] != '[' || !utf8.Valid(data) || !json.Valid(data) {
		return nil, false
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	return readNode(dec), true
}

// readNode ignores errors, since the text is valid. That also bounds its depth.
func readNode(dec *json.Decoder) *node {
	n := &node{}
	n.token, _ = dec.Token()
	if _, nested := n.token.(json.Delim); !nested {
		return n
	}
	for dec.More() {
		var name string
		if n.token == json.Delim('{') {
			token, _ := dec.Token()
			name, _ = token.(string)
		}
		child := readNode(dec)
		child.name, n.children = name, append(n.children, child)
	}
	_, _ = dec.Token()
	return n
}

func (s search) walk(n *node) {
	if text, ok := n.token.(string); ok {
		n.token = s.inString(text)
	}
	labelled := slices.ContainsFunc(n.children, s.isLabel)
	for _, child := range n.children {
		if s.names.secret(child.name) || labelled && strings.HasSuffix(squash(child.name), "value") {
			s.noteAll(child)
			child.token, child.children = Hidden, nil
		} else {
			s.walk(child)
		}
	}
}

var labels = []string{"name", "key", "field", "fieldname", "path", "type", "attribute", "property"}

// isLabel finds the name in {"name": "password", "value": "…"}, and the path in a JSON Patch.
func (s search) isLabel(n *node) bool {
	text, ok := n.token.(string)
	return ok && slices.Contains(labels, squash(n.name)) && s.names.secret(text)
}

func (s search) noteAll(n *node) {
	switch v := n.token.(type) {
	case string:
		s.note(v)
	case json.Number:
		s.note(v.String())
	}
	for _, child := range n.children {
		s.noteAll(child)
	}
}

// inString searches a value that is not secret itself, but may hold JSON or a URL that has one.
func (s search) inString(text string) string {
	if s.depth++; s.depth <= 8 && strings.ContainsAny(text, "{") {
		if tree, ok := parseJSON([]byte(text)); ok {
			s.walk(tree)
			if shown := tree.write(&scrubber{}); strings.Contains(shown, Hidden) {
				return shown
			}
			return text
		}
	}
	return s.text(text)
}

func (n *node) write(repeats *scrubber) string {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	scalar := func(token json.Token) {
		if text, ok := token.(string); ok {
			token = repeats.replace(text)
		}
		_ = enc.Encode(token)       // it came from valid JSON
		out.Truncate(out.Len() - 1) // Encode ends the line
	}
	var write func(*node)
	write = func(n *node) {
		open, nested := n.token.(json.Delim)
		if !nested {
			scalar(n.token)
			return
		}
		out.WriteRune(rune(open))
		for i, child := range n.children {
			if i > 0 {
				out.WriteByte(',')
			}
			if open == '{' {
				scalar(child.name)
				out.WriteByte(':')
			}
			write(child)
		}
		out.WriteRune(rune(open) + '}' - '{') // ']' is as far from '['
	}
	write(n)
	return out.String()
}
