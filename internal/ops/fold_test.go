package ops

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

func TestWhatNamesOneEventIsFoldedAndWhatNamesTheFailureIsKept(t *testing.T) {
	m := &transport.Message{ID: "signup", Key: "ada", Topic: "t", Body: []byte(`{"locale": "cy", "total" : 5}`)}
	for cause, want := range map[string]string{
		"order 12345 not found":                                    "order * not found",
		"order ord_8Hk2 not found":                                 "order * not found",
		"no row 0198c3a0-7d2e-7f11-a1b2-0c9d8e7f6a5b.":             "no row *.",
		"dial tcp 10.0.3.7:5432: connect: connection refused":      "dial tcp *: connect: connection refused",
		"timed out after 1.5s at 2027-01-02T09:39:43.301Z":         "timed out after * at *",
		"balance -20 is below 0":                                   "balance * is below *",
		"mailbox bo@example.com is full":                           "mailbox * is full",
		"user ada has no plan, in signup":                          "user * has no plan, in *",
		`no template for "cy"`:                                     `no template for "*"`,
		`missing field "total"`:                                    `missing field "total"`,
		`Get "https://api.example.com/orders/77": status 503`:      `Get "https://api.example.com/orders/*": status 503`,
		"duplicate key (SQLSTATE 23505)":                           "duplicate key (SQLSTATE 23505)",
		"cannot unmarshal 3.5 into int64: x509 is not UTF-8":       "cannot unmarshal * into int64: x509 is not UTF-8",
		"lease ABCDEFGHIJKLMNOPQRSTUVWXYZ is gone":                 "lease * is gone",
		"panic: index out of range [5]\n\ngoroutine 71 [running]:": "panic: index out of range [*]",
		"заказ 42 не найден":                                       "заказ * не найден",
		"login as bo: password=hunter2 was refused":                "login as bo: password=[redacted] was refused",
		"":                           "",
		"订单1001支付失败":                 "订单*支付失败",
		"grpc:Unavailable:shard1":    "grpc:Unavailable:*",
		"upstream returned 503":      "upstream returned 503",
		"can't find 'cy' or 'total'": "can't find '*' or 'total'",
	} {
		check.Equal(t, cause, Viewer{}.Letter(transport.Dead{Message: m, Cause: cause}).Pattern, want)
	}
}

func TestASummaryCountsEachCauseUpToItsBound(t *testing.T) {
	var s Summary
	at := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	add := func(cause string, when time.Time) {
		s.Add(Viewer{}.Letter(transport.Dead{Message: &transport.Message{}, Cause: cause, Time: when}))
	}
	add("rare", at)
	for n, when := range []time.Time{at.Add(time.Hour), {}, at, at.Add(time.Minute)} {
		add(fmt.Sprint("order ", n), when)
	}
	for n := range MaxCauses {
		add(strings.Map(func(r rune) rune { return r - '0' + 'a' }, fmt.Sprint(n)), at)
	}
	causes := s.Causes()
	check.Equal(t, "the main cause", causes[0], Cause{ID: causeID("order *"), Pattern: "order *", Count: 4, First: at, Last: at.Add(time.Hour)})
	check.List(t, "the causes, and the dead letters past them", []int{len(causes), s.Others.Count}, MaxCauses, 2)
}

func TestACompressedBodyIsShownAndSearchedForSecrets(t *testing.T) {
	packer, err := payload.New(payload.Config{Compression: payload.Zstd})
	check.OK(t, err)
	m, err := packer.Pack(t.Context(), &transport.Message{ID: "1", Topic: "t", Body: []byte(`{"iban":"GB33BUKB2020","note":"` + strings.Repeat("long ", 1000) + `"}`)})
	check.OK(t, err)
	v, d := Viewer{Policy: redact.Policy{Fields: []string{"iban"}}}, transport.Dead{Message: m, Cause: "no account GB33BUKB2020"}
	l := v.Letter(d)
	check.Contains(t, string(l.Message.Body), `"iban":"[redacted]"`, "long long")
	check.Equal(t, "the cause", l.Cause, "no account [redacted]")
	check.List(t, "picked by the secret, and by other text", []bool{Selection{Text: "gb33"}.Picks(v)(d), Selection{Text: "NO ACCOUNT"}.Picks(v)(d)}, false, true)
}

func TestNoSecretCanBeGuessedFromALettersFingerprint(t *testing.T) {
	of := func(otp, item string) Fingerprint {
		return Viewer{}.Letter(transport.Dead{Cause: "wrong code " + otp, Message: &transport.Message{Body: fmt.Appendf(nil, `{"otp":%q,"item":%q}`, otp, item)}}).Fingerprint
	}
	check.List(t, "the same with another secret, and with another item", []bool{of("482913", "a") == of("111111", "a"), of("482913", "a") == of("482913", "b")}, true, false)
}
