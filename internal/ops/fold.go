package ops

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
	"unicode"

	"github.com/holdfast/holdfast/transport"
)

const (
	folded       = "*"
	maxPattern   = 300 // characters
	causeIDBytes = 5
)

var (
	// A piece is quoted text, or a word with what joins the parts of a number, a time, an address or an ID.
	piece = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\B'[^']*'\B|(?:\B-)?` + word)
	bare  = regexp.MustCompile(word)

	// Such a number tells one failure from another, and not one event from another.
	statusCode = regexp.MustCompile(`^(?:[1-5]\d\d|\d{4}|\d[0-9A-Z]{4})$`)
	codeLabel  = regexp.MustCompile(`(?i)\b(?:status|code|http|smtp|sqlstate|error|returned)[ :=(]*$`)
	term       = regexp.MustCompile(`^(?i:u?int(?:8|16|32|64)|float(?:32|64)|utf-?(?:8|16)|base(?:32|64)|sha-?\d+|md5|x509|ipv[46]|(?:tcp|udp)[46]|http2|oauth2|s3)$`)
)

// Scripts that put no space beside a number have no words here, or a whole sentence would be one.
const (
	letter = `(?:\pN|[^\P{L}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])`
	word   = letter + `+(?:[-_.@+]+` + letter + `+|:\d` + letter + `*)*`
)

// fold returns the first line of a redacted cause, with a star for all that names one event: its ID and key, other IDs,
// numbers, times and addresses, and quoted values of its body.
func fold(cause string, m *transport.Message) string {
	cause, _, _ = strings.Cut(strings.TrimSpace(cause), "\n")
	cause = Shorten(cause, 4*maxPattern)
	foldWord := func(w string) string {
		if w == m.ID || w == m.Key || varies(w) {
			return folded
		}
		return w
	}
	var out strings.Builder
	end := 0
	for _, at := range piece.FindAllStringIndex(cause, -1) {
		out.WriteString(cause[end:at[0]])
		text := cause[at[0]:at[1]]
		quoted := text[0] == '"' || text[0] == '\''
		switch end = at[1]; {
		case quoted && hasValue(m.Body, `"`+text[1:len(text)-1]+`"`):
			out.WriteString(text[:1] + folded + text[:1])
		case quoted:
			out.WriteString(bare.ReplaceAllStringFunc(text, foldWord))
		case text != m.ID && text != m.Key && len(text) <= 5 && statusCode.MatchString(text) && codeLabel.MatchString(cause[max(at[0]-16, 0):at[0]]):
			out.WriteString(text)
		default:
			out.WriteString(foldWord(text))
		}
	}
	return Shorten(strings.TrimSpace(out.String()+cause[end:]), maxPattern)
}

func varies(word string) bool {
	const randomLetters = 20 // as in base32
	if strings.ContainsFunc(word, unicode.IsDigit) {
		return !term.MatchString(word)
	}
	return strings.Contains(word, "@") || len(word) >= randomLetters && !strings.ContainsFunc(word, func(r rune) bool { return r < 'A' || r > 'Z' })
}

// hasValue reports whether a JSON body has quoted text as a value, and not only as the name of a field.
func hasValue(body []byte, quoted string) bool {
	for {
		_, after, found := bytes.Cut(body, []byte(quoted))
		if !found || !bytes.HasPrefix(bytes.TrimLeft(after, " \t\r\n"), []byte(":")) {
			return found
		}
		body = after
	}
}

// causeID names a folded cause in a URL or a flag. It is the same in every process that has the same policy.
func causeID(pattern string) string {
	sum := sha256.Sum256([]byte(pattern))
	return hex.EncodeToString(sum[:causeIDBytes])
}

// IsCauseID reports whether text has the form of a [Cause]'s ID.
func IsCauseID(text string) bool {
	raw, err := hex.DecodeString(text)
	return err == nil && len(raw) == causeIDBytes
}
