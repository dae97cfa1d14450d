package cloudevent

import (
	"fmt"
	"net/url"
	"strings"
)

// Escape percent-encodes any bytes into a header name or value that every broker carries.
func Escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

// Unescape undoes percent-encoding. Text that is not so encoded is another client's, and stays as it is.
func Unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}

// escape encodes only the bytes that keep refuses, which net/url cannot be asked to do.
func escape(s string, keep func(byte) bool) string {
	var out []byte
	for i := range len(s) {
		switch {
		case !keep(s[i]):
			if out == nil {
				out = append(out, s[:i]...)
			}
			out = fmt.Appendf(out, "%%%02X", s[i])
		case out != nil:
			out = append(out, s[i])
		}
	}
	if out == nil {
		return s
	}
	return string(out)
}
