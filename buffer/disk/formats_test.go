package disk_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"reflect"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func sampleEvent() *transport.Message {
	return &transport.Message{
		ID: "order-7", Topic: "order.placed", Key: "kunde ü", Body: []byte("{\"total\":7}\x00\xff"), ContentType: "application/json",
		Headers: map[string]string{"tenant": "a b"}, Source: "shop", Version: 3, CorrelationID: "first", CausationID: "parent",
		Time: time.Date(2026, 2, 3, 4, 5, 6, 123456789, time.UTC), ExpiresAt: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
		DeliverAt: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), Priority: 5, ReplyTo: "inbox",
	}
}

// sampleRecords fill several pages, and one of them overflows its page.
func sampleRecords() (all []buffer.Record) {
	msgs := append(append(numbered(0, 40, 200), numbered(40, 41, 9000)...), sampleEvent())
	for i, m := range msgs {
		all = append(all, buffer.Record{Seq: uint64(i + 3), Added: time.Unix(1770000000, int64(i)), Message: m})
	}
	return all
}

// sampleBytes returns the committed file. See docs/reference/formats.md.
func sampleBytes(t testing.TB) []byte {
	file, err := os.Open("testdata/v1/spool.gz")
	check.OK(t, err)
	defer func() { _ = file.Close() }()
	unzipped, err := gzip.NewReader(file)
	check.OK(t, err)
	data, err := io.ReadAll(unzipped)
	check.OK(t, err)
	return data
}

func sampleSpool(t *testing.T) string {
	path := newPath(t)
	check.OK(t, os.WriteFile(path, sampleBytes(t), 0o600))
	return path
}

func TestAVersion1SpoolIsReadWholeAndTakesMore(t *testing.T) {
	store, err := disk.Open(sampleSpool(t))
	check.OK(t, err)
	defer func() { check.OK(t, store.Close()) }()
	want := append(sampleRecords(), buffer.Record{Seq: 45, Added: time.Unix(1, 0), Message: sampleEvent()})
	check.Equal(t, "events", store.Contents().Events, 42)
	check.Equal(t, "the last number", store.Contents().LastSeq, 44)
	check.OK(t, store.Commit(want[42:], nil))
	got, err := store.Read(0, 100, 1<<20)
	check.OK(t, err)
	check.Equal(t, "the records are those stored", reflect.DeepEqual(got, want), true)
}

func TestANewSpoolHasTheBucketsAndBytesOfVersion1(t *testing.T) {
	path := newPath(t)
	store, err := disk.Open(path)
	check.OK(t, err)
	check.OK(t, store.Commit(sampleRecords(), nil))
	check.OK(t, store.Close())
	check.List(t, "entries", rawEntries(t, path), rawEntries(t, sampleSpool(t))...)
}

func rawEntries(t *testing.T, path string) (all []string) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	check.OK(t, err)
	defer func() { check.OK(t, db.Close()) }()
	check.OK(t, db.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
			return b.ForEach(func(key, value []byte) error {
				all = append(all, fmt.Sprintf("%s %d %x %x", name, b.Sequence(), key, value))
				return nil
			})
		})
	}))
	return all
}
