package redact

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	// A shorter word is hidden only if the body has it as a whole word, since it is part of so many others.
	minPiece = 4

	// maxScanned bounds the bytes that are searched for one text. Words past it are hidden unseen.
	maxScanned = 4 << 30
)

const (
	hexDigit      = `[0-9a-fA-F]`
	escapedLetter = `\\[uU]` + hexDigit + `{4}|(?:\\x|%)[89a-fA-F]` + hexDigit
)

var (
	// A match is a word, unless its group matches: that is a mark, or an escape of Go, JSON or a URL that stands between words.
	wordInText = regexp.MustCompile(`(\[(?:redacted|withheld)\]|\\u00[0-7]` + hexDigit + `|(?:\\x|%)[0-7]` + hexDigit + `|\\[nrt])|(?:[\pL\pN\pM]|` + escapedLetter + `)+`)
	fieldName  = regexp.MustCompile(`^[A-Za-z_][A-Za-z_-]*[0-9]{0,2}$`)
)

// privateBody is a body of which every value is secret. An error may quote a value in part, in another case or among
// other text, so it is hidden word by word.
type privateBody struct {
	body  []byte
	typed bool // the keys of its maps are hidden elsewhere

	once   sync.Once
	values []byte // in lower case
	short  map[string]bool
	whole  scrubber
}

// hide returns text as it is if p is nil. It withholds all of it if the body is too large to search.
func (p *privateBody) hide(text string) string {
	if p == nil || text == "" {
		return text
	}
	if len(p.body) > maxBody {
		return Withheld
	}
	p.once.Do(p.learn)
	seen, scanned := map[string]bool{}, int64(0)
	return wordInText.ReplaceAllStringFunc(p.whole.replace(text), func(word string) string {
		switch {
		case !strings.ContainsAny(word, `[\%`):
		case wordInText.FindStringSubmatch(word)[1] != "":
			return word
		default: // it has escaped letters, which only data has
			return Hidden
		}
		lower := strings.ToLower(word)
		secret, known := seen[lower]
		if !known {
			if len(lower) < minPiece && utf8.RuneCountInString(lower) == len(lower) {
				secret = p.short[lower]
			} else {
				scanned += int64(len(p.values))
				secret = scanned > maxScanned || bytes.Contains(p.values, []byte(lower))
			}
			seen[lower] = secret
		}
		if secret {
			return Hidden
		}
		return word
	})
}

func (p *privateBody) learn() {
	p.values, p.short, p.whole.min = p.body, map[string]bool{}, minPiece
	if tree, ok := parseJSON(p.body); ok {
		p.values = nil
		p.collect(tree)
	}
	p.values = bytes.ToLower(p.values)
	for word := range bytes.FieldsFuncSeq(p.values, func(r rune) bool { return !isPart(r) }) {
		if len(word) < minPiece && !p.short[string(word)] {
			p.short[string(word)] = true
		}
	}
}

// collect leaves out the names of a typed event's fields, which errors need.
func (p *privateBody) collect(n *node) {
	if !p.typed || !fieldName.MatchString(n.name) {
		p.add(n.name)
	}
	switch v := n.token.(type) {
	case string:
		p.add(v)
	case json.Number:
		number, _ := v.Float64() // one out of range is infinite, and harmless
		p.add(v.String())
		p.add(fmt.Sprint(number))
	}
	for _, child := range n.children {
		p.collect(child)
	}
}

func (p *privateBody) add(value string) {
	p.values = append(append(p.values, value...), 0)
	if len(value) >= minPiece {
		p.whole.values = append(p.whole.values, value[:min(len(value), maxSecret)])
	}
}
