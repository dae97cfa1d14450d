package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/testkit/s3test"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// privateBody is long enough to be compressed.
var privateBody = `{"name":"Lovelace","password":"hunter2","iban":"DE89370400","text":"` + strings.Repeat("la", 1000) + `"}`

// vault is the keys and the store of a service that compresses, encrypts and stores every body.
type vault struct {
	t      *testing.T
	dir    string
	env    map[string]string
	packer *payload.Packer
}

func newVault(t *testing.T) vault {
	v := vault{t: t, dir: filepath.Join(t.TempDir(), "stored bodies")}
	v.env = map[string]string{payloadKeysVariable: keyText("p"), storeVariable: v.dir}
	store, err := payload.OpenDir(v.dir)
	check(t, err)
	keys, err := payload.ParseKeys(keyText("p"))
	check(t, err)
	v.packer = newPacker(t, payload.Config{Compression: payload.Zstd, Keys: keys, Store: store, StoreAbove: 1})
	return v
}

func newPacker(t *testing.T, cfg payload.Config) *payload.Packer {
	packer, err := payload.New(cfg)
	check(t, err)
	return packer
}

func packWith(t *testing.T, packer *payload.Packer, id, body string) *transport.Message {
	m, err := packer.Pack(t.Context(), &transport.Message{ID: id, Topic: "t", ContentType: "application/json", Body: []byte(body)})
	check(t, err)
	return m
}

func (v vault) pack(id, body string) *transport.Message { return packWith(v.t, v.packer, id, body) }

// packLongAgo stores a body in the year 2000, when a bubble's clock starts.
func (v vault) packLongAgo(id string) (m *transport.Message) {
	store, err := payload.OpenDir(v.dir)
	check(v.t, err)
	synctest.Test(v.t, func(t *testing.T) {
		m = packWith(t, newPacker(t, payload.Config{Store: store, StoreAbove: 1}), id, privateBody)
	})
	return m
}

// has reports whether the body of m is still in the store.
func (v vault) has(m *transport.Message) bool {
	_, err := v.packer.Unpack(v.t.Context(), m)
	if !errors.Is(err, payload.ErrMissing) {
		check(v.t, err)
	}
	return err == nil
}

func (v vault) empty() {
	names, err := filepath.Glob(filepath.Join(v.dir, "2*"))
	check(v.t, err)
	for _, name := range names {
		check(v.t, os.Remove(name))
	}
}

// with returns the vault's variables, after these changes.
func (v vault) with(changes map[string]string) map[string]string {
	env := maps.Clone(v.env)
	maps.Copy(env, changes)
	return env
}

func startWith(t *testing.T, env map[string]string, mem *memory.Transport, stdin string, args ...string) *command {
	return startIn(t, env, func() transport.Transport { return mem.Peer() }, strings.NewReader(stdin), args...)
}

func (y graveyard) show(env map[string]string, args ...string) *command {
	return startWith(y.t, env, y.mem, "", slices.Concat([]string{"dead", "show", "--group", "test"}, args)...)
}

func TestAPackedBodyIsShownUnderTheRedactionPolicy(t *testing.T) {
	v, y := newVault(t), newGraveyard(t)
	y.bury(y.mem, "no account DE89370400", v.pack("one", privateBody))

	y.show(v.env).ends(0).prints(`"name":"Lovelace"`, "DE89370400", "application/json", "zstd,aes-256-gcm=k1,stored; 2070 bytes").omits("hunter2", "hf-private")
	y.show(v.env, "--redact", "iban", "--json").ends(0).prints("Lovelace", `"payload":{"steps":"zstd,aes-256-gcm=k1,stored","bytes":2070}`).omits("DE89370400")
	y.show(v.env, "--raw").ends(0).prints(privateBody)
	startWith(t, v.env, y.mem, "", "dead", "list", "--group", "test", "--redact", "iban").ends(0).prints("no account").omits("DE89370400")

	keyFile := filepath.Join(t.TempDir(), "keys")
	check(t, os.WriteFile(keyFile, []byte("\uFEFF# the current key\r\n"+keyText("p")+"\r\n"), 0o600))
	y.show(nil, "--payload-key-file", keyFile, "--payload-store", v.dir+"/").ends(0).prints("Lovelace")
}

