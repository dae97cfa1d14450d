package eventlog_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

var (
	secret  = bytes.Repeat([]byte{0xfb}, 32) // its base64 has both + and /
	encoded = base64.StdEncoding.EncodeToString(secret)
)

func TestKeysAreReadAsPeopleSaveThem(t *testing.T) {
	s := &ownStore{}
	logged(t, s, keyed(key(t, "b", 0xfb)), &transport.Message{ID: "e", Topic: "t"})
	for _, text := range []string{
		"a:KEY,b:KEY", "\ufeffa:KEY\r\nb:KEY\r\n", "# keys, newest first\n\n a : KEY # since May\n\tb:KEY,\n", `"a:KEY, b:KEY"`,
		"a:KEY,b:" + base64.RawURLEncoding.EncodeToString(secret),
	} {
		keys, err := eventlog.ParseKeys(strings.ReplaceAll(text, "KEY", encoded))
		check.OK(t, err)
		check.Equal(t, text, fmt.Sprint(keys), "[a b]")
		resent(t, reader(t, s, keys...), eventlog.Ref{ID: "e"})
	}
}

func TestBadKeysAreNamedButNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		" \n": "no key", "KEY": "id:base64", "a:KEY b:KEY": "comma", "KEY:abcd": "ID must be", ":KEY": "ID must be", "a:KEY,b:KEY!": "key 2",
		"a:abcd": "is 3 bytes", "a:KEY,a:KEY": `two keys have the ID "a"`, "\xff\xfea\x00:\x00": "UTF-16", strings.Repeat("KEY", 2000): "limit",
	} {
		_, err := eventlog.ParseKeys(strings.ReplaceAll(text, "KEY", encoded))
		check.Names(t, err, want)
		check.Equal(t, "the secret is quoted", strings.Contains(fmt.Sprint(err), encoded[:8]), false)
	}
}

func TestAKeyNeverPrintsItsSecret(t *testing.T) {
	cfg := keyed(key(t, "k", 'Z'))
	asJSON, err := json.Marshal(cfg)
	check.OK(t, err)
	shown := bytes.NewBuffer(asJSON)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
		for _, value := range []any{cfg, &cfg.Keys[0], struct{ nested eventlog.Config }{cfg}, reader(t, &ownStore{}, cfg.Keys...)} {
			fmt.Fprintf(shown, verb, value)
		}
	}
	for _, form := range []string{"ZZZZ", "90 90", "0x5a, 0x5a", "5a5a5a5a", "WlpaWlpa"} {
		check.Equal(t, form+" is shown", strings.Contains(shown.String(), form), false)
	}
}
