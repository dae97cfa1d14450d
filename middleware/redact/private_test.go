package redact_test

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

func TestEveryWordOfAPrivateBodyIsHidden(t *testing.T) {
	const person = `{"name":"Zoë Li\nsenior","age":7,"pay":1.50e3,"city":"東京都","seen":{"zoe@mail.example":true}}`
	for _, c := range []struct{ body, text, want string }{
		{person, "name is too long: ZOË, li", "name is too long: *, *"},
		{person, `bad "Li\nsenior" in Li%20senior`, `bad "*\n*" in *%20*`},
		{person, `bad Zo\u00eb, \u6771\u4eac, Zo%C3%AB or Zo\xc3\xab`, "bad *, *, * or *"},
		{person, "age 7 is under 17", "age * is under 17"},
		{person, "pay 1500 in 京都", "pay * in *"},
		{person, "no MX for mail.example, cut to seni", "no MX for *.*, cut to *"},
		{person, "Zoë failed as [redacted]", "* failed as *"},
		{"\x0a\x08Lovelace\x10\x24", "no user lovelace", "no user *"},
		{`"` + strings.Repeat("x", 16<<20) + " " + `Lovelace"`, "no user Lovelace", redact.Withheld},
	} {
		view := redact.Policy{}.View(&transport.Message{Body: []byte(c.body), Headers: map[string]string{"hf-private": "typed"}})
		check.Equal(t, "the body", view.Body, redact.Withheld)
		check.Equal(t, c.text, strings.ReplaceAll(view.Text(c.text), redact.Hidden, "*"), c.want)
	}
}
