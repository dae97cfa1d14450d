package main

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/ops"
)

func isURL(s string) bool { return strings.Contains(s, "://") }

// refuseURL keeps a misplaced URL, and its password, from reaching the broker as a name.
func refuseURL(place, value string) error {
	if isURL(value) {
		return fmt.Errorf("found a URL in place of %s; the broker's URL goes after --url", place)
	}
	return nil
}

// secret is a password with the text that leads up to it. Going by both leaves other text alone when
// the password is a common word.
type secret struct{ lead, password string }

// secrets are the passwords that the user gave, in whatever place. The flag parser quotes what it
// refuses, and cannot know that it holds one.
type secrets []secret

// labelled finds a database's "password=" and all that follows, and a key of the event log.
var labelled = regexp.MustCompile(`(?is)(password\s*=\s*)(.+)|([\w.-]:)([\w+/-]{43}=.*)`)

// findSecrets looks for "user:password@" and for what is labelled. It parses no URL, since a mistyped one
// counts too.
func findSecrets(texts []string) (found secrets) {
	for _, text := range texts {
		quoted := strconv.Quote(text)
		for _, form := range []string{text, ops.Escape(text), quoted[1 : len(quoted)-1]} {
			if m := labelled.FindStringSubmatch(form); m != nil {
				found = append(found, secret{lead: m[1] + m[3], password: m[2] + m[4]})
			}
			login := form[:max(strings.LastIndex(form, "@"), 0)]
			start := 0
			if before, after, _ := strings.Cut(login, ":"); strings.HasPrefix(after, "//") {
				start = len(before) + 1 // past the scheme
			} else if strings.HasPrefix(before, "-") {
				start = strings.Index(before, "=") + 1 // past the flag's name
			}
			if user, password, _ := strings.Cut(login[start:], ":"); password != "" {
				found = append(found, secret{lead: user + ":", password: password})
			}
		}
	}
	return found
}

// hide masks each password in text, even one that was cut short. Where several match, the longest
// match wins, so that one password's beginning does not uncover the end of another.
func (s secrets) hide(text string) string {
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		longest := 0
		for _, sec := range s {
			if strings.HasSuffix(text[:i], sec.lead) {
				longest = max(longest, commonPrefix(text[i:], sec.password))
			}
		}
		if longest == 0 {
			out.WriteByte(text[i])
			continue
		}
		out.WriteString("xxxxx")
		i += longest - 1
	}
	return out.String()
}

func commonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// hideIn returns a writer that masks the passwords within each Write.
func (s secrets) hideIn(w io.Writer) io.Writer { return hidingWriter{s, w} }

type hidingWriter struct {
	secrets secrets
	next    io.Writer
}

func (w hidingWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(w.next, w.secrets.hide(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}