func TestWhatCannotBeUnpackedIsDescribedAndTheListingGoesOn(t *testing.T) {
	v, y := newVault(t), newGraveyard(t)
	compressed := packWith(t, newPacker(t, payload.Config{Compression: payload.Gzip}), "three", strings.Replace(privateBody, "Lovelace", "Hopper", 1))
	y.bury(y.mem, "failed", v.pack("one", privateBody), v.pack("two", privateBody), compressed)
	describes := func(env map[string]string, mention string) {
		t.Helper()
		c := y.show(env).ends(0, `event "one" is not shown`, mention).prints("[packed: zstd,aes-256-gcm=k1,stored; 2070 bytes]", "Hopper")
		c.omits("Lovelace", "Config.", `\x00`)
	}
	describes(nil, "--payload-key-file or set "+payloadKeysVariable)
	describes(v.with(map[string]string{storeVariable: ""}), "--payload-store or set "+storeVariable)
	describes(v.with(map[string]string{storeVariable: v.dir + "x"}), "no such file")
	describes(v.with(map[string]string{payloadKeysVariable: "k1"}), payloadKeysVariable+": ")
	describes(v.with(map[string]string{payloadKeysVariable: "other-" + keyText("p")}), `"k1"`)
	describes(v.with(map[string]string{payloadKeysVariable: keyText("q")}), "does not decrypt")
	v.empty()
	describes(v.env, "missing")

	if said := y.show(nil).ends(0).stderr.String(); strings.Count(said, "\n") != 1 {
		t.Errorf("one reason was not said once:\n%s", said)
	}
	var exact jsonEvent
	check(t, json.Unmarshal([]byte(y.show(nil, "one", "--raw", "--json").ends(0).stdout.String()), &exact))
	if want := y.mem.DeadLetters("test")[0].Message.Body; !slices.Equal(exact.BodyBase64, want) || exact.Payload.Error == "" {
		t.Errorf("--raw --json gave %+v; want the packed bytes, and the reason", exact)
	}
}

func TestAMistypedStoreIsRefusedAndNotCreated(t *testing.T) {
	y, parent := newGraveyard(t), t.TempDir()
	typo := filepath.Join(parent, "typo")
	y.show(nil, "--payload-store", typo).ends(1, "neither an s3:// URL nor a directory")
	y.show(nil, "--payload-store", parent).ends(1, "is not a store")
	y.show(nil, "--payload-store", "gs://ada:hunter2@bucket").ends(1, "s3://bucket/prefix").omits("hunter2")
	y.show(nil, "--payload-key-file", keyText("p")).ends(1, "path of a file").omits(keyText("p"))
	y.show(map[string]string{storeVariable: typo}).ends(0)
	startWith(t, nil, y.mem, "a\n", "publish", "t", "--payload-store", typo).ends(1, "nor a directory")
	startWith(t, nil, y.mem, "", "payload", "prune", "--older-than", "7d", "--payload-store", parent).ends(1, "is not a store")
	if made, err := os.ReadDir(parent); len(made) > 0 || err != nil {
		t.Errorf("the command made %v (%v)", made, err)
	}
}

func TestABodyTooLargeToSearchIsFetchedOnlyWithRaw(t *testing.T) {
	v, y := newVault(t), newGraveyard(t)
	large := `["` + strings.Repeat("x", maxSearched) + `"]`
	y.bury(y.mem, "failed", v.pack("one", large))
	if got := y.show(v.env, "--raw").ends(0).stdout.String(); !strings.Contains(got, large) {
		t.Errorf("--raw printed %d bytes, without the whole body", len(got))
	}
	v.empty()
	y.show(v.env).ends(0, "over 16 MiB", "--raw shows it").prints("16777220 bytes]").omits("missing")
}

func TestADeadLetterOpensUnderTheNamesThatItWasSentWith(t *testing.T) {
	v, y := newVault(t), newGraveyard(t)
	m := v.pack("one", privateBody)
	y.bury(y.mem, foreign.Cause(foreign.NamesOf(m), foreign.Names{ID: "found", Topic: "user.left"}, "failed"), m)
	y.show(v.env, "found").ends(0).prints("user.left", "Lovelace")
}

