package transport_test

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func text(n int) string { return strings.Repeat("x", n) }

func headers(n int) map[string]string {
	h := map[string]string{}
	for i := range n {
		h[strconv.Itoa(i)] = ""
	}
	return h
}

func year(y int) time.Time { return time.Date(y, 1, 1, 0, 0, 0, 0, time.UTC) }

func TestAMessageAtEveryLimitIsValid(t *testing.T) {
	for _, m := range []transport.Message{
		{Topic: text(255), ID: text(255), Key: text(1024), ContentType: text(255), Source: text(255), Time: year(9999)},
		{Topic: "größe.geändert", Headers: headers(256)},
		{Topic: "t", Headers: map[string]string{text(255): text(64<<10 - 255)}},
	} {
		check.OK(t, m.Validate())
	}
}

func TestAnInvalidMessageIsRefusedByItsField(t *testing.T) {
	for want, m := range map[string]*transport.Message{
		"message is nil":                  nil,
		"topic is empty":                  {},
		`"a..b" has an empty word`:        {Topic: "a..b"},
		`"a." has an empty word`:          {Topic: "a."},
		`"a.*" has a wildcard`:            {Topic: "a.*"},
		`"a b" has a space`:               {Topic: "a b"},
		`"a\u200b" has a space`:           {Topic: "a\u200b"},
		`topic "\xff" is not UTF-8`:       {Topic: "\xff"},
		"256 bytes; the limit is 255":     {Topic: text(256)},
		`ID "xxx`:                         {Topic: "t", ID: text(256)},
		`ContentType "xxx`:                {Topic: "t", ContentType: text(256)},
		`Source "\xff"`:                   {Topic: "t", Source: "\xff"},
		"Key is 1025 bytes":               {Topic: "t", Key: text(1025)},
		"Version is -1":                   {Topic: "t", Version: -1},
		"Time is in the year 10000":       {Topic: "t", Time: year(10000)},
		"ExpiresAt is in the year -1":     {Topic: "t", ExpiresAt: year(-1)},
		"257 headers; the limit is 256":   {Topic: "t", Headers: headers(257)},
		"65537 bytes; the limit is 65536": {Topic: "t", Headers: map[string]string{"h": text(64 << 10)}},
		"header name is empty":            {Topic: "t", Headers: map[string]string{"": "v"}},
		`header name "xxx`:                {Topic: "t", Headers: map[string]string{text(256): "v"}},
	} {
		check.Names(t, m.Validate(), want)
		check.Is(t, m.Validate(), transport.ErrPermanent)
	}
}

func TestACloneSharesNoMemory(t *testing.T) {
	m := &transport.Message{Body: []byte("a"), Headers: map[string]string{"h": "a"}}
	clone := m.Clone()
	m.Body[0], m.Headers["h"] = 'b', "b"
	check.Equal(t, "body and header", string(clone.Body)+clone.Headers["h"], "aa")
}

func TestSizeCountsTheBodyAndAllText(t *testing.T) {
	m := transport.Message{
		ID: text(1), Topic: text(2), Key: text(4), Body: make([]byte, 8), ContentType: text(16), Source: text(32),
		Headers: map[string]string{text(64): text(128)},
	}
	check.Equal(t, "size", m.Size(), 255)
}

func TestAMessageExpiresAtItsExpiresAt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for at, want := range map[time.Time]bool{{}: false, time.Now().Add(1): false, time.Now(): true} {
			check.Equal(t, at.String(), (&transport.Message{ExpiresAt: at}).Expired(), want)
		}
	})
}
