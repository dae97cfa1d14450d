package eventlog

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func FuzzKeysAreReadWholeAndNoErrorShowsASecret(f *testing.F) {
	secret := base64.StdEncoding.EncodeToString([]byte("0123456789abcdefghijklmnopqrstuv"))
	for _, around := range [][2]string{{"a:", ""}, {"\ufeff# keys\r\n'a : ", "' \r\n"}, {"", ":a"}, {"a:", "x"}, {"a:b:", ","}, {"", ""}} {
		f.Add(around[0], around[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		keys, err := ParseKeys(before + secret + after)
		if err != nil && strings.Contains(err.Error(), secret[:16]) && !strings.Contains(before+after, secret[:16]) {
			t.Errorf("the error shows the secret: %v", err)
		}
		check.Equal(t, "it gives keys or an error", len(keys) > 0, err == nil)
		for _, k := range keys {
			again, err := ParseKeys(k.id + ":" + base64.StdEncoding.EncodeToString(k.secret()))
			check.OK(t, err)
			check.Equal(t, "the key, written cleanly, is the same", again[0].id == k.id && bytes.Equal(again[0].secret(), k.secret()), true)
		}
	})
}

func FuzzAChangedOriginalIsRefused(f *testing.F) {
	k, err := NewKey("a", make([]byte, 32))
	check.OK(f, err)
	f.Add(uint8(0), uint8(1), uint8(0))
	f.Add(uint8(30), uint8(0), uint8(0))
	f.Add(uint8(0), uint8(0), uint8(30))
	f.Fuzz(func(t *testing.T, at, flip, cut uint8) {
		r, err := k.seal(Record{ID: "1"}, &transport.Message{ID: "1", Topic: "t"})
		check.OK(t, err)
		r.Sealed[int(at)%len(r.Sealed)] ^= flip
		r.Sealed = r.Sealed[:max(len(r.Sealed)-int(cut), 0)]
		_, err = k.open(r)
		check.Equal(t, "it opens", err == nil, flip == 0 && cut == 0)
	})
}