func TestAReplayedEventIsStillPacked(t *testing.T) {
	v, y := newVault(t), newGraveyard(t)
	m := v.pack("one", privateBody)
	y.bury(y.mem, "failed", m)
	startWith(t, v.env, y.mem, "", "dead", "replay", "--group", "test", "--all", "--yes", "--redact", "iban").ends(0, "replayed 1")
	y.gets(string(m.Body))
}

type brokenStore struct {
	payload.Store
	gets int
}

func (b *brokenStore) Get(context.Context, string) (io.ReadCloser, error) {
	b.gets++
	return nil, fs.ErrPermission
}

func TestAStoreThatFailedIsLeftAloneForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := &brokenStore{}
		store := &resting{Store: broken}
		for _, step := range []struct {
			after time.Duration
			gets  int
		}{{0, 1}, {storeRest - 1, 1}, {1, 2}} {
			time.Sleep(step.after)
			if _, err := store.Get(t.Context(), "a"); err == nil || broken.gets != step.gets {
				t.Fatalf("the store was asked %d times, and the error is %v; want %d times", broken.gets, err, step.gets)
			}
		}
	})
}

func TestTheEventLogShowsAPackedBodyFromItsOriginal(t *testing.T) {
	v := newVault(t)
	a := newArchive(t, v.pack("one", privateBody))
	a.events("show", "one").ends(0, "--payload-key-file").prints("[packed: zstd").omits("Lovelace")
	maps.Copy(a.env, v.env)
	for _, args := range [][]string{{"show", "one"}, {"list", "--json"}, {"trace", "one", "--json"}, {"resend", "one", "--dry-run", "--json"}} {
		a.events(args...).ends(0).prints("Lovelace").omits("hunter2")
	}
	delete(a.env, keysVariable)
	a.events("show", "one").ends(0, "--key-file or set "+keysVariable).prints("[packed: zstd,aes-256-gcm=k1,stored]")
}

func TestAnErrorInTheLogLosesTheFieldsOfAPackedBodyThatAreNamed(t *testing.T) {
	a := newArchive(t)
	m := packWith(t, newPacker(t, payload.Config{Compression: payload.Zstd}), "one", privateBody)
	bus, err := eventbus.New(newMemory(t, memory.Config{}), eventbus.Config{
		Payload: newPacker(t, payload.Config{}), Watchers: []eventbus.Watcher{a.log}, Logger: slog.New(slog.DiscardHandler),
	})
	check(t, err)
	handled := make(chan struct{})
	_, err = bus.Subscribe(t.Context(), eventbus.Subscription{Group: "g", Topics: []string{"t"}}, func(context.Context, *transport.Message) error {
		defer close(handled)
		return eventbus.Permanent(errors.New("no account DE89370400"))
	})
	check(t, err)
	check(t, bus.Publish(t.Context(), m))
	<-handled
	check(t, errors.Join(bus.Close(t.Context()), a.log.Flush(t.Context())))

	for _, args := range [][]string{{"list"}, {"trace", "one"}, {"show", "one"}} {
		a.events(args...).ends(0).prints("no account DE89370400")
		a.events(append(args, "--redact", "iban")...).ends(0).prints("no account").omits("DE89370400")
	}
}

func TestResendSendsAPackedEventAsItIsAndOnlyIfItStillOpens(t *testing.T) {
	v := newVault(t)
	m, renamed := v.pack("one", privateBody), v.pack("two", privateBody)
	renamed.Topic = "other"
	plain, err := v.packer.Unpack(t.Context(), v.pack("three", privateBody))
	check(t, err)
	a := newArchive(t, m, renamed, plain)
	a.events("resend", "one", "--yes").ends(1, "--payload-key-file", "nothing was sent")

	maps.Copy(a.env, v.env)
	a.events("resend", "one", "--yes").ends(0)
	a.gets(string(m.Body))
	a.events("resend", "two", "--yes").ends(1, "nothing was sent")
	a.events("resend", "three", "--yes").ends(1, "nothing was sent").omits("Lovelace")
	v.empty()
	a.events("resend", "one", "--yes").ends(1, "missing", "nothing was sent")
	a.gotNothingElse()
}

