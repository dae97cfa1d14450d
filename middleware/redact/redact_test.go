package redact_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

func view(body string) redact.View {
	return redact.Policy{}.View(&transport.Message{Body: []byte(body)})
}

func hides(p redact.Policy, name string) bool {
	return p.View(&transport.Message{Headers: map[string]string{name: "v"}}).Headers[name] == redact.Hidden
}

func TestSecretNamesAreFoundInAnySpelling(t *testing.T) {
	for name := range strings.FieldsSeq(`password newPassword new_password NEW-PASSWORD NEWPASSWORD pass_word passwordHash user.pwd
		PIN pin pIn userPIN PINCode pin_code pincode NEWPIN pin2 pins card_pin otp OTP smsOtp otpcode one_time_code
		token access_token X-Auth-Token refreshtoken secret clientSecret SECRETKEY Authorization Set-Cookie api_key X-API-Key cvv`) {
		check.Equal(t, name+" is hidden", hides(redact.Policy{}, name), true)
	}
	for name := range strings.FieldsSeq(`shipping SHIPPING shippingAddress ShipPing mapping opinion spin ping pinned footprint hotpot
		passenger passport compass secretary key author id name traceparent`) {
		check.Equal(t, name+" is hidden", hides(redact.Policy{}, name), false)
	}
}

func TestUsersAddNames(t *testing.T) {
	p := redact.Policy{Fields: []string{" Date of Birth\r", "ssn", "пароль"}}
	check.OK(t, p.Validate())
	for name, want := range map[string]bool{"dateOfBirth": true, "user_SSN": true, "НовыйПароль": true, "password": true, "classname": false} {
		check.Equal(t, name+" is hidden", hides(p, name), want)
	}
	check.Names(t, redact.Policy{Fields: []string{"ok", " - "}}.Validate(), "Fields[1]")
	check.Names(t, redact.Policy{Fields: make([]string, 1001)}.Validate(), "limit is 1000")
}

func TestBodiesKeepAllButTheirSecrets(t *testing.T) {
	for body, want := range map[string]string{
		``: ``,
		`{"z":12345678901234567890,"a":[1.50,null,true,"<é>"],"shipping":{}}`: `{"z":12345678901234567890,"a":[1.50,null,true,"<é>"],"shipping":{}}`,
		"\ufeff[ {\"u\": {\"PIN\": 1234}} ]\r\n":                              `[{"u":{"PIN":"[redacted]"}}]`,
		`{"secrets":{"a":["x"]},"pass\u0077ord":"a","password":"b"}`:          `{"secrets":"[redacted]","password":"[redacted]","password":"[redacted]"}`,
		`{"inner":"{\"otp\":\"998877\"}"}`:                                    `{"inner":"{\"otp\":\"[redacted]\"}"}`,
		`{"link":"https://x.example/reset?token=abc&u=1"}`:                    `{"link":"https://x.example/reset?token=[redacted]&u=1"}`,
		`{"db":"postgres://u:p@ss@h/d"}`:                                      `{"db":"postgres://u:[redacted]@h/d"}`,
		`[{"value":"hunter2","name":"password"},{"name":"a","value":"b"}]`:    `[{"value":"[redacted]","name":"password"},{"name":"a","value":"b"}]`,
		`[{"op":"add","path":"/user/password","value":"hunter2"}]`:            `[{"op":"add","path":"/user/password","value":"[redacted]"}]`,
		`{"fieldName":"PIN","oldValue":1,"newValue":2}`:                       `{"fieldName":"PIN","oldValue":"[redacted]","newValue":"[redacted]"}`,
		`{"type":"password","value":"hunter2"}`:                               `{"type":"password","value":"[redacted]"}`,
		`{"mail":"yours is hunter2","password":"hunter2"}`:                    `{"mail":"yours is [redacted]","password":"[redacted]"}`,
	} {
		check.Equal(t, "the view of "+body, view(body).Body, want)
	}
}

func TestABodyThatCannotBeParsedIsWithheld(t *testing.T) {
	deep := strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000)
	huge := `["` + strings.Repeat("a", 16<<20) + `"]`
	for _, body := range []string{`hunter2`, `"hunter2"`, `1234`, `{"password":"hunter2"`, `{} {"a":1}`, "{\"a\":\"\xff\"}", `<a>b</a>`, `a=b`, deep, huge} {
		check.Equal(t, fmt.Sprintf("the view of %.30q", body), view(body).Body, redact.Withheld)
	}
}

func TestFormsAreRedactedByTheirContentType(t *testing.T) {
	for body, want := range map[string]string{"user=ada&new%5Fpassword=a+b\r\n": "new_password=[redacted]&user=ada", "hunter2": redact.Withheld} {
		m := &transport.Message{ContentType: "Application/X-WWW-Form-Urlencoded; charset=utf-8", Body: []byte(body)}
		check.Equal(t, "the view of "+body, redact.Policy{}.View(m).Body, want)
	}
}

