package main

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/s3test"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/middleware/payload/s3"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestPublishPacksAsItsSettingsSay(t *testing.T) {
	v, mem := newVault(t), newMemory(t, memory.Config{})
	g := join(t, mem)
	for _, c := range []struct {
		env                  map[string]string
		args, steps, version string
	}{
		{nil, "--schema-version 1", "", ""},
		{nil, "--compress GZIP", "gzip", ""},
		{v.env, "--schema-version 3", "aes-256-gcm=k1", "3"},
		{v.env, "--encrypt=false --store-above 100", "stored", ""},
		{v.env, "--encrypt --compress zstd --store-above 1", "zstd,aes-256-gcm=k1,stored", ""},
	} {
		startWith(t, c.env, mem, privateBody+"\r\n", strings.Fields("publish t "+c.args)...).ends(0)
		m := g.next()
		plain, err := v.packer.Unpack(t.Context(), m)
		check(t, err)
		if m.Headers[packing.StepsHeader] != c.steps || m.Headers[packing.VersionHeader] != c.version || string(plain.Body) != privateBody {
			t.Errorf("%s gave the headers %v and the body %.40q", c.args, m.Headers, plain.Body)
		}
	}
}

func TestPublishSendsNothingIfItCannotPackAsAsked(t *testing.T) {
	mem := newMemory(t, memory.Config{})
	g := join(t, mem)
	for args, mention := range map[string]string{
		"--encrypt":            "no keys",
		"--compress lz4":       "zstd or gzip",
		"--store-above 10":     "no store",
		"--store-above 0":      "1 or more",
		"--store-above 1MB":    "whole number",
		"--schema-version 0":   "whole number from 1",
		"--schema-version v2":  "whole number from 1",
		"--file no-such-file":  "no such file",
		"--file .":             "is a directory",
		"--file " + os.DevNull: "--file is empty",
		"--schema-version 2 --header hf-schema-version=3": "cannot be given too",
	} {
		startWith(t, nil, mem, "a\n", strings.Fields("publish t "+args)...).ends(1, mention)
	}
	startWith(t, map[string]string{payloadKeysVariable: "k1:short"}, mem, "a\n", "publish", "t").ends(1, payloadKeysVariable)
	startWith(t, nil, mem, "all\r\n\nof it\n", "publish", "t", "--file", "-").ends(0)
	g.gets("all\r\n\nof it\n")
}

func TestASpoolHasNoPlainTextAndIsListedWithTheKeys(t *testing.T) {
	env, mem := map[string]string{payloadKeysVariable: keyText("p")}, newMemory(t, memory.Config{})
	spool := filepath.Join(t.TempDir(), "spool")
	spawn(t, func(cmd *exec.Cmd) {
		cmd.Stdin, cmd.Env = strings.NewReader(privateBody), append(cmd.Env, payloadKeysVariable+"="+keyText("p"))
	}, "publish", "t", "--spool", spool, "--url", "nats://"+faultnet.DeadAddr(t)).ends(0, "1 event kept")
	content, err := os.ReadFile(spool)
	if check(t, err); bytes.Contains(content, []byte("Lovelace")) {
		t.Error("the spool has the plain text")
	}
	startWith(t, env, mem, "", "spool", "list", "--spool", spool).ends(0).prints("Lovelace").omits("hunter2")
	startWith(t, nil, mem, "", "spool", "list", "--spool", spool).ends(0, "no keys").prints("[packed: aes-256-gcm=k1; 2070 bytes]")
}

func TestAFileOverTheBrokersLimitGoesThroughS3(t *testing.T) {
	t.Parallel()
	server, url := s3test.Start(t), natstest.Start(t).URL()
	g := join(t, connectTo(t, brokerFlags{URLs: []string{url}}))
	holdfast := func(s3Addr string, args ...string) *command {
		return spawn(t, func(cmd *exec.Cmd) {
			cmd.Env = append(append(cmd.Env, server.Env(s3Addr)...),
				urlVariable+"="+url, payloadKeysVariable+"="+keyText("p"), storeVariable+"=s3://"+s3test.Bucket+"/bodies")
		}, args...)
	}
	large, small := filepath.Join(t.TempDir(), "scan.bin"), filepath.Join(t.TempDir(), "user.json")
	content := make([]byte, maxLine+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	check(t, os.WriteFile(large, content, 0o600))
	check(t, os.WriteFile(small, []byte(privateBody), 0o600))

	tail := holdfast(server.Addr(), "tail", "#", "--count", "2")
	tail.stderr.await("listening for")
	holdfast(faultnet.DeadAddr(t), "publish", "lost", "--file", large).ends(1, "refused", "nothing from line 1 on was sent")
	holdfast(server.Addr(), "publish", "scan", "--file", large).ends(0)
	holdfast(server.Addr(), "publish", "user", "--file", small, "--store-above", "1").ends(0)
	tail.ends(0).prints("scan\t[packed: aes-256-gcm=k1,stored; 16777217 bytes]\n", "user\t"+`{"name":"Lovelace"`).omits("hunter2")

	store, err := s3.New(server.Client(server.Addr()), s3test.Bucket, "bodies")
	check(t, err)
	keys, err := payload.ParseKeys(keyText("p"))
	check(t, err)
	plain, err := newPacker(t, payload.Config{Keys: keys, Store: store}).Unpack(t.Context(), g.next())
	if check(t, err); !bytes.Equal(plain.Body, content) {
		t.Errorf("a service gets %d bytes that are not the file", len(plain.Body))
	}

	check(t, store.Put(t.Context(), "20000101T000000Z-"+strings.Repeat("A", 26), content[:1]))
	holdfast(server.Addr(), "payload", "prune", "--older-than", "1d", "--yes").ends(0, "deleted 1 stored body")
}

func TestPublishSendsNoPlainTextWhereKeysWereMeant(t *testing.T) {
	v, mem := newVault(t), newMemory(t, memory.Config{})
	g := join(t, mem)
	blank := map[string]string{payloadKeysVariable: ""} // as after KEYS=$(cat no-such-file)
	startWith(t, blank, mem, "secret\n", "publish", "t").ends(1, payloadKeysVariable+" is set but empty")

	compressed := packWith(t, newPacker(t, payload.Config{Compression: payload.Gzip}), "one", privateBody)
	startWith(t, v.env, mem, string(compressed.Body), "publish", "t", "--encrypt", "--file", "-", "--header", "hf-payload=gzip").ends(1, "would not be encrypted")

	startWith(t, blank, mem, "public\n", "publish", "t", "--encrypt=false").ends(0)
	g.gets("public")
}

func TestPublishPutsNoBodyWhereAVolumeIsNotMounted(t *testing.T) {
	mem, mountPoint := newMemory(t, memory.Config{}), t.TempDir()
	startWith(t, nil, mem, "large\n", "publish", "t", "--payload-store", mountPoint, "--store-above", "1").ends(1, "is not a store", "mounted")
	if made, err := os.ReadDir(mountPoint); len(made) > 0 || err != nil {
		t.Errorf("the command made %v (%v)", made, err)
	}
}
