package payload_test

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("connection refused")

func packer(t testing.TB, cfg payload.Config) *payload.Packer {
	t.Helper()
	p, err := payload.New(cfg)
	check.OK(t, err)
	return p
}

// secretOf makes a key's secret from the last letter of its ID.
func secretOf(id string) []byte { return bytes.Repeat([]byte(id[len(id)-1:]), 32) }

func ring(t testing.TB, ids ...string) payload.Keyring {
	t.Helper()
	var text strings.Builder
	for _, id := range ids {
		fmt.Fprintf(&text, "%s:%s\n", id, base64.StdEncoding.EncodeToString(secretOf(id)))
	}
	keys, err := payload.ParseKeys(text.String())
	check.OK(t, err)
	return keys
}

func dir(t testing.TB, path string) *payload.Dir {
	t.Helper()
	d, err := payload.OpenDir(path)
	check.OK(t, err)
	return d
}

var text = `{"note":"` + strings.Repeat("confidential ", 100) + `"}`

func event(body string) *transport.Message {
	return &transport.Message{
		ID: "e1", Topic: "note.taken", Key: "k", Time: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC),
		Body: []byte(body), ContentType: "application/json", Headers: map[string]string{"hf-schema-version": "2"},
	}
}

func pack(t testing.TB, p *payload.Packer, m *transport.Message) *transport.Message {
	t.Helper()
	packed, err := p.Pack(t.Context(), m)
	check.OK(t, err)
	return packed
}

func noise(n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// configs are the ways to pack text, by the steps that they take.
func configs(t testing.TB, store payload.Store) map[string]payload.Config {
	keys := ring(t, "k1")
	return map[string]payload.Config{
		"zstd":                       {Compression: payload.Zstd},
		"gzip":                       {Compression: payload.Gzip},
		"aes-256-gcm=k1":             {Keys: keys},
		"stored":                     {Store: store, StoreAbove: 10},
		"gzip,aes-256-gcm=k1":        {Compression: payload.Gzip, Keys: keys, Store: store},
		"zstd,aes-256-gcm=k1,stored": {Compression: payload.Zstd, Keys: keys, Store: store, StoreAbove: 10},
	}
}

func TestEachWayOfPackingIsMarkedAppliedOnceAndUndone(t *testing.T) {
	store := dir(t, t.TempDir())
	reader := packer(t, payload.Config{Keys: ring(t, "k2", "k1"), Store: store})
	for steps, cfg := range configs(t, store) {
		t.Run(steps, func(t *testing.T) {
			p, m := packer(t, cfg), event(text)
			packed := pack(t, p, m)
			check.Same(t, "the caller's event", m, event(text))
			check.Equal(t, "the steps", packed.Headers["hf-payload"], steps)
			check.Equal(t, "whether the body is JSON", json.Valid(packed.Body), false)
			check.Equal(t, "the event packed again", pack(t, p, packed), packed)

			kept := packed.Clone()
			plain, err := reader.Unpack(t.Context(), packed)
			check.OK(t, err)
			if cfg.Keys != nil {
				m.Headers["hf-private"] = "true"
			}
			check.Same(t, "the unpacked event", plain, m)
			check.Same(t, "the packed event afterwards", packed, kept)
		})
	}
}

func TestABodyThatNeedsNothingIsLeftAsItIs(t *testing.T) {
	store, keys := dir(t, t.TempDir()), ring(t, "k1")
	for name, c := range map[string]struct {
		cfg  payload.Config
		body string
	}{
		"no setting":      {payload.Config{}, text},
		"small":           {payload.Config{Compression: payload.Zstd, Store: store}, text[:1024]},
		"incompressible":  {payload.Config{Compression: payload.Gzip}, noise(5000)},
		"empty":           {payload.Config{Keys: keys}, ""},
		"unencrypted":     {payload.Config{Keys: keys, Unencrypted: []string{"note.*"}}, text},
		"skipped by name": {payload.Config{Keys: keys, Compression: payload.Zstd, Store: store, StoreAbove: 1, Skip: []string{"note.taken"}}, text},
	} {
		p, m := packer(t, c.cfg), event(c.body)
		check.Equal(t, name, pack(t, p, m), m)
		plain, err := p.Unpack(t.Context(), m)
		check.OK(t, err)
		check.Equal(t, name, plain, m)
	}
}

func TestAPlainBodyCannotPassForAPackedOne(t *testing.T) {
	inner := pack(t, packer(t, payload.Config{Compression: payload.Zstd}), event(text))
	p := packer(t, payload.Config{})
	plain, err := p.Unpack(t.Context(), pack(t, p, event(string(inner.Body))))
	check.OK(t, err)
	check.Same(t, "the body", plain.Body, inner.Body)

	copied := event(text) // as by middleware that passes every header on
	copied.Headers["hf-payload"] = "aes-256-gcm=k1"
	packed := pack(t, packer(t, payload.Config{Keys: ring(t, "k1")}), copied)
	check.Equal(t, "whether it is legible", bytes.Contains(packed.Body, []byte("confidential")), false)
}

func TestAnyChangeToAnEncryptedEventIsFound(t *testing.T) {
	p := packer(t, payload.Config{Keys: ring(t, "k1", "k2", "x1"), Compression: payload.Zstd})
	packed := pack(t, p, event(text))
	changes := []func(*transport.Message){
		func(m *transport.Message) { m.ID = "e2" },
		func(m *transport.Message) { m.Topic = "note.given" },
		func(m *transport.Message) { m.Topic, m.ID = "note.take", "ne1" },
		func(m *transport.Message) { m.Headers["hf-schema-version"] = "1" },
		func(m *transport.Message) { delete(m.Headers, "hf-payload") },
		func(m *transport.Message) { m.Body = []byte(text) },
		func(m *transport.Message) { m.Body = append(m.Body, 0) },
	}
	for _, steps := range []string{"zstd", "none", "aes-256-gcm=k1", "zstd,aes-256-gcm=k2", "zstd,aes-256-gcm=x1", "aes-256-gcm=k1,zstd", "brotli,aes-256-gcm=k1"} {
		changes = append(changes, func(m *transport.Message) { m.Headers["hf-payload"] = steps })
	}
	for i := range packed.Body {
		changes = append(changes, func(m *transport.Message) { m.Body[i] ^= 1 }, func(m *transport.Message) { m.Body = m.Body[:i] })
	}
	for i, change := range changes {
		m := packed.Clone()
		change(m)
		if _, err := p.Unpack(t.Context(), m); !errors.Is(err, payload.ErrTampered) || errors.Is(err, transport.ErrUnavailable) {
			t.Errorf("change %d gave %v", i, err)
		}
	}
}

func TestABodyCannotGrowPastItsBound(t *testing.T) {
	for _, c := range []payload.Compression{payload.Zstd, payload.Gzip} {
		bomb := pack(t, packer(t, payload.Config{Compression: c}), event(strings.Repeat("0", 4<<20)))
		p := packer(t, payload.Config{Compression: c, MaxBytes: 1 << 20})
		_, err := p.Unpack(t.Context(), bomb)
		check.Is(t, err, payload.ErrTooLarge)
		check.Names(t, err, "4194304 bytes", "MaxBytes is 1048576")

		binary.BigEndian.PutUint32(bomb.Body[8:], 1000) // it lies about its size
		_, err = p.Unpack(t.Context(), bomb)
		check.Is(t, err, payload.ErrTooLarge)

		_, err = p.Pack(t.Context(), event(strings.Repeat("0", 1<<20+1)))
		check.Is(t, err, payload.ErrTooLarge, transport.ErrPermanent)
		_, err = p.Unpack(t.Context(), pack(t, p, event(strings.Repeat("0", 1<<20))))
		check.OK(t, err)
	}
}

func TestAPackerWorksInOneSynctestBubbleAfterAnother(t *testing.T) {
	shared := packer(t, payload.Config{Compression: payload.Zstd})
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			plain, err := packer(t, payload.Config{}).Unpack(t.Context(), pack(t, shared, event(text)))
			check.OK(t, err)
			check.Equal(t, "the body", string(plain.Body), text)
		})
	}
}