func TestTextLosesTheEventsSecretsHoweverItQuotesThem(t *testing.T) {
	m := &transport.Message{
		Body:    []byte(`{"user":"ada","password":"hun\"ter<2 x","pin":4711,"old_password":"hun"}`),
		Headers: map[string]string{"Authorization": "Basic c2VjcmV0", "tenant": "acme"},
	}
	before := m.Clone()
	v := redact.Policy{}.View(m)
	for text, want := range map[string]string{
		`login {ada hun"ter<2 x 4711} failed`: `login {ada [redacted] [redacted]} failed`,
		`bad "hun\"ter<2 x"`:                  `bad "[redacted]"`,
		`bad hun\"ter\u003c2 x`:               `bad [redacted]`,
		`GET /?p=hun%22ter%3C2+x`:             `GET /?p=[redacted]`,
		`c2VjcmV0 is not acme's`:              `[redacted] is not acme's`,
	} {
		check.Equal(t, "the text", v.Text(text), want)
	}
	check.Equal(t, "the event", fmt.Sprint(m), fmt.Sprint(before))
	check.Equal(t, "a withheld body", view("plain hunter2").Text("cannot read plain hunter2"), "cannot read [redacted]")
	check.Equal(t, "a body that is the topic", redact.Policy{}.View(&transport.Message{Topic: "ping", Body: []byte("ping")}).Text("no ping"), "no ping")
	check.Equal(t, "a part of one", view("user=ada pwd=hunter2").Text("hunter2 is weak"), "[redacted] is weak")
}

func TestTextLosesASecretThatItCutsShort(t *testing.T) {
	token := strings.Repeat("0123456789", 20)
	check.Equal(t, "a token", view(`{"token":"`+token+`"}`).Text("bad "+token[:40]+"…"), "bad [redacted]…")
	check.Equal(t, "a likeness", view(`{"token":"`+token+`"}`).Text("order 0123456789"), "order 0123456789")
	xml := "<user><password>hunter2</password>" + token + "</user>"
	check.Equal(t, "a withheld body", view(xml).Text(fmt.Sprintf("cannot read %.100q", xml)), `cannot read "[redacted]"`)
}

func TestTextLosesALargeWithheldBodyToItsEnd(t *testing.T) {
	body := fmt.Sprintf("%x<password>hunter2</password>", strings.Repeat("0123456789", 4000))
	check.Equal(t, "the text", view(body).Text("cannot read "+body), "cannot read [redacted]")
}

// A search that is quadratic in a secret's length takes hours over these.
func TestLongRepetitiveSecretsAreFound(t *testing.T) {
	long := strings.Repeat("a", 1<<20)
	v := view(`{"token":"` + long + `","note":"` + long + long + `!"}`)
	check.Equal(t, "the body", v.Body, `{"token":"[redacted]","note":"[redacted][redacted]!"}`)
}

func TestTextLosesWhatIsLabelledSecret(t *testing.T) {
	for text, want := range map[string]string{
		`dial amqp://u:hunter2@host/: refused`:  `dial amqp://u:[redacted]@host/: refused`,
		`host=db password='a b' user=u`:         `host=db password=[redacted] user=u`,
		`{User:ada Password:hunter2}`:           `{User:ada Password:[redacted]}`,
		`got {"token": "a b", "n": 1}`:          `got {"token": [redacted], "n": 1}`,
		`got "{\"otp\":\"12\"}"`:                `got "{\"otp\":[redacted]}"`,
		`sent Bearer abcdefgh.ijk to them`:      `sent Bearer [redacted] to them`,
		"Authorization: Basic dTpw\r\nHost: h":  "Authorization: Basic [redacted]\r\nHost: h",
		`got {"secret": {"a": "b"}, "n": 1}`:    `got {"secret": [redacted], "n": 1}`,
		`{Credentials:{User:ada Key:k} N:1}`:    `{Credentials:[redacted] N:1}`,
		`/app/auth/token.go:42 +0x1d`:           `/app/auth/token.go:42 +0x1d`,
		`check token: it expired; shipping=yes`: `check token: it expired; shipping=yes`,
	} {
		check.Equal(t, "the text", redact.View{}.Text(text), want)
		check.Equal(t, "the text, a second time", redact.View{}.Text(want), want)
	}
}

func TestAPlantedSecretIsShownNowhere(t *testing.T) {
	check.Seed(t, 300)
	rapid.Check(t, func(t *rapid.T) {
		const mark = "s3cr3t"
		secret := rapid.String().Draw(t, "before") + mark + rapid.String().Draw(t, "after")
		var value any = map[string]string{rapid.SampledFrom([]string{"newPassword", "PIN", "x-otp"}).Draw(t, "name"): secret}
		for _, name := range rapid.SliceOfN(rapid.String(), 0, 5).Draw(t, "path") {
			value = map[string]any{name: []any{1, value}}
		}
		body, _ := json.Marshal(value)
		v := view(string(body))
		if shown := v.Body + v.Text(fmt.Sprintf("%s %q %v %#v", body, secret, value, value)); strings.Contains(shown, mark) || !json.Valid([]byte(v.Body)) {
			t.Fatalf("%s is shown as %s", body, shown)
		}
	})
}

func FuzzView(f *testing.F) {
	f.Add(`{"a":"{\"pin\":1}","token":["b"]}`, "password=x")
	f.Add(`a=1&pwd=2`, `://u:p@h "otp": "`)
	f.Fuzz(func(t *testing.T, body, text string) {
		v := redact.Policy{}.View(&transport.Message{Body: []byte(body), Headers: map[string]string{"h": text}})
		if v.Body != "" && v.Body != redact.Withheld && !json.Valid([]byte(v.Body)) {
			t.Errorf("%q is shown as %q", body, v.Body)
		}
		if shown := v.Text("password=s3cr3t " + text); strings.HasPrefix(shown, "password=s3cr3t") {
			t.Errorf("the text is shown as %q", shown)
		}
	})
}
