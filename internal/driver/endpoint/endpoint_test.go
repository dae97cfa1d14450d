package endpoint_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func parse(entries ...string) (string, error) {
	nodes, err := endpoint.ParseAll(entries, []string{"bus", "sasl_ssl"}, func(u *url.URL) (string, error) {
		password, _ := u.User.Password()
		return fmt.Sprintf("%s|%s|%s|%s%s", u.Scheme, u.User.Username(), password, u.Host, u.Path), nil
	})
	return strings.Join(nodes, " "), err
}

func TestAddressesAreReadAsBrokersOwnToolsWriteThem(t *testing.T) {
	for entry, want := range map[string]string{
		"bus://me:Qr(t^9,x@a:1/v":      "bus|me|Qr(t^9,x|a:1/v",
		`bus://dom\me:{"ü"}+[<|>]@a`:   `bus|dom\me|{"ü"}+[<|>]|a`,
		" BUS://a\r\n":                 "bus|||a",
		"a:1":                          "bus|||a:1",
		"a:1, [::1]:2,":                "bus|||a:1 bus|||[::1]:2",
		"SASL_SSL://me:pw@a:1,b:2":     "sasl_ssl|me|pw|a:1 sasl_ssl|me|pw|b:2",
		"bus://x:1,2@a:1, bus://y@b/v": "bus|x|1,2|a:1 bus|y||b/v",
	} {
		got, err := parse(entry)
		if err != nil || got != want {
			t.Errorf("%q gives %q and error %v, want %q", entry, got, err, want)
		}
	}
}

func TestAnAddressThatCouldBeMisreadIsRefusedWithoutItsPassword(t *testing.T) {
	for entry, want := range map[string]string{
		"":                                   "must start with bus://",
		"bus:/me:secret@a":                   "must start with bus://",
		"http://me:secret@a":                 "must start with bus:// or sasl_ssl://",
		"bus://me:1/secret@a":                "ambiguous",
		"bus://me:secret@a:1,me:secret@b":    "several URLs",
		"bus://me:secret@a bus://b":          "several URLs",
		"bus://me:secret@a,,b":               "must name a host",
		"bus://me:secret@a,b:0":              "port",
		"bus://me:secret%@a":                 "malformed",
		"bus://" + strings.Repeat("a,", 101): "more than 100 nodes",
	} {
		_, err := parse(entry)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(fmt.Sprint(err, endpoint.Redact([]string{entry})), "secret") {
			t.Errorf("%q gives error %v, want one with %q", entry, err, want)
		}
	}
}

func TestAnyPasswordWorksOnceEscapedAsTheManualSays(t *testing.T) {
	check.Seed(t, 2000)
	escape := strings.NewReplacer("/", "%2F", "?", "%3F", "#", "%23", "%", "%25", "@", "%40", " ", "%20")
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringMatching(`[ -~é€]{0,12}`).Draw(t, "password")
		got, err := parse("bus://me:" + escape.Replace(password) + "@a:1,b:2")
		if want := "bus|me|" + password + "|a:1 bus|me|" + password + "|b:2"; err != nil || got != want {
			t.Fatalf("got %q and error %v, want %q", got, err, want)
		}
	})
}
