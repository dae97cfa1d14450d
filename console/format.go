package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/ops"
)

var formats = template.FuncMap{
	"link": link, "ago": ago, "span": span, "stamp": stamp, "sentence": sentence, "middle": middle,
	"short":  func(longest int, text string) string { return ops.Shorten(text, longest) },
	"number": func(n any) string { return number(fmt.Sprint(n)) }, // of any integer type
	"many":   func(n any, noun string) string { return many(fmt.Sprint(n), noun) },
	"iso":    func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },
	"pair":   func(a, b string) [2]string { return [2]string{a, b} },
}

// number puts commas between thousands.
func number(digits string) string {
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func many(digits, noun string) string {
	if digits != "1" {
		noun += "s"
	}
	return number(digits) + " " + noun
}

func counted(n int, noun string) string { return many(strconv.Itoa(n), noun) }

// span rounds a length of time to its largest unit.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = d.Abs(); {
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/day)
}

func ago(t time.Time) string {
	switch d := time.Since(t); {
	case t.IsZero():
		return "at an unknown time"
	case d.Abs() < time.Second:
		return "just now"
	case d < 0:
		return "in " + span(d)
	default:
		return span(d) + " ago"
	}
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000 UTC") }

// middle shortens a name there, since names that begin alike differ at their ends.
func middle(longest int, name string) string {
	if utf8.RuneCountInString(name) <= longest {
		return name
	}
	end := len(name)
	for range longest / 2 {
		_, size := utf8.DecodeLastRuneInString(name[:end])
		end -= size
	}
	return ops.Shorten(name, longest/2-1) + name[end:]
}

// sentence makes one of an error's text.
func sentence(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if first == utf8.RuneError {
		return text
	}
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(text[size:], ".") + "."
}

// body is a redacted body or state, ready to be shown.
type body struct {
	Text string
	Cut  bool
}

func newBody(text []byte) body {
	if len(text) > ops.MaxShownBody {
		return body{Text: string(text[:ops.MaxShownBody]), Cut: true}
	}
	const maxNested = 1000 // each level indents all that is within it
	var indented bytes.Buffer
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) > maxNested || json.Indent(&indented, text, "", "  ") != nil || indented.Len() > 4*ops.MaxShownBody {
		return body{Text: string(text)}
	}
	return body{Text: indented.String()}
}