func TestAWrongSettingIsRefusedByName(t *testing.T) {
	for want, cfg := range map[string]payload.Config{
		`"lz4"`:             {Compression: "lz4"},
		"CompressAbove":     {CompressAbove: 5},
		"StoreAbove needs":  {StoreAbove: 5},
		"-1s":               {Timeout: -time.Second},
		"MaxBytes":          {MaxBytes: 1<<30 + 1},
		"Keyring is empty":  {Keys: payload.Keyring{}},
		"Unencrypted":       {Unencrypted: []string{"a..b"}},
		"Skip has 1001":     {Skip: make([]string, 1001)},
		`setting Skip: ref`: {Skip: []string{"a*"}},
	} {
		_, err := payload.New(cfg)
		check.Names(t, err, want)
	}
}

func FuzzUnpack(f *testing.F) {
	store := dir(f, f.TempDir())
	for steps, cfg := range configs(f, store) {
		f.Add(steps, pack(f, packer(f, cfg), event(text)).Body)
	}
	p := packer(f, payload.Config{Keys: ring(f, "k1"), Store: store, MaxBytes: 1 << 16})
	f.Fuzz(func(t *testing.T, steps string, body []byte) {
		m := event(string(body))
		m.Headers["hf-payload"] = steps
		plain, err := p.Unpack(t.Context(), m)
		switch {
		case errors.Is(err, transport.ErrUnavailable):
			t.Errorf("bad input passed for an outage: %v", err)
		case err == nil && plain.Headers["hf-private"] != "" && string(plain.Body) != text:
			t.Errorf("a forged body was decrypted: %q", plain.Body)
		case err == nil && plain != m && len(plain.Body) > 1<<16:
			t.Errorf("the body has %d bytes", len(plain.Body))
		}
	})
}
