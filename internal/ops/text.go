package ops

import (
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Escape makes other people's text safe to show, by writing controls and stray bytes as Go escapes.
func Escape(text string) string {
	return ReplaceControls(text, func(char string) string { return strings.Trim(strconv.Quote(char), `"`) })
}

// ReplaceControls replaces each byte that is not UTF-8, and each character that could move the cursor, break the line or
// reorder it.
func ReplaceControls(text string, with func(char string) string) string {
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if r == utf8.RuneError && size == 1 || isControl(r) {
			char = with(char)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Shorten cuts text to so many characters, and marks the cut. Redact it first: half a secret is no longer recognised.
func Shorten(text string, longest int) string {
	for i := range text {
		if longest--; longest < 0 {
			return text[:i] + "…"
		}
	}
	return text
}

// ParseAge reads a length of time as people type it, days included.
func ParseAge(text string) (d time.Duration, ok bool) {
	// "M" is left alone, and so refused: it may mean months.
	age := strings.NewReplacer(" ", "", "D", "d", "H", "h", "S", "s").Replace(text)
	if days, ok := strings.CutSuffix(age, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			age = strconv.FormatUint(n*24, 10) + "h"
		}
	}
	d, err := time.ParseDuration(age)
	return d, err == nil && d >= 0
}

// Mentioning returns a search for text, in any letter case. Every field has the empty text.
func Mentioning(text string) func(field string) bool {
	text = strings.ToLower(text)
	return func(field string) bool { return text == "" || strings.Contains(strings.ToLower(field), text) }
}