func TestAKeyInPlaceOfItsFileIsNotRepeated(t *testing.T) {
	y := newGraveyard(t)
	secret := strings.Trim(strings.TrimPrefix(keyText("p"), "k1:"), "=")
	for _, typed := range []string{secret + "=", "k1:" + secret, "k1: " + secret + "=", "k1:'" + secret + "',k2:" + secret} {
		y.show(nil, "--payload-key-file", typed).ends(1, "path of a file", "no such file").omits(secret)
	}
	y.show(nil, "--payload-key-file", "no-such-keys").ends(1, "no-such-keys")
}

type breakingStore struct{ brokenStore }

func (b *breakingStore) Get(context.Context, string) (io.ReadCloser, error) {
	b.gets++
	return io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)), nil
}

func TestAStoreThatBreaksOffADownloadIsLeftAloneToo(t *testing.T) {
	m, breaking := newVault(t).packLongAgo("one"), &breakingStore{}
	packer := newPacker(t, payload.Config{Store: &resting{Store: breaking}})
	for range 2 {
		if _, err := packer.Unpack(t.Context(), m); err == nil || breaking.gets != 1 {
			t.Fatalf("the store was asked %d times, and the error is %v; want once", breaking.gets, err)
		}
	}
}

// silentStore returns the variables for an S3 server that never answers.
func silentStore(t *testing.T) map[string]string {
	ended := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-ended }))
	t.Cleanup(func() { close(ended); server.Close() })
	s3test.Isolate(t, server.Listener.Addr().String())
	return map[string]string{storeVariable: "s3://bucket/bodies?endpoint=" + server.URL}
}

func TestASilentStoreIsNamedAndHoldsNothingUpForLong(t *testing.T) {
	env, m, y := silentStore(t), newVault(t).packLongAgo("one"), newGraveyard(t)
	y.bury(y.mem, "failed", m)
	t.Run("dead", func(t *testing.T) {
		startWith(t, env, y.mem, "", "dead", "show", "--group", "test", "--timeout", "1s").ends(0, "within the --timeout of 1s", "s3://bucket/bodies/")
	})
	t.Run("publish", func(t *testing.T) {
		startWith(t, env, y.mem, "large\n", "publish", "t", "--store-above", "1", "--timeout", "1s").ends(1, "within the --timeout of 1s", "s3://bucket/bodies/")
	})
	t.Run("prune", func(t *testing.T) {
		startWith(t, env, y.mem, "", "payload", "prune", "--older-than", "7d", "--timeout", "1s").ends(1, "(listing the store)")
	})
	t.Run("tail", func(t *testing.T) {
		startWith(t, env, y.mem, "", "tail", "#", "--store-timeout", "-1s").ends(1, "cannot be negative")
		tail := startWith(t, env, y.mem, "", "tail", "#", "--count", "2", "--store-timeout", "100ms")
		tail.stderr.await("listening for")
		check(t, y.mem.Publish(t.Context(), m, &transport.Message{ID: "two", Topic: "t", Body: []byte(`{"next":1}`)}))
		tail.ends(0, "within the --store-timeout of 100ms").prints("[packed: stored", `{"next":1}`)
	})
}

func TestAListingSaysWhenItCannotHideANamedFieldInACause(t *testing.T) {
	v, y := newVault(t), newGraveyard(t)
	y.bury(y.mem, "no account DE89370400", v.packLongAgo("one"), v.packLongAgo("two"))
	c := startWith(t, nil, y.mem, "", "dead", "list", "--group", "test", "--redact", "iban").ends(0, "may quote", "--payload-store")
	if said := c.stderr.String(); strings.Count(said, "may quote") != 1 {
		t.Errorf("it was not said once:\n%s", said)
	}
	startWith(t, v.env, y.mem, "", "dead", "list", "--group", "test", "--redact", "iban").ends(0).omits("may quote", "DE89370400")
}
